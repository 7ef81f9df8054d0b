"""Fits the confidence of the built-in sub-agents, in calibration.json.

It reads only rows that the evaluation does not report: the even rows of the sets, the rows that
the general skills' training held out, and CLINC150's calibration and training queries. So that
confidence holds for other catalogues, the rows are replayed against
catalogues of many sizes, with and without the right answer in them.
"""

from __future__ import annotations

import argparse
import json
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import starmap
from pathlib import Path
from typing import Any

import anyio
import numpy as np

from benchmarks.eval import router, tool_chores, tool_lookup
from benchmarks.eval.frame import Bench
from orchestra import Context, Orchestra
from orchestra.tools import Tool, ToolCatalog
from orchestra_agents.calibration import CALIBRATION_FILE
from orchestra_agents.forms.anchors import Anchors, identity
from orchestra_agents.forms.fields import form_of
from orchestra_agents.retrieval.text import head_and_tail, without_values
from orchestra_agents.retrieval.vectors import DEFAULT_EMBEDDER, find_embedder
from orchestra_agents.router.classifier import Classifier
from orchestra_agents.router.routes import as_routes, texts_of
from orchestra_agents.router.views import SECOND_EMBEDDER, joined, word_vectors
from orchestra_agents.skills.general_forms import can_fill, guess_fields
from orchestra_agents.summarizer.answering import line_evidence
from orchestra_agents.tool_lookup.fit import CONTEXT, denoised_choice, search_evidence
from orchestra_engine.progress import track
from training.general.rows import field_of, written_forms, written_lines, written_tools

AGENTS = ["extractor", "tool-lookup", "summarizer", "router"]
DENOISED = 40
"""A group gives this many trials to the denoiser for each unit of its weight."""
NOT_MEANT = 1.8
"""The weight of requests that a single offered tool does not suit, against 2 that it does."""
OUT_OF_SCOPE = 0.25
"""The share of tasks that no route covers, which the router's confidence assumes."""


@dataclass(frozen=True)
class Case:
    features: dict[str, float]
    is_right: bool
    weight: float


def logistic(cases: list[Case]) -> dict[str, float]:
    """Weighted logistic regression with a slight ridge, by Newton's method."""
    names = ["bias", *cases[0].features]
    x = np.array([[1, *case.features.values()] for case in cases])
    y = np.array([case.is_right for case in cases], dtype=float)
    mass = np.array([case.weight for case in cases]) / sum(case.weight for case in cases)
    weights, ridge = np.zeros(len(names)), 1e-4
    for _ in range(25):
        p = 1 / (1 + np.exp(-x @ weights))
        curvature = (x.T * mass * p * (1 - p)) @ x + ridge * np.eye(len(names))
        weights += np.linalg.solve(curvature, x.T @ (mass * (y - p)) - ridge * weights)
    return dict(zip(names, weights.round(3).tolist(), strict=True))


def route_trials(bench: Bench) -> Iterator[tuple[list[Any], list[tuple[str, str | None]], float]]:
    """Routes, tasks with their right routes, and the trial's weight."""
    rng = random.Random(0)
    rows = bench.read("router/calibration.jsonl") + bench.read("router/train-out-of-scope.jsonl")
    tasks = [(row["query"], row["intent"]) for row in rows]
    strays = [(query, None) for query, intent in tasks if intent == "oos"]
    tools, queries = tool_lookup.catalogs(bench)["MetaTool"]
    described = [{key: tool["function"][key] for key in ("name", "description")} for tool in tools]
    requests = [(row["query"], row["expected_tool"]) for row in queries[::4]]

    pools = [
        (router.routes(bench, shots), tasks, 2 if shots == 10 else 0.5) for shots in (0, 1, 3, 10)
    ]
    for routes, labelled, weight in [*pools, (described, requests, 2)]:
        for size, repeats in ((2, 40), (5, 20), (20, 5), (len(routes), 1)):
            for _ in range(repeats):
                chosen = rng.sample(routes, size)
                names = {route["name"] for route in chosen}
                inside = [(task, name) for task, name in labelled if name in names]
                outside = [(task, None) for task, name in labelled if name not in names]
                outside = outside or strays
                outside = rng.sample(outside, min(len(outside), len(inside)))
                yield chosen, inside + outside, weight / repeats


async def route_cases(ctx: Context, bench: Bench) -> dict[str, list[Case]]:
    trials = [
        ([texts_of(route) for route in as_routes(routes)], routes, tasks, weight)
        for routes, tasks, weight in route_trials(bench)
    ]
    texts = {text for own, *_ in trials for route in own for text in route}
    known = sorted(texts | {head_and_tail(task) for _, _, tasks, _ in trials for task, _ in tasks})
    position = {text: index for index, text in enumerate(known)}
    first, second = [await find_embedder(ctx, name) for name in (DEFAULT_EMBEDDER, SECOND_EMBEDDER)]
    assert first and second
    small = await first.passages(known)
    views = {
        "route": small,
        "route, second look": joined(small, await second.passages(known)),
        "route, words": word_vectors(known),
    }
    cases = defaultdict(list)
    for own, routes, tasks, weight in track(trials, "Routing"):
        inside = sum(name is not None for _, name in tasks)
        for view, vectors in views.items():
            rows = [position[text] for route in own for text in route]
            classifier = Classifier(vectors[rows], [len(route) for route in own])
            for task, name in tasks:
                order, evidence = classifier.rank(vectors[position[head_and_tail(task)]])
                share = (
                    (1 - OUT_OF_SCOPE) / inside if name else OUT_OF_SCOPE / (len(tasks) - inside)
                )
                cases[view].append(Case(evidence, routes[order[0]]["name"] == name, weight * share))
    return cases


