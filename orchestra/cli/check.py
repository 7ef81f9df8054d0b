"""`orchestra check`: known-answer prompts and each sub-agent, on a user's checkpoint."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, TypeAlias

import anyio
import typer

from orchestra.catalog import builtin_agent
from orchestra.cli.common import new_app, printable
from orchestra.runtime import Orchestra
from orchestra_agents.context import Context
from orchestra_engine.completion import Completion
from orchestra_engine.errors import InputError, OrchestraError, UnsupportedError
from orchestra_engine.local.model import LocalModel
from orchestra_engine.request import Effort, JsonSchema, Question, ReadRequest, Request

Finding: TypeAlias = tuple[bool, str]
"""Whether the answer was right, and what it was."""
Check: TypeAlias = Callable[[Context], Awaitable[Finding]]

BUDGET = 1400
NOTE = (
    "The library on Harbour Street closes on Monday for repairs to its roof. Rain has leaked into "
    "the reading room since the winter storms. The work will take 6 weeks, and the council pays "
    "for it. Readers can return their books at the town hall meanwhile. No fines will be charged "
    "until the library opens again."
)
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 30}},
    "required": ["city"],
    "additionalProperties": False,
}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": text, "parameters": CITY}}
    for name, text in (
        ("find_hotel", "Finds a hotel room in a city."),
        ("get_weather", "Gives the weather forecast for a city."),
    )
]
FORECAST = "What is the weather in Oslo?"

app = new_app()


@app.command()
def check(
    model: Annotated[str, typer.Argument(help="A hub id, a folder, or NAME@URL.")],
    effort: Annotated[Effort | None, typer.Option(help="For the prompts and the speeds.")] = None,
    timeout: Annotated[float, typer.Option(min=0, help="Seconds for each check.")] = 300,
) -> int:
    """Run known-answer prompts and each sub-agent on MODEL. Exits 1 unless all that ran pass."""
    return anyio.run(_check_all, model, effort, timeout)


async def _check_all(name: str, effort: Effort | None, timeout: float) -> int:
    # Without encoders the sub-agents have only this model to turn to.
    async with Orchestra(model=name, deep_model=None, encoders=False) as orchestra:
        model = orchestra.model()
        if model is None:
            raise InputError("There is no model to check. Name a hub id, a folder, or NAME@URL.")
        began = time.perf_counter()
        await orchestra.load()
        facts = [f"ready in {time.perf_counter() - began:.1f} s"]
        if isinstance(model, LocalModel):
            engine = await model.engine()
            window = f"{engine.window:,} tokens of context"
            facts = [engine.family.description, engine.backend.description, window, *facts]
        print(printable(f"{model.name}: {'; '.join(facts)}\n"), flush=True)
        results = [
            await _report(orchestra, title, run, timeout)
            for title, run in (_prompts(effort) | _sub_agents() | _speeds(effort)).items()
        ]
    passed, failed, skipped = map(results.count, ("pass", "FAIL", "skip"))
    print(f"\n{passed} passed, {failed} failed, {skipped} skipped", file=sys.stderr)
    return 1 if failed or not passed else 0


async def _report(orchestra: Orchestra, title: str, run: Check, timeout: float) -> str:
    began = time.perf_counter()
    try:
        async with orchestra.context(title, timeout=timeout) as ctx:
            right, detail = await run(ctx)
        result = "pass" if right else "FAIL"
    except UnsupportedError as error:
        result, detail = "skip", str(error).partition(". ")[0]
    except OrchestraError as error:
        result, detail = "FAIL", str(error)
    except TimeoutError:
        result, detail = "FAIL", f"No answer in {timeout:g} s. Raise --timeout."
    seconds = time.perf_counter() - began
    line = f"{result}  {title:<19}{seconds:7.2f} s  {' '.join(detail.split()):.160}"
    print(printable(line), flush=True)
    return result


def _prompts(effort: Effort | None) -> dict[str, Check]:
    def answers(expected: str, request: Request) -> Check:
        return partial(_answers, expected, replace(request, effort=effort))

    france = "The capital of France is"
    return {
        "continuation": answers("Paris", Request(prompt=france, max_tokens=8)),
        "question": answers("Paris", _chat("What is the capital of France?")),
        "copying": answers("marigold", _chat("The password is marigold. What is the password?")),
        "fill in the middle": answers(
            "Paris", Request(prompt=france, suffix=", on the Seine.", max_tokens=8)
        ),
        "JSON Schema": answers(
            "Oslo", _chat("Ingrid lives in Oslo. Give her city as JSON.", format=JsonSchema(CITY))
        ),
        "tool call": answers(
            'get_weather {"city": "Oslo',
            _chat(FORECAST, tools=TOOLS, tool_choice="required", max_tokens=64),
        ),
        "read": _reads,
    }


async def _answers(expected: str, request: Request, ctx: Context) -> Finding:
    completion = await ctx.complete(request)
    calls = [f"{c.name} {json.dumps(json.loads(c.arguments))}" for c in completion.tool_calls[:1]]
    text = "".join(calls) or completion.text.strip()
    usage = completion.usage
    pace = f"[{usage.output_tokens} tokens, {usage.passes} passes] " if usage.passes else ""
    return expected.lower() in text.lower(), pace + text


async def _reads(ctx: Context) -> Finding:
    """Checks that P(cat) is higher for a text about a cat than for one about a dog.

    Two texts are compared because small models favour one label whatever the text.
    """
    questions = [Question("Which animal is the text about?", ("cat", "dog"))]
    cat, dog = [
        (await ctx.read(ReadRequest(text=text, questions=questions))).answers[0]["cat"]
        for text in ("The cat purred on my lap.", "The dog barked at the postman.")
    ]
    return cat > dog + 0.1, f"P(cat) is {cat:.2f} for a text on a cat, {dog:.2f} for one on a dog"


def _sub_agents() -> dict[str, Check]:
    cases: dict[str, tuple[dict[str, Any], Callable[[Any], Finding]]] = {
        "summarizer": (
            {"text": NOTE, "max_words": 25},
            lambda out: ("library" in out.summary.lower(), out.summary),
        ),
        "tool-lookup": (
            {"query": FORECAST, "tools": TOOLS, "fill_arguments": True},
            lambda out: (
                [tool.name for tool in out.tools[:1]] == ["get_weather"]
                and out.arguments == {"city": "Oslo"},
                f"{[tool.name for tool in out.tools[:1]]} {json.dumps(out.arguments)}",
            ),
        ),
        "validator": (
            {"claim": "The work will take 12 weeks.", "source": NOTE},
            lambda out: (out.verdict == "fail", f"a false claim is judged {out.verdict}"),
        ),
        "compactor": (
            {"messages": _transcript(), "budget": BUDGET},
            lambda out: (
                out.tokens_after <= BUDGET,
                f"{out.tokens_before:,} tokens to {out.tokens_after:,}. {' '.join(out.warnings)}",
            ),
        ),
        "triage": (
            {"text": "FAILED tests/test_tax.py::test_total - assert 18 == 19\n1 failed in 0.1s"},
            lambda out: (out.status == "failed", out.summary),
        ),
        "extractor": (
            {"text": "Ingrid lives in Oslo.", "schema": CITY},
            lambda out: (out.value == {"city": "Oslo"}, json.dumps(out.value)),
        ),
        "router": (
            {"task": "Summarize this long report for me"},
            lambda out: (out.route == "summarizer", f"routed to {out.route}"),
        ),
    }
    return {name: partial(_sub_agent, name, *case) for name, case in cases.items()}


async def _sub_agent(
    name: str, given: dict[str, Any], judge: Callable[[Any], Finding], ctx: Context
) -> Finding:
    agent = builtin_agent(name)
    output = await ctx.run(agent, agent.parse(given))
    right, detail = judge(output)
    rungs = {*output.rungs.values()} if name == "extractor" else {output.rung}
    return right, f"[{', '.join(sorted(rungs))}] {detail}"


def _transcript() -> list[dict[str, Any]]:
    """Builds a conversation in which an agent runs a failing test after each of several edits."""
    messages: list[dict[str, Any]] = [{"role": "user", "content": "Make tests/test_tax.py pass."}]
    for step in range(12):
        edit = f"sed -i 's/0.{step}/0.{step + 1}/' shop/tax.py"
        call = {
            "name": "bash",
            "arguments": json.dumps({"command": "pytest" if step % 2 else edit}),
        }
        calls = [{"id": f"call_{step}", "type": "function", "function": call}]
        lines = [f"tests/test_tax.py::test_rate_{case} PASSED" for case in range(20)]
        output = "\n".join([*lines, f"FAILED tests/test_tax.py::test_total - assert {step} == 19"])
        messages += [
            {"role": "assistant", "content": "Trying the next rate.", "tool_calls": calls},
            {"role": "tool", "tool_call_id": f"call_{step}", "content": output * (step % 2)},
        ]
    return messages


def _speeds(effort: Effort | None) -> dict[str, Check]:
    return {
        "speed, alone": partial(_speed, ["rivers"], effort),
        "speed, 4 at once": partial(_speed, ["bread", "tides", "bees", "glass"], effort),
    }


async def _speed(topics: list[str], effort: Effort | None, ctx: Context) -> Finding:
    began = time.perf_counter()
    requests = (_chat(f"Write a paragraph on {t}.", max_tokens=64, effort=effort) for t in topics)
    completions: tuple[Completion, ...] = await ctx.gather(*map(ctx.complete, requests))
    seconds = time.perf_counter() - began
    tokens = sum(completion.usage.output_tokens for completion in completions)
    passes = sum(completion.usage.passes for completion in completions)
    detail = f"{tokens} tokens, {tokens / seconds:.1f} a second"
    return tokens > 0, detail + (f", {tokens / passes:.2f} a pass" if passes else "")


def _chat(text: str, *, max_tokens: int = 32, **fields: Any) -> Request:
    return Request(messages=[{"role": "user", "content": text}], max_tokens=max_tokens, **fields)
