"""Writes the prompts that the default model's denoiser was trained on, to stdout.

    python scripts/denoiser_prompts.py ../shared/data/training-prompts > prompts.jsonl

They put general-purpose text into the sub-agents' own prompts. The conversations and logs
are assembled at random from that text, so no evaluation data is involved.
"""

import json
import random
import re
import sys
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from typing import Any

from invented_logs import Project

from orchestra_agents.summarizer.prompts import summary_request
from orchestra_engine.local.conventions import PLAIN_SCHEMA, PLAIN_TOOLS
from orchestra_engine.request import JsonSchema, Request

Row = dict[str, Any]
ROUNDS = 880
SPEAKERS = ["Chair", "Manager", "Designer", "Engineer", "Sales", "Student B", "Lecturer", "Analyst"]
LEADS = ["", "", "", "I think ", "Well, ", "So ", "Yeah, but ", "We should note that ", "Maybe "]
RECORDS = [
    "title people[] places[] year# summary",
    "name type location founded_year# description",
    "subject category key_facts[] date",
    "topic keywords[] sentiment is_about_a_person?",
    "entity_name country start_date end_date amount# related_names[]",
    "question answer evidence confidence#",
]
"""Fields are text, unless marked as a list [], a number # or a flag ?."""
LOG_TASKS = [
    "Explain what failed in this log, and why.",
    'List the errors as JSON, each with "file", "error" and "message".',
    "Write a short commit message and a next step for this work.",
]
READING_TASKS = [
    "Extract the facts of this text as one JSON object.",
    "List the entities as JSON, each with its name, type and role.",
    "Summarize this text in one paragraph.",
    "Give the key points of this text.",
    "Explain what this text says, in plain words.",
]

rng = random.Random(0)


def pool(folder: Path, name: str, wanted: Any = lambda row: True) -> Iterator[Row]:
    lines = (folder / f"{name}.jsonl").read_text("utf-8").split("\n")
    rows = [row for row in map(json.loads, filter(None, lines)) if wanted(row)]
    rng.shuffle(rows)
    return cycle(rows)


def sentences(text: str, max_words: int = 130) -> list[str]:
    kept: list[str] = []
    for sentence in re.split(r"(?<=[.!?])\s+", re.sub(r"\[\d+\]", "", text)):
        if kept and len(" ".join([*kept, sentence]).split()) > max_words:
            break
        kept.append(" ".join(sentence.split()[:max_words]))
    return kept


def prose(row: Row) -> list[Request]:
    """Two requests on one text share its pages."""
    text = " ".join(sentences(row["input"]))
    return [
        summary_request(text, max_words=rng.choice([25, 25, 40, 60])),
        summary_request(text, max_words=rng.choice([40, 70]), query=row["instruction"][:200]),
    ]


def dialogue(row: Row, aside: Row) -> list[Request]:
    speakers, said = rng.sample(SPEAKERS, 3), sentences(row["input"], 90)
    said.insert(rng.randrange(len(said) + 1), sentences(aside["instruction"], 25)[0])
    text = "\n".join(f"{rng.choice(speakers)}: {rng.choice(LEADS)}{line}" for line in said)
    topic = max(re.findall(r"\w+", row["instruction"]), key=len)
    queries = [
        f"Summarize the discussion about {topic}.",
        f"What did {speakers[0]} say about {topic}?",
    ]
    return [summary_request(text, kind="dialogue", max_words=70, query=query) for query in queries]


def log_requests(row: Row) -> list[Request]:
    project = Project(sentences(row["instruction"], 25)[0], row["input"], rng)
    work, output = "\n".join(project.agent_log()), project.tool_output()
    return [
        summary_request(work, kind="work", max_words=40, opening="The agent"),
        *(summary_request(project.tool_output(), kind="log", max_words=n) for n in (40, 60)),
        *(chat(output, task, max_tokens=112) for task in rng.sample(LOG_TASKS, 2)),
    ]


