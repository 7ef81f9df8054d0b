"""Computes the features of each line and name that predict whether the agent will need it again."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from orchestra_agents.coding.compaction.header.diffs import DEFINITION
from orchestra_agents.coding.compaction.read.passages import HistoryPassage, Source
from orchestra_agents.coding.compaction.read.staleness import file_key

Floats: TypeAlias = NDArray[np.float32]
Indexes: TypeAlias = NDArray[np.int64]
Scores: TypeAlias = dict[str, float]

SOURCES: tuple[Source, ...] = get_args(Source)
_CALLED = ("command", "written", "new", "old")
_WORD = re.compile(r"[A-Za-z_]\w{3,}")
_NAME = re.compile(r"[A-Za-z_][\w./-]{3,200}\w")
_IS_NAME = re.compile(r"[_./]|[a-z][A-Z]")
_COMMENT = re.compile(r'#|//|/?\*|"""|[A-Z][a-z]+ [a-z]+ [a-z]+ |[a-z]+ [a-z]+ [a-z]+ [a-z]+ ')
_MEMORY_STEPS = 6
"""The agent's mention of a word fades by a factor of e over this many steps."""
_NEIGHBOURS = 5


@dataclass
class Evidence:
    """The features of a history's lines and names.

    `line_features` has a row for each line, in the order of `passages`. A mention is one name in
    one line.
    """

    passages: Sequence[HistoryPassage]
    bodies: list[str]
    body_of_line: Indexes
    line_features: dict[str, Floats]
    names: list[str]
    names_of_body: list[list[int]]
    mention_line: Indexes
    mention_name: Indexes
    name_features: dict[str, Floats]


def find_names(text: str) -> list[str]:
    """The paths and identifiers in a text, and their parts, such as a path's file name."""
    names = []
    for name in _NAME.findall(text):
        if _IS_NAME.search(name):
            names.append(name)
            parts = name.split("/")[-1:] if "/" in name else name.split(".") if "." in name else ()
            names += [part for part in parts if len(part) > 4 and _IS_NAME.search(part)]
    return list(dict.fromkeys(names))


def gather_evidence(passages: Sequence[HistoryPassage], typed: str) -> Evidence:
    """Computes all features. `typed` is what the person wrote."""
    lines = [line for passage in passages for line in passage.lines]
    body_ids: dict[str, int] = {}
    body = _indexes([body_ids.setdefault(line.body, len(body_ids)) for line in lines])
    bodies = list(body_ids)
    owner = np.repeat(np.arange(len(passages)), [len(passage.lines) for passage in passages])
    source = _indexes([SOURCES.index(line.source) for line in lines])
    now = passages[-1].step.number
    age = np.array([now - passage.step.number for passage in passages], np.float32)[owner]
    is_agents = np.array([passage.text.kind != "result" for passage in passages])[owner]
    is_called = np.isin(source, [SOURCES.index(name) for name in _CALLED])
    is_called |= np.array([passage.text.kind == "argument" for passage in passages])[owner]
    is_view = source == SOURCES.index("view")
    freshness = np.exp(-age / _MEMORY_STEPS)

    def per_body(weights: NDArray[np.generic]) -> Floats:
        return _sums(body, weights, len(bodies))

    words = [set(_WORD.findall(text)) for text in bodies]
    hot, asked_words = _word_scores(words, per_body(is_agents * freshness), typed)
    heat, asked = (
        np.log1p([math.fsum(scores[w] for w in found if w in scores) for found in words])
        for scores in (hot, asked_words)
    )
    length = np.array([len(text) for text in bodies], np.float32)
    calls = np.log1p(per_body(is_called) * (length >= 12))[body]
    is_definition = np.array([bool(DEFINITION.match(text)) for text in bodies])[body]
    rows = np.arange(len(lines))
    definition = np.maximum.accumulate(np.where(is_definition, rows, 0))
    is_inside = is_view & is_definition[definition] & (owner[definition] == owner)
    block = np.cumsum(is_definition | (np.diff(owner, prepend=-1) > 0))
    is_one_line = [p.event is not None and "\n" not in p.event.command for p in passages]
    is_import = np.array([text.startswith(("import ", "from ")) for text in bodies])[body]
    features = {f"is_{name}": source == index for index, name in enumerate(SOURCES)} | {
        "age": np.log1p(age),
        "age_of_call": np.log1p(age) * is_called,
        "calls": calls,
        "fresh_calls": np.log1p(per_body(is_called * freshness))[body],
        "repeats": np.log(per_body(np.ones(len(lines))))[body],
        "heat": heat[body],
        "heat_nearby": _nearby(heat[body], owner),
        "heat_in_view": _nearby(heat[body], owner) * is_view,
        "asked_nearby": _nearby(asked[body], owner),
        "calls_nearby": _nearby(calls, owner) * ~is_called,
        "length": np.log1p(length)[body],
        "is_comment": np.array([bool(_COMMENT.match(text)) for text in bodies])[body],
        "is_import": is_import & is_called,
        "is_import_in_view": is_import & is_view,
        "is_definition": is_definition,
        "is_inside": is_inside,
        "definition_heat": _definition_usage(bodies, hot, asked_words)[body][definition]
        * is_inside,
        "file_heat": np.array([_file_usage(p.path, hot, asked_words) for p in passages])[owner]
        * is_view,
        "is_command_line": np.array(is_one_line)[owner] & (source == SOURCES.index("command")),
        "block_size": np.log(np.bincount(block)[block]) * is_view,
        "is_stale": np.array([line.is_stale for line in lines]),
    }
    for name, values in _passage_features(passages).items():
        features[name] = values[owner]
    for name in ("file_is_fresh", "file_is_edited", "size"):
        features[f"{name}_in_view"] = features[name] * is_view

    name_ids: dict[str, int] = {}
    found = [[name_ids.setdefault(n, len(name_ids)) for n in find_names(text)] for text in bodies]
    # A search result's line starts with a path, whose names count too.
    for line, index in zip(lines, body.tolist(), strict=True):
        if line.source == "listing" and len(line.text.strip()) > len(line.body) + 8:
            lead = find_names(line.text.partition(":")[0])
            known = [name_ids.setdefault(name, len(name_ids)) for name in lead]
            found[index] = list(dict.fromkeys([*found[index][:20], *known]))
    names = list(name_ids)
    at = np.repeat(np.arange(len(lines)), _indexes([len(ids) for ids in found])[body])
    mentioned = _indexes([name for index in body.tolist() for name in found[index]])

    def per_name(weights: NDArray[np.generic]) -> Floats:
        return np.log1p(_sums(mentioned, weights[at], len(names)))

    name_features = {
        "mentions": per_name(np.ones(len(lines))),
        "name_calls": per_name(is_called),
        "name_fresh_calls": per_name(is_called * freshness),
        "name_fresh_prose": per_name((is_agents & ~is_called) * freshness),
        "name_fresh_results": per_name(~is_agents * freshness),
        "name_views": per_name(is_view),
        "is_path": np.array(["/" in name for name in names]),
        "is_dotted": np.array(["." in name and "/" not in name for name in names]),
        "name_length": np.log([len(name) for name in names]),
    }
    return Evidence(
        passages,
        bodies,
        body,
        _as_floats(features),
        names,
        found,
        at,
        mentioned,
        _as_floats(name_features),
    )


