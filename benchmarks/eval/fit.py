"""Fits the confidence of tool lookup and the router, and writes their calibration.json.

It reads only rows that the evaluation does not report: the even rows of the tool sets, and
CLINC150's calibration and training queries. So that confidence holds for other catalogues, the
rows are replayed against catalogues of many sizes, with and without the right answer in them.
"""

from __future__ import annotations

import argparse
import json
import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anyio
import numpy as np

from benchmarks.eval import router, tool_lookup
from benchmarks.eval.frame import Bench
from orchestra import Context, Orchestra
from orchestra.tools import ToolCatalog
from orchestra_agents.retrieval.decision import CALIBRATION_FILE
from orchestra_agents.retrieval.text import gist
from orchestra_agents.retrieval.vectors import DEFAULT_EMBEDDER, find_embedder
from orchestra_agents.router.classifier import Classifier
from orchestra_agents.router.routes import as_routes, texts_of
from orchestra_agents.router.views import SECOND_EMBEDDER, joined, word_vectors
from orchestra_agents.tool_lookup.fit import CONTEXT, fit_features
from orchestra_engine.progress import track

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
    chance = random.Random(0)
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
                chosen = chance.sample(routes, size)
                names = {route["name"] for route in chosen}
                inside = [(task, name) for task, name in labelled if name in names]
                outside = [(task, None) for task, name in labelled if name not in names]
                outside = outside or strays
                outside = chance.sample(outside, min(len(outside), len(inside)))
                yield chosen, inside + outside, weight / repeats


async def route_cases(ctx: Context, bench: Bench) -> dict[str, list[Case]]:
    trials = [
        ([texts_of(route) for route in as_routes(routes)], routes, tasks, weight)
        for routes, tasks, weight in route_trials(bench)
    ]
    texts = {text for own, *_ in trials for route in own for text in route}
    known = sorted(texts | {gist(task) for _, _, tasks, _ in trials for task, _ in tasks})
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
                order, evidence = classifier.rank(vectors[position[gist(task)]])
                share = (
                    (1 - OUT_OF_SCOPE) / inside if name else OUT_OF_SCOPE / (len(tasks) - inside)
                )
                cases[view].append(Case(evidence, routes[order[0]]["name"] == name, weight * share))
    return cases


async def tool_cases(ctx: Context, bench: Bench) -> dict[str, list[Case]]:
    chance = random.Random(0)
    groups = []  # (catalogue, query) pairs, whether a tool fits, and the group's weight
    for name, fits, weight in (
        ("simple", True, 1),
        ("live-simple", True, 0.5),
        ("irrelevance", False, 1.5),
    ):
        rows = bench.read(f"tool-lookup/bfcl-{name}.jsonl")[::2]
        groups.append(([(ToolCatalog(row["tools"]), row["query"]) for row in rows], fits, weight))
    strays = [row["query"] for row in bench.read("router/train-out-of-scope.jsonl")]
    for tools, rows in tool_lookup.catalogs(bench).values():
        whole = ToolCatalog(tools)
        present, absent = [], []
        for row in rows[::8]:
            others = [tool for tool in whole.values() if tool.name != row["expected_tool"]]
            few = chance.sample(others, chance.choice((2, 7, 20)))
            present += [(ToolCatalog([*few, whole[row["expected_tool"]]]), row["query"])]
            present += [(whole, row["query"])]
            absent += [(ToolCatalog(few), row["query"])]
        groups += [(present, True, 1), (absent, False, 0.3)]
        groups += [([(whole, query) for query in strays[::2]], False, 0.1)]
    cases = defaultdict(list)
    for pairs, fits, weight in track(groups, "Looking up"):
        for catalog, query in pairs:
            snapshot = catalog.snapshot()
            search = await snapshot.index.search(ctx, gist(query), CONTEXT, rerank=False)
            model, features = fit_features(gist(query), search.hits, snapshot)
            cases[model].append(Case(features, fits, weight / len(pairs)))
    return cases


async def fit(data: Path) -> None:
    cases: dict[str, list[Case]] = {}
    for encoders in (True, False):
        orchestra = Orchestra(model="none", encoders=encoders)
        async with orchestra, orchestra.context("fit") as ctx:
            bench = Bench(orchestra=orchestra, data=data)
            cases |= await tool_cases(ctx, bench)
            if encoders:
                cases |= await route_cases(ctx, bench)
    text = json.dumps({name: logistic(cases[name]) for name in sorted(cases)}, indent=2)
    CALIBRATION_FILE.write_text(text + "\n")
    print(text)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    anyio.run(fit, parser.parse_args().data)
