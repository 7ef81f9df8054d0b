"""Training rows from public data sets, read from clones of their repositories."""

from __future__ import annotations

import json
import random
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from training.general.rows import Fields, FormRow, ToolRow

REPOSITORIES = {
    "fairyshine/Seal-Tools": "ce753ecd60ed08dd376984035de531ab8421f1c6",
    "PolyAI-LDN/task-specific-datasets": "57ec275d8078af65b7731c2a98be812d844a6d6b",
    "pswietojanski/slurp": "8eb16545762be97ace75334109d73824217311f1",
}
_SEAL_KINDS = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}
_SLURP_ENTITY = re.compile(r"\[(\w+) : ([^\]]+)\]")


def clone(folder: Path) -> None:
    for repository, commit in REPOSITORIES.items():
        if not (target := folder / repository.split("/")[1]).exists():
            url = f"https://github.com/{repository}"
            subprocess.run(["git", "clone", "--no-checkout", url, target], check=True)
            subprocess.run(["git", "-C", target, "checkout", commit], check=True)


def seal_tools(folder: Path) -> tuple[list[FormRow], list[ToolRow]]:
    """Reads Seal-Tools as rows for filling in arguments and rows for choosing a tool.

    A request for several calls gives an argument row for each of the first two, in which the other
    calls' values act as distractors.
    """
    folder = folder / "Seal-Tools" / "Seal-Tools_Dataset"
    tools = {tool["api_name"]: tool for tool in _lines(folder / "tool.jsonl")}
    neighbours = defaultdict(list)
    for name, tool in tools.items():
        neighbours[tool["field"].split("/")[0]].append(name)
    forms, choices, draw = [], [], random.Random(0)
    for split in ("dev", "test_in_domain", "test_out_domain"):
        for row in _lines(folder / f"{split}.jsonl"):
            called = [call["api"] for call in row["calling"]]
            for call in row["calling"][:2] if len(set(called)) == len(called) else ():
                fields: Fields = {
                    name: [_SEAL_KINDS[about["type"]], about["description"].split(" (e.g")[0]]
                    for name, about in tools[call["api"]]["parameters"].items()
                }
                values = {
                    name: value if isinstance(value, bool) else str(value).removesuffix(".0")
                    for name, value in call["parameters"].items()
                }
                forms.append(FormRow(row["query"], fields, values, call["api"]))
            if len(called) == 1:
                near = neighbours[tools[called[0]]["field"].split("/")[0]]
                names = [*called, *draw.sample(near, min(6, len(near)))]
                offered = {name: tools[name]["api_description"] for name in names}
                choices.append(ToolRow(row["query"], offered, called[0]))
    return forms, choices


def nlu_plus_plus(folder: Path) -> Iterator[FormRow]:
    """Reads NLU++ as forms: its slots become string fields, and its intents boolean fields."""
    folder = folder / "task-specific-datasets" / "nlupp" / "data"
    ontology, draw = json.loads((folder / "ontology.json").read_bytes()), random.Random(0)
    for path in sorted(folder.glob("*/fold*.json")):
        for row in json.loads(path.read_bytes()):
            values: dict[str, Any] = {k: v["text"] for k, v in row.get("slots", {}).items()}
            slots = [*values, *draw.sample(sorted(ontology["slots"]), 2 if values else 1)]
            meant = row.get("intents", [])
            intents = draw.sample(meant, min(len(meant), draw.randint(0, 2)))
            intents += draw.sample(sorted(ontology["intents"]), 1)
            fields = {name: ["string", ontology["slots"][name]["description"]] for name in slots}
            for name in intents:
                fields[name] = ["boolean", ontology["intents"][name]["description"]]
                values[name] = name in meant
            yield FormRow(row["text"], fields, values)


def slurp(folder: Path) -> Iterator[FormRow]:
    """Reads SLURP as forms whose fields are entity types that occur in the request's scenario."""
    folder, draw = folder / "slurp" / "dataset" / "slurp", random.Random(0)
    rows = [row for split in ("devel", "test") for row in _lines(folder / f"{split}.jsonl")]
    kinds = defaultdict(set)
    for row in rows:
        kinds[row["scenario"]] |= dict(_SLURP_ENTITY.findall(row["sentence_annotation"])).keys()
    for row in rows:
        entities = _SLURP_ENTITY.findall(row["sentence_annotation"])
        if entities and len(values := dict(entities)) == len(entities):
            others = sorted(kinds[row["scenario"]])
            names = [*values, *draw.sample(others, min(4, len(others)))]
            text = _SLURP_ENTITY.sub(r"\2", row["sentence_annotation"])
            yield FormRow(text, {name: ["string", ""] for name in names}, values)


def _lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