def _passage_features(passages: Sequence[HistoryPassage]) -> dict[str, NDArray[np.generic]]:
    now = passages[-1].step.number
    touched: dict[str, set[int]] = defaultdict(set)
    edited: dict[str, int] = {}
    for passage in passages:
        if passage.path:
            touched[file_key(passage.path)].add(passage.step.number)
        if passage.event and passage.event.kind == "edit":
            edited[file_key(passage.path)] = passage.step.number
    latest = {key: math.exp((max(steps) - now) / _MEMORY_STEPS) for key, steps in touched.items()}
    keys = [file_key(passage.path) for passage in passages]
    events = [passage.event for passage in passages]
    return {
        "size": np.log1p([len(passage.lines) for passage in passages]),
        "file_is_fresh": np.array([latest.get(key, 0.0) for key in keys]),
        "file_touches": np.log1p([len(touched.get(key, ())) for key in keys]),
        "file_is_edited": np.array([bool(key) and key in edited for key in keys]),
        "shows_edits": np.array(
            [edited.get(key, now) < p.step.number for key, p in zip(keys, passages, strict=True)]
        )
        & np.array([bool(key) for key in keys]),
        "is_excerpt": np.array(
            [a is not None and a.kind == "read" and a.first_line != 1 for a in events]
        ),
        "is_plan": np.array([a is not None and a.kind == "plan" for a in events]),
        "has_failed": np.array([a is not None and a.outcome != "ok" for a in events]),
        "is_test_output": np.array(
            [a is not None and a.kind == "check" and a.outcome == "ok" for a in events]
        )
        & np.array([passage.text.kind == "result" for passage in passages]),
    }


def _word_scores(words: Sequence[set[str]], said: Floats, typed: str) -> tuple[Scores, Scores]:
    """Scores words by the agent's recent use, and by the person's use. Rare words score higher."""
    spread = Counter(word for found in words for word in found)
    used: dict[str, float] = defaultdict(float)
    for index in np.flatnonzero(said > 1e-3).tolist():
        for word in words[index]:
            used[word] += float(said[index])

    def rarity(word: str) -> float:
        is_identifier = "_" in word or not word[1:].islower()
        scale = math.log(1 + len(words) / spread[word]) / math.log(1 + len(words))
        return scale * (1.0 if is_identifier else 0.3)

    hot = {word: min(amount, 2.0) * rarity(word) for word, amount in used.items()}
    asked = {word: rarity(word) for word in _WORD.findall(typed) if word in spread}
    return hot, asked


def _definition_usage(bodies: Sequence[str], hot: Scores, asked: Scores) -> Floats:
    """Scores each line that defines a name by how much that name was used."""
    heat = np.zeros(len(bodies), np.float32)
    for index, text in enumerate(bodies):
        if (keyword := DEFINITION.match(text)) and (name := _WORD.match(text, keyword.end())):
            heat[index] = hot.get(name[0], 0) + asked.get(name[0], 0)
    return heat


def _file_usage(path: str, hot: Scores, asked: Scores) -> float:
    stem = path.rpartition("/")[2].partition(".")[0]
    return hot.get(stem, 0) + asked.get(stem, 0)


def _nearby(values: Floats, owner: Indexes) -> Floats:
    """Averages the values over each line's neighbours in the same passage."""
    index = np.arange(len(values))
    low = np.maximum(index - _NEIGHBOURS, np.searchsorted(owner, owner, "left"))
    high = np.minimum(index + _NEIGHBOURS + 1, np.searchsorted(owner, owner, "right"))
    totals = np.concatenate([[0.0], np.cumsum(values, dtype=np.float64)])
    means: Floats = ((totals[high] - totals[low]) / (high - low)).astype(np.float32)
    return means


def _sums(groups: Indexes, weights: NDArray[np.generic], size: int) -> Floats:
    return np.bincount(groups, weights.astype(np.float64), size).astype(np.float32)


def _indexes(values: Sequence[int]) -> Indexes:
    return np.array(values, np.int64)


def _as_floats(features: dict[str, NDArray[np.generic]]) -> dict[str, Floats]:
    return {name: values.astype(np.float32) for name, values in features.items()}
