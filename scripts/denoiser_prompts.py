"""Writes the prompts that the default model's denoiser was trained on, to stdout.

    python scripts/denoiser_prompts.py ../shared/data/training-prompts > prompts.jsonl

They put general-purpose text into the sub-agents' own prompts. The conversations and agent logs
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

from orchestra_agents.summarizer.prompts import summary_request
from orchestra_engine.local.conventions import PLAIN_TOOLS
from orchestra_engine.request import JsonSchema, Request

Row = dict[str, Any]
ROUNDS = 960
SPEAKERS = ["Chair", "Manager", "Designer", "Engineer", "Sales", "Student B", "Lecturer", "Analyst"]
LEADS = ["", "", "", "I think ", "Well, ", "So ", "Yeah, but ", "We should note that ", "Maybe "]
FAULTS = [
    "AssertionError: assert {n} == {m}",
    "AttributeError: 'NoneType' object has no attribute '{name}'",
    "KeyError: '{name}'",
    "TypeError: {name}() got an unexpected keyword argument '{other}'",
    "ModuleNotFoundError: No module named '{other}'",
    "ValueError: invalid {other} for {name}",
]
THOUGHTS = [
    "Let me look at how `{name}` handles {other}.",
    "The issue is in `{name}`: it does not check the {other}.",
    "Now I need to update {path} so that it will {task}",
    "I see the problem. The code should {task}",
    "Let's create a script to reproduce the error and {task}",
    "The fix works. Now let me run the existing tests to make sure nothing broke.",
    "I found that `{name}` is called with {other} in {path}.",
]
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
LEVELS = ["INFO", "INFO", "DEBUG", "WARNING", "ERROR", "[build]", "E  "]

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


def agent_log(row: Row) -> list[str]:
    words = re.findall(r"[a-z]{4,}", f"{row['instruction']} {row['input']}".lower())
    names = ["_".join(rng.choices(words, k=rng.randint(1, 2))) for _ in range(5)]
    root = rng.choice(["src/", "", "/workspace/", "/app/", "lib/"]) + rng.choice(words)
    paths = [f"{root}/{name}{rng.choice(['.py'] * 5 + ['.js', '.go'])}" for name in names[:3]]
    task = sentences(row["instruction"], 25)[0]
    code = [line.strip() for line in row["input"].splitlines() if line.strip()] or [task]
    lines = []
    for _ in range(rng.randint(3, 7)):
        name, other = rng.sample(names, 2)
        facts = {"name": name, "other": other, "path": rng.choice(paths)}
        facts |= {
            "n": rng.randint(1, 99),
            "m": rng.randint(1, 9),
            "task": task[0].lower() + task[1:],
        }
        fault = rng.choice(FAULTS).format(**facts)
        steps = [
            "Read {path}",
            "Edited {path}",
            "Created test_{name}.py",
            "Ran grep -n {name} {path} -> {n}: {code}",
            "Ran python reproduce_{other}.py -> {fault}",
            "Ran python -m pytest tests/test_{name}.py -> FAILED test_{other} - {fault}",
            "Ran pytest -q -> {n} passed",
            *(f"Said: {thought}" for thought in rng.sample(THOUGHTS, 4)),
        ]
        lines.append(rng.choice(steps).format(**facts, fault=fault, code=rng.choice(code)[:80]))
    return lines


def log_requests(row: Row) -> list[Request]:
    output = "\n".join(f"{rng.choice(LEVELS)} {line.split(' -> ')[-1]}" for line in agent_log(row))
    work = "\n".join(agent_log(row))
    return [
        summary_request(work, kind="work", max_words=40, opening="The agent"),
        *(chat(output, task, max_tokens=112) for task in rng.sample(LOG_TASKS, 2)),
    ]


def tool_requests(row: Row, native: bool) -> list[Request]:
    """The tool's own request, and invented calls, which share its pages."""
    asked = set(re.findall(r"\w+", row["instruction"].lower()))
    tool = max(
        row["tools"],
        key=lambda tool: len(asked & set(tool["function"]["description"].lower().split())),
    )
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
        requests += prose(next(passages)) if turn % 4 else dialogue(next(passages), next(questions))
        requests.append(chat(program["instruction"], program["input"], max_tokens=288))
        requests.append(chat(talk["instruction"], talk["input"], max_tokens=128))
        for request in requests:
            print(json.dumps(as_row(request)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
