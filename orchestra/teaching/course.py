"""From examples to a skill's folder: label, set rows aside, train, and examine."""

from __future__ import annotations

import hashlib
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import TYPE_CHECKING, Any

import anyio.to_thread
from pydantic_core import to_jsonable_python

from orchestra.runtime import Orchestra
from orchestra.teaching.asking import AT_ONCE, Question, ask_each, labelled
from orchestra.teaching.chore import Chore
from orchestra.teaching.examples import Example, checked, example_of, parse_examples
from orchestra.teaching.report import Report, Trial, advise
from orchestra.teaching.threshold import Graded, choose_threshold, fewest_answers
from orchestra.teaching.variations import rounds_of
from orchestra_agents.agent import Agent
from orchestra_agents.context import Context
from orchestra_agents.skills import Skill
from orchestra_agents.skills.habits import Habits
from orchestra_agents.skills.manifest import (
    MANIFEST,
    TAGGER,
    TRAINED_FILES,
    Manifest,
    weights_digest,
)
from orchestra_agents.skills.shorthand import agree
from orchestra_agents.skills.tagger import Tagger
from orchestra_engine.errors import InputError, ModelLoadError
from orchestra_engine.local.model import LocalModel
from orchestra_engine.settings import read_settings

if TYPE_CHECKING:
    from orchestra_engine.adapters.train import Trainer

ASIDE_ONE_IN = 3
TIMED_ROWS = 16
"""Asked one at a time. The deep model is asked only these."""
UNTAUGHT_ROWS = 48


async def teach(
    orchestra: Orchestra,
    chore: Agent[Any, Any] | Mapping[str, Any] | type,
    examples: str | os.PathLike[str] | Iterable[Any],
    output: str | os.PathLike[str],
    *,
    error_rate: float = 0.05,
    confidence: float = 0.8,
) -> Report:
    """Trains a skill for the orchestra's local model, and writes it to the folder `output`.

    `chore` is an agent with a typed output, a type, or a JSON Schema. `examples` is a file, or
    holds (input, output) pairs or rows of "text" and "expected". Called again, it resumes.
    """
    task = Chore(chore)
    if isinstance(examples, str | os.PathLike):
        try:
            content = Path(examples).read_text("utf-8")
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read {examples} ({error}). Give a UTF-8 file.") from error
        rows = parse_examples(content, task.shorthand, can_label=bool(orchestra.model("deep")))
    else:
        rows = (
            example_of(f"Example {number}", _as_row(each), task.shorthand)
            for number, each in enumerate(examples, 1)
        )
    return await Course(orchestra, task, Path(output), error_rate, confidence).run(rows)