Trial = tuple[ToolCatalog, str, list[str]]
"""A catalogue, a query, and the names of the tools that suit it."""


def catalog_trials(
    tools: list[Any], requests: list[tuple[str, list[str]]], weight: float
) -> Iterator[tuple[list[Trial], float]]:
    """Each request in the whole catalogue. Some again without their tools, which leaves near
    misses, and among a few tools, with and without their own.
    """
    rng = random.Random(0)
    whole = ToolCatalog(tools)
    near, among, astray = [], [], []
    for number, (query, right) in enumerate(requests):
        others = [tool for tool in whole.values() if tool.name not in right]
        few = rng.sample(others, rng.choice((2, 4, 12)))
        if right and number % 2:
            near.append((ToolCatalog(others), query, right))
        elif right:
            among.append((ToolCatalog([*few, whole[right[0]]]), query, right))
            astray.append((ToolCatalog(few), query, right))
    yield [(whole, query, right) for query, right in requests], weight
    yield from ((near, weight / 10), (among, weight / 3), (astray, weight / 3))


def tool_trials(bench: Bench) -> Iterator[tuple[list[Trial], float]]:
    """Groups of trials, each with its weight."""
    tools, rows = tool_chores.catalog(bench)
    yield from catalog_trials(tools, [(r["query"], tool_chores.suited(r)) for r in rows[::2]], 2)
    written = [
        (ToolCatalog(starmap(Tool, row.tools.items())), row.request, [row.right])
        for row in written_tools(held_out=True)[::3]
    ]
    yield written, 2
    for tools, rows in tool_lookup.catalogs(bench).values():
        yield from catalog_trials(
            tools, [(r["query"], [r["expected_tool"]]) for r in rows[::12]], 1
        )
    for name, weight in (("simple", 1), ("live-simple", 1), ("irrelevance", NOT_MEANT)):
        rows = bench.read(f"tool-lookup/bfcl-{name}.jsonl")[::2]
        yield [(ToolCatalog(r["tools"]), r["query"], [r["expected_tool"]]) for r in rows], weight


async def tool_cases(
    ctx: Context, groups: Iterable[tuple[list[Trial], float]]
) -> dict[str, list[Case]]:
    cases = defaultdict(list)
    for trials, weight in track(list(groups), "Looking up"):
        every = max(1, round(len(trials) / (DENOISED * weight)))
        for number, (catalog, query, right) in enumerate(trials):
            snapshot, wordings = (
                catalog.snapshot(),
                [head_and_tail(query), without_values(head_and_tail(query))],
            )
            search = await snapshot.index.search(ctx, wordings, CONTEXT)
            looks = [(search.hits, search_evidence(wordings[0], search.hits, snapshot), 1)]
            if search.can_rerank and number % every == 0:
                looks.append((*await denoised_choice(ctx, wordings, search.hits, snapshot), every))
            for hits, (name, features), times in looks:
                is_right = snapshot.tools[hits[0].position].name in right
                cases[name].append(Case(features, is_right, times * weight / len(trials)))
    return cases


async def field_cases(ctx: Context, bench: Bench) -> dict[str, list[Case]]:
    """Of the fields that may be sure. The two sources count alike."""
    public = [
        (row["text"], [*form_of(row["schema"]).members.values()], row["expected"])
        for row in bench.read("chores/extraction.jsonl")[::2]
    ]
    written = []
    for row in written_forms(held_out=True)[::3]:
        fields, anchors = (
            [field_of(name, *about) for name, about in row.fields.items()],
            Anchors(row.text),
        )
        fields = [replace(each, is_required=each.kind == "flag") for each in fields]
        expected = {
            each.name: found.value
            if (found := anchors.anchor(each, row.values.get(each.name)))
            else None
            for each in fields
        }
        written.append((row.text, fields, expected))
    cases = []
    for rows in public, written:
        for text, fields, expected in track(rows, "Extracting"):
            guesses = await guess_fields(ctx, Anchors(text), [*filter(can_fill, fields)])
            cases += [
                Case(
                    guess.features, identity(guess.value) == identity(expected[name]), 1 / len(rows)
                )
                for name, guess in guesses.items()
                if name in expected and not guess.is_doubtful
            ]
    return {"field": cases}


async def line_cases(ctx: Context) -> dict[str, list[Case]]:
    cases = []
    for row in track(written_lines(held_out=True)[::2], "Answering"):
        evidence = await line_evidence(ctx, row.question, [line.strip() for line in row.lines])
        cases += [Case(features, at in row.right, 1) for at, features in evidence.items()]
    return {"line": cases}


async def fit(data: Path, agents: list[str]) -> None:
    cases: dict[str, list[Case]] = {}
    for encoders in (True, False):
        orchestra = Orchestra(model="none", encoders=encoders)
        async with orchestra, orchestra.context("fit") as ctx:
            bench = Bench(orchestra=orchestra, data=data)
            if "tool-lookup" in agents:
                cases |= await tool_cases(ctx, tool_trials(bench))
            if "router" in agents and encoders:
                cases |= await route_cases(ctx, bench)
            if "extractor" in agents and encoders:
                cases |= await field_cases(ctx, bench)
            if "summarizer" in agents and encoders:
                cases |= await line_cases(ctx)
    write(cases)


def write(cases: dict[str, list[Case]]) -> None:
    weights = json.loads(CALIBRATION_FILE.read_bytes())
    weights |= {name: logistic(each) for name, each in cases.items()}
    text = json.dumps(dict(sorted(weights.items())), indent=2)
    CALIBRATION_FILE.write_text(text + "\n")
    print(text)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--only", choices=AGENTS)
    options = parser.parse_args()
    anyio.run(fit, options.data, [options.only] if options.only else AGENTS)
