"""Logs that are one JSON object: SWE-agent, mini-swe-agent, Trae, ATIF and Responses runs."""

from __future__ import annotations

from typing import Any

from orchestra_agents.coding.transcripts.convert import chat_call
from orchestra_agents.coding.transcripts.dialects.base import plain_text
from orchestra_agents.coding.transcripts.logs.building import RESUMED, assistant, harness, result
from orchestra_agents.coding.transcripts.paths import Message


def read_swe_agent(run: Message, warnings: list[str]) -> dict[str, Any] | None:
    if "messages" in run or not isinstance(run.get("history"), list):
        return None
    history = [message for message in run["history"] if not message.get("is_demo")]
    if len(history) < len(run["history"]):
        warnings.append("Left out the demonstration that SWE-agent shows its model.")
    return {"messages": [_standard(message) for message in history]}


def read_mini_swe_agent(run: Message, warnings: list[str]) -> dict[str, Any] | None:
    if "trajectory_format" not in run and not ("info" in run and "messages" in run):
        return None
    records = [record for record in run["messages"] if record.get("role") != "exit"]
    if not any(record.get("object") == "response" or "call_id" in record for record in records):
        return {"messages": [_standard(message) for message in records]}
    items = [
        {key: value for key, value in item.items() if key != "extra"}
        for record in records
        for item in (record["output"] if record.get("object") == "response" else [record])
    ]
    return {"input": items}


def read_trae(run: Message, warnings: list[str]) -> dict[str, Any] | None:
    if "llm_interactions" not in run:
        return None
    messages: list[Message] = []
    for interaction in run["llm_interactions"]:
        for given in interaction["input_messages"]:
            if answer := given.get("tool_result"):
                text = "\n".join(filter(None, (answer.get("result"), answer.get("error"))))
                messages.append(result(answer["call_id"], text, answer.get("success") is False))
            else:
                messages.append({"role": given["role"], "content": given["content"]})
        response = interaction["response"]
        calls = [
            chat_call(call["call_id"], call["name"], call["arguments"])
            for call in response.get("tool_calls") or ()
        ]
        messages.append(assistant(response.get("content"), calls))
    return {"messages": messages}


def read_atif(run: Message, warnings: list[str]) -> dict[str, Any] | None:
    if not str(run.get("schema_version")).startswith("ATIF"):
        return None
    messages: list[Message] = []
    for step in run["steps"]:
        answers = (step.get("observation") or {}).get("results") or []
        text = plain_text(step.get("message"))
        if ((step.get("extra") or {}).get("context_management") or {}).get("boundary") == "replace":
            summary = "\n".join(plain_text(answer.get("content")) for answer in answers)
            messages = [message for message in messages if message["role"] == "system"]
            messages.append({"role": "user", "content": summary or text})
            if RESUMED not in warnings:
                warnings.append(RESUMED)
        elif step["source"] == "agent":
            calls = [
                chat_call(call["tool_call_id"], call["function_name"], call["arguments"])
                for call in step.get("tool_calls") or ()
            ]
            messages += [assistant(text, calls), *_atif_results(calls, answers)]
        else:
            messages.append({"role": step["source"], "content": text})
    return {"messages": messages}


def read_responses_run(run: Message, warnings: list[str]) -> dict[str, Any] | None:
    if "responses_create_params" not in run:
        return None
    request = run["responses_create_params"]
    given = request["input"]
    items = [{"role": "user", "content": given}] if isinstance(given, str) else given
    return {"instructions": request.get("instructions"), "input": items + run["response"]["output"]}


def _standard(message: Message) -> Message:
    """Returns a standard Chat Completions message, without the agent's own extra keys."""
    if message["role"] == "tool":
        return result(
            message.get("tool_call_id") or message["tool_call_ids"][0], message["content"]
        )
    if message["role"] != "assistant":
        return {"role": message["role"], "content": plain_text(message["content"])}
    calls = [
        chat_call(call["id"], call["function"]["name"], call["function"]["arguments"])
        for call in message.get("tool_calls") or ()
    ]
    return assistant(message.get("content"), calls)


def _atif_results(calls: list[Message], answers: list[Message]) -> list[Message]:
    """Pairs a step's results with its calls, and returns them as messages.

    Results that name no call go to the unanswered calls, in order. Any left over become user-role
    messages from the client.
    """
    named = {answer.get("source_call_id") for answer in answers}
    free = iter([call["id"] for call in calls if call["id"] not in named])
    paired = [(a.get("source_call_id") or next(free, None), a.get("content")) for a in answers]
    results = [result(call_id, content) for call_id, content in paired if call_id]
    return results + [harness(content) for call_id, content in paired if not call_id]