def best_tool(row: Row) -> Row:
    asked = set(re.findall(r"\w+", row["instruction"].lower()))
    return max(
        row["tools"],
        key=lambda tool: len(asked & set(tool["function"]["description"].lower().split())),
    )


def tool_requests(row: Row, native: bool) -> list[Request]:
    """The tool's own request, and invented calls, which share its pages."""
    tool = best_tool(row)
    name, query = tool["function"]["name"], {"role": "user", "content": row["instruction"]}
    invent = {"role": "user", "content": f"Call {name} three times, with realistic values."}
    if native:
        return [
            Request(messages=[query], tools=[tool], max_tokens=128),
            Request(messages=[invent], tools=[tool], tool_choice="required", max_tokens=192),
        ]
    system = {"role": "system", "content": PLAIN_TOOLS.format(text=json.dumps(tool["function"]))}
    opening = f'{{"name": "{name}", "arguments":'
    return [
        Request(messages=[system, query], opening=opening, max_tokens=64),
        Request(messages=[system, invent], opening=f"[{opening}", max_tokens=160),
    ]


def readings(row: Row) -> list[Request]:
    text = " ".join(sentences(row["input"], 110))
    return [chat(text, task, max_tokens=144) for task in rng.sample(READING_TASKS, 3)]


def extraction(row: Row) -> Request:
    text, fields = " ".join(sentences(row["input"], 60)), rng.choice(RECORDS).split()
    kinds = {"]": {"type": "array", "items": {"type": "string"}}, "?": {"type": "boolean"}}
    kinds["#"] = {"type": ["number", "null"]}
    properties = {f.rstrip("[]#?"): kinds.get(f[-1], {"type": ["string", "null"]}) for f in fields}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    messages = [{"role": "user", "content": text}]
    return Request(messages=messages, format=JsonSchema(schema), max_tokens=192)


def form_filling(row: Row) -> Request:
    """A tool's parameters as a record to fill. No grammar pins its keys, so they are learnt."""
    schema = json.dumps(best_tool(row)["function"]["parameters"])
    system = {"role": "system", "content": PLAIN_SCHEMA.format(text=schema)}
    text = {"role": "user", "content": row["instruction"]}
    return Request(messages=[system, text], opening='{"', max_tokens=96)


def chat(*parts: str, max_tokens: int = 96) -> Request:
    content = "\n\n".join(filter(None, parts))
    return Request(messages=[{"role": "user", "content": content}], max_tokens=max_tokens)


def as_row(request: Request) -> Row:
    form = request.format
    return {
        "messages": request.messages,
        "opening": request.opening,
        "max_tokens": request.max_tokens,
        "tools": request.tools,
        "tool_choice": request.tool_choice,
        "json_schema": form.schema if isinstance(form, JsonSchema) else None,
    }


def main(folder: Path) -> None:
    passages = pool(folder, "dolly", lambda row: len(row["input"].split()) > 45)
    questions = pool(
        folder, "dolly", lambda row: not row["input"] and len(row["instruction"]) < 200
    )
    code = pool(folder, "code", lambda row: len(row["input"]) < 400)
    calls = pool(folder, "tool-calling", lambda row: row["category"] == "single_call")
    tasks = pool(folder, "self-instruct", lambda row: len(row["input"]) < 300)
    for turn in range(ROUNDS):
        program, talk = next(code), next(questions if turn % 4 else tasks)
        requests = [*readings(next(passages)), extraction(next(passages)), *log_requests(program)]
        requests += tool_requests(next(calls), native=turn % 2 == 0)
        requests.append(form_filling(next(calls)))
        requests += prose(next(passages)) if turn % 4 else dialogue(next(passages), next(questions))
        requests.append(chat(program["instruction"], program["input"], max_tokens=288))
        requests.append(chat(talk["instruction"], talk["input"], max_tokens=128))
        for request in requests:
            print(json.dumps(as_row(request)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
