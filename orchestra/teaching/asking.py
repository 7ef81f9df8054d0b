"""Asks a model about many examples, with a progress bar."""

from __future__ import annotations

import hashlib
import json
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeAlias

from orchestra.runtime import Orchestra, Result
from orchestra.teaching.chore import TeachingTask
from orchestra.teaching.examples import Example
from orchestra_agents.agent import FunctionAgent
from orchestra_agents.context import Context
from orchestra_agents.forms.outputs import OutputError
from orchestra_engine.errors import ContextWindowError, InputError
from orchestra_engine.progress import track
from orchestra_engine.settings import read_settings

Question: TypeAlias = Callable[[Context, Example], Awaitable[Any]]

AT_ONCE = 16

logger = logging.getLogger("orchestra")


async def ask_each(
    orchestra: Orchestra, title: str, ask: Question, examples: Sequence[Example], at_once: int = 1
) -> list[Result[list[Any]]]:
    """Calls `ask` on every example, in one run for each group of `at_once`.

    An example that gets no valid answer has the output None.
    """

    async def teach(ctx: Context, example: Example) -> Any:
        with suppress(OutputError, ContextWindowError):
            return await ask(ctx, example)
        return None

    groups = [examples[at : at + at_once] for at in range(0, len(examples), at_once)]
    return [await orchestra.map(FunctionAgent(teach), group) for group in track(groups, title)]


async def labelled(
    orchestra: Orchestra, chore: TeachingTask, examples: list[Example]
) -> list[Example]:
    """Has the deep model label the examples that have no answer.

    Its answers are cached, and paid for once.
    """
    missing = [example for example in examples if example.record is None]
    if not missing:
        return examples
    deep = orchestra.model("deep")
    if deep is None:
        raise InputError(
            f"{len(missing):,} examples have no answer, the first at {missing[0].place}. Give each "
            'an "expected", or name a deep model to label them.'
        )
    key = hashlib.sha256(json.dumps([deep.name, chore.identity]).encode()).hexdigest()[:16]
    path = read_settings().data_dir / "labels" / f"{key}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    known = {}
    with path.open("a+", encoding="utf-8") as file:
        file.seek(0)
        for line in file:
            with suppress(ValueError, LookupError, TypeError):  # a line that a crash cut short
                row = json.loads(line)
                known[row["text"]] = chore.shorthand.record(row["expected"])
        file.write("\n" * bool(file.tell()))
        shown = [example for example in examples if example.record is not None]

        async def label(ctx: Context, example: Example) -> None:
            record = await chore.ask_deep(ctx, example, shown)
            if chore.shorthand.fault(record) is None:
                known[example.text] = record
                row = {"text": example.text, "expected": chore.shorthand.value(record)}
                print(json.dumps(row), file=file, flush=True)

        new = [example for example in missing if example.text not in known]
        await ask_each(orchestra, "Labelling", label, new, AT_ONCE)
    failed = sum(example.text not in known for example in missing)
    logger.warning(
        "%s labelled %d examples, which are kept in %s.%s",
        *(deep.name, len(missing) - failed, path),
        f" {failed} got no valid answer, and are left out." * bool(failed),
    )
    answered = [replace(e, record=known.get(e.text)) if e.record is None else e for e in examples]
    return [example for example in answered if example.record is not None]