class Course:
    def __init__(
        self, orchestra: Orchestra, chore: Chore, output: Path, error_rate: float, confidence: float
    ) -> None:
        if not 0.001 <= error_rate <= 0.5:
            raise InputError(f"The error rate is {error_rate}. Give a share from 0.001 to 0.5.")
        if not 0.5 <= confidence <= 0.999:
            raise InputError(f"The confidence is {confidence}. Give a share from 0.5 to 0.999.")
        if not isinstance(model := orchestra.model(), LocalModel):
            raise InputError("Only a local model can be taught. Name a hub id or a folder.")
        self._orchestra, self._chore, self._model = orchestra, chore, model
        self._output, self._error_rate, self._risk = output.expanduser(), error_rate, 1 - confidence

    async def run(self, given: Iterable[Example]) -> Report:
        examples = checked(map(self._chore.typed, given), self._chore.shorthand)
        self._require_enough(examples)
        _claim(self._output)
        trainer = await anyio.to_thread.run_sync(_open_trainer, self._model)
        self._require_short(trainer, examples)
        examples = await labelled(self._orchestra, self._chore, examples)
        self._require_enough(examples)
        examples.sort(key=lambda e: hashlib.sha256(e.text.encode(errors="replace")).digest())
        aside, taught = examples[: (cut := len(examples) // ASIDE_ONE_IN)], examples[cut:]
        began = time.perf_counter()
        folder, manifest = await self._train(trainer, taught)
        seconds = time.perf_counter() - began
        manifest.write(folder)
        report = await self._examine(Skill(folder), aside, taught, seconds)
        manifest.threshold, manifest.report = report.threshold, report.model_dump()
        for name in TRAINED_FILES:
            shutil.copyfile(folder / name, self._output / name)
        manifest.write(self._output)
        return report

    def _require_enough(self, examples: Sequence[Example]) -> None:
        least = ASIDE_ONE_IN * fewest_answers(self._error_rate, self._risk)
        if len(examples) < least:
            raise InputError(
                f"There are {len(examples):,} different examples, and an error rate of "
                f"{self._error_rate:g} cannot be shown with fewer than {least:,}. Add "
                f"{least - len(examples):,} more at the least ({4 * least:,} in all is usual), or "
                "allow a higher rate."
            )

    def _require_short(self, trainer: Trainer, examples: list[Example]) -> None:
        shorthand = self._chore.shorthand
        for example in examples:
            answer = shorthand.write(example.text, example.record) if example.record else ""
            size = len(trainer.sample((shorthand.request(example.text), answer)))
            if size > trainer.max_tokens:
                raise InputError(
                    f"{example.place} takes {size:,} tokens, and the limit is "
                    f"{trainer.max_tokens:,}. Shorten it, or remove it."
                )

    async def _train(self, trainer: Trainer, examples: list[Example]) -> tuple[Path, Manifest]:
        pairs = [(example.text, example.record) for example in examples]
        habits, shorthand = Habits.of(pairs), self._chore.shorthand
        rounds = [
            [(shorthand.request(text), shorthand.write(text, record)) for text, record in each]
            for each in rounds_of(pairs, habits.copied)
        ]
        work = read_settings().cache_dir / "teaching"
        folder = await _stoppable(partial(trainer.train, rounds, work))
        tagger = await anyio.to_thread.run_sync(Tagger.fit, [*shorthand.fields], pairs)
        tagger.write(folder / TAGGER)
        longest = max(len(trainer.sample(lesson).answer) for lesson in rounds[0])
        return folder, Manifest(
            backbone=self._model.name,
            weights_sha256=weights_digest(folder),
            threshold=0,
            error_rate=self._error_rate,
            max_tokens=64 + 3 * longest,
            schema_=self._chore.schema,
            habits=habits,
        )

    async def _examine(
        self, skill: Skill, aside: list[Example], taught: list[Example], seconds: float
    ) -> Report:
        graded: list[Graded] = []

        async def with_skill(ctx: Context, example: Example) -> Any:
            attempt = await skill.attempt(ctx, example.text)
            graded.append(Graded(attempt.confidence, agree(attempt.record, example.record)))
            return attempt.record

        await self._orchestra.load()
        after = await self._try("Examining", with_skill, aside)
        untaught = partial(self._chore.untaught, deep=False)
        before = await self._try("Comparing with no skill", untaught, aside[:UNTAUGHT_ROWS])
        deep = None
        if self._orchestra.model("deep"):
            ask = partial(self._chore.untaught, deep=True, shown=taught)
            deep = await self._try("Comparing with the deep model", ask, aside[:TIMED_ROWS])
        threshold = choose_threshold(graded, self._error_rate, self._risk)
        answered = [e.is_right for e in graded if threshold and e.confidence >= threshold]
        total = len(aside) + len(taught)
        return Report(
            trained_rows=len(taught),
            training_seconds=seconds,
            untaught=before,
            taught=after,
            deep=deep,
            error_rate=self._error_rate,
            confidence=round(1 - self._risk, 6),
            threshold=threshold,
            answered=len(answered),
            wrong=answered.count(False),
            advice=advise(graded, total, before.right, self._error_rate, self._risk),
        )

    async def _try(self, title: str, ask: Question, examples: list[Example]) -> Trial:
        alone = await ask_each(self._orchestra, title, ask, examples[:TIMED_ROWS])
        rest = await ask_each(self._orchestra, title, ask, examples[TIMED_ROWS:], AT_ONCE)
        records = [record for result in alone + rest for record in result.output]
        return Trial(
            rows=len(examples),
            right=fmean(agree(r, e.record) for r, e in zip(records, examples, strict=True)),
            seconds=median(result.steps.duration for result in alone),
            cost=fmean(result.usage.cost for result in alone),
        )


def _as_row(example: Any) -> Any:
    if isinstance(example, tuple | list) and len(example) == 2:
        example = dict(zip(("text", "expected"), example, strict=True))
    if not isinstance(example, Mapping):
        return {"text": example}
    if "expected" not in example:
        return example
    return {**example, "expected": to_jsonable_python(example["expected"], by_alias=True)}


def _claim(output: Path) -> None:
    """Before the long work, so that a bad folder costs nothing."""
    try:
        output.mkdir(parents=True, exist_ok=True)
        is_taken = not (output / MANIFEST).exists() and any(
            (output / name).exists() for name in TRAINED_FILES
        )
    except OSError as error:
        raise InputError(f"Cannot write to {output}: {error.strerror}. Choose another.") from error
    if is_taken or not os.access(output, os.W_OK):
        fact = "holds an adapter that is no skill" if is_taken else "is read-only"
        raise InputError(f"{output} {fact}. Choose another folder.")


def _open_trainer(model: LocalModel) -> Trainer:
    try:
        from orchestra_engine.adapters.train import Trainer
    except ModuleNotFoundError as error:
        raise ModelLoadError(
            f"Teaching needs the package {error.name}. Install Orchestra with its `local` extra."
        ) from error
    return Trainer(model.name, model.options)


async def _stoppable(work: Callable[[threading.Event], Path]) -> Path:
    """In a thread. If cancelled, it waits for the work to save its place."""
    stop, running = threading.Event(), threading.Lock()

    def run() -> Path:
        with running:
            return work(stop)

    try:
        return await anyio.to_thread.run_sync(run, abandon_on_cancel=True)
    finally:
        stop.set()
        with running:
            pass
