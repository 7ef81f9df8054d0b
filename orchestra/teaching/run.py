"""From examples to a skill's folder: label them, hold some out, train, and evaluate."""

from __future__ import annotations

import hashlib
import os
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import Any

from anyio import to_thread

from orchestra.runtime import Orchestra
from orchestra.teaching.asking import AT_ONCE, Question, ask_each, labelled
from orchestra.teaching.chore import TeachingTask
from orchestra.teaching.examples import Example, checked, load_examples
from orchestra.teaching.planning import SlotPlan, plan_slots
from orchestra.teaching.report import TeachingReport, Trial, advise
from orchestra.teaching.threshold import Graded, choose_threshold, fewest_answers
from orchestra.teaching.training import SlotTraining, WriterTraining, stoppable, work_folder
from orchestra_agents.agent import Agent
from orchestra_agents.context import Context
from orchestra_agents.skills import Skill
from orchestra_agents.skills.folder import ADAPTER_FILES, MANIFEST, TAGGER, StoredSkill, write_skill
from orchestra_agents.skills.manifest import Denoised, Manifest
from orchestra_agents.skills.phrasing import Phrasing
from orchestra_agents.skills.profile import TrainingProfile
from orchestra_agents.skills.shorthand import agree, comparison_key
from orchestra_agents.skills.tagger import Tagger
from orchestra_engine.errors import InputError
from orchestra_engine.slots import DEFAULT_BACKBONE

ERROR_RATE, CONFIDENCE = 0.05, 0.95
HOLD_OUT_ONE_IN = 3
AMPLE_ERRORS = 35
"""Once the error rate allows this many errors in the held-out rows, their share may halve."""
TIMED_ROWS = 16
"""How many rows are timed, one at a time. The deep model is asked only these."""


async def teach(
    orchestra: Orchestra,
    chore: Agent[Any, Any] | Mapping[str, Any] | type,
    examples: str | os.PathLike[str] | Iterable[Any],
    output: str | os.PathLike[str],
    *,
    error_rate: float = ERROR_RATE,
    confidence: float = CONFIDENCE,
    backbone: str = DEFAULT_BACKBONE,
) -> TeachingReport:
    """Trains a skill on the encoder `backbone`, and writes it to the folder `output`.

    `chore` is an agent with a typed output, a type, or a JSON Schema. `examples` is a file, or
    holds (input, output) pairs or rows of "text" and "expected". Called again, it resumes.
    """
    task = TeachingTask(chore)
    rows = load_examples(examples, task.shorthand, can_label=bool(orchestra.model("deep")))
    return await TeachingRun(orchestra, task, Path(output), error_rate, confidence, backbone).run(
        rows
    )


class TeachingRun:
    def __init__(
        self,
        orchestra: Orchestra,
        chore: TeachingTask,
        output: Path,
        error_rate: float,
        confidence: float,
        backbone: str,
    ) -> None:
        require_rate(error_rate)
        if not 0.5 <= confidence <= 0.999:
            raise InputError(f"The confidence is {confidence}. Give a share from 0.5 to 0.999.")
        self._backbone = resolve_backbone(backbone)
        self._orchestra, self._chore = orchestra, chore
        self._output, self._error_rate, self._risk = output.expanduser(), error_rate, 1 - confidence

    async def run(self, given: Iterable[Example]) -> TeachingReport:
        examples = checked(map(self._chore.typed, given), self._chore.shorthand)
        self._require_enough(examples)
        claim_folder(self._output)
        options = self._orchestra.local_options
        training = await to_thread.run_sync(SlotTraining, self._backbone, options, work_folder())
        await to_thread.run_sync(training.require_short, examples)
        examples = await labelled(self._orchestra, self._chore, examples)
        self._require_enough(examples)
        held_out, taught = split_held_out(examples)
        began, fields = time.perf_counter(), self._chore.shorthand.fields
        plan = await to_thread.run_sync(plan_slots, fields, [(e.text, e.record) for e in taught])
        stored = await self._train(training, plan, taught)
        seconds = time.perf_counter() - began
        with tempfile.TemporaryDirectory() as folder:
            write_skill(Path(folder), stored)
            report = await self._evaluate(Skill(folder), plan, held_out, taught, seconds)
        stored.manifest.threshold, stored.manifest.report = report.threshold, report.model_dump()
        write_skill(self._output, stored)
        return report

    def _require_enough(self, examples: Sequence[Example]) -> None:
        least = HOLD_OUT_ONE_IN * fewest_answers(self._error_rate, self._risk)
        if len(examples) < least:
            raise InputError(
                f"There are {len(examples):,} different examples, and an error rate of "
                f"{self._error_rate:g} cannot be shown with fewer than {least:,}. Add "
                f"{least - len(examples):,} more at the least ({4 * least:,} in all is usual), or "
                "allow a higher rate."
            )

    async def _train(
        self, training: SlotTraining, plan: SlotPlan, examples: list[Example]
    ) -> StoredSkill:
        writer = None
        if plan.written:
            model, shorthand = self._orchestra.model(), self._chore.shorthand
            writer = await to_thread.run_sync(WriterTraining, model, plan, shorthand, examples)
        files = await stoppable(partial(training.run, plan, examples))
        files |= await stoppable(writer.run) if writer else {}
        arguments = self._chore.schema, plan, examples, self._backbone, self._error_rate, files
        stored = await to_thread.run_sync(new_skill, *arguments)
        stored.manifest.written = writer.written if writer else None
        return stored

    async def _evaluate(
        self,
        skill: Skill,
        plan: SlotPlan,
        held_out: list[Example],
        taught: list[Example],
        seconds: float,
    ) -> TeachingReport:
        graded: list[Graded] = []

        async def with_skill(ctx: Context, example: Example) -> Any:
            attempt = await skill.attempt(ctx, example.text)
            graded.append(Graded(attempt.confidence, agree(attempt.record, example.record)))
            return attempt.record

        after = await self._try("Testing the skill", with_skill, held_out)
        deep = None
        if self._orchestra.model("deep"):
            ask = partial(self._chore.ask_deep, shown=taught)
            deep = await self._try("Comparing with the deep model", ask, held_out[:TIMED_ROWS])
        threshold = choose_threshold(graded, self._error_rate, self._risk)
        answered = [e.is_right for e in graded if threshold and e.confidence >= threshold]
        total = len(held_out) + len(taught)
        commonest = max(Counter(comparison_key(e.record) for e in held_out).values())
        return TeachingReport(
            trained_rows=len(taught),
            training_seconds=seconds,
            fields=plan.fields,
            written=plan.written,
            taught=after,
            deep=deep,
            error_rate=self._error_rate,
            confidence=round(1 - self._risk, 6),
            threshold=threshold,
            answered=len(answered),
            wrong=answered.count(False),
            advice=advise(graded, total, commonest / len(held_out), self._error_rate, self._risk),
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


def split_held_out(examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """Splits examples into those held out to set the threshold, and those to train on.

    The split goes by a hash of the text, so the rows' order does not matter.
    """
    ordered = sorted(
        examples, key=lambda e: hashlib.sha256(e.text.encode(errors="replace")).digest()
    )
    count = held_out_count(len(ordered), ERROR_RATE)  # so that another rate needs no new training
    return ordered[:count], ordered[count:]


def held_out_count(rows: int, error_rate: float) -> int:
    ample = max(round(AMPLE_ERRORS / error_rate), rows // (2 * HOLD_OUT_ONE_IN))
    return min(rows // HOLD_OUT_ONE_IN, ample)


def new_skill(
    schema: dict[str, Any],
    plan: SlotPlan,
    examples: Sequence[Example],
    backbone: str,
    error_rate: float,
    trained: dict[str, bytes],
) -> StoredSkill:
    """Makes a skill from the `trained` files, with its checks on answers but no threshold yet."""
    pairs = [(example.text, example.record) for example in examples]
    denoised = Denoised(backbone=backbone, slots=plan.slots, record=plan.record)
    profile = TrainingProfile.of(pairs, [*plan.written])
    manifest = Manifest(
        threshold=0, error_rate=error_rate, schema_=schema, denoised=denoised, profile=profile
    )
    manifest.phrasing = Phrasing.of([plan.marked(*pair) for pair in pairs])
    tagger = {TAGGER: Tagger.fit([*denoised.copied], pairs).write()} if denoised.copied else {}
    return StoredSkill(manifest, trained | tagger)


def require_rate(error_rate: float) -> None:
    if not 0.001 <= error_rate <= 0.5:
        raise InputError(f"The error rate is {error_rate}. Give a share from 0.001 to 0.5.")


def resolve_backbone(backbone: str) -> str:
    """Returns a backbone's folder as an absolute path, or its hub id unchanged."""
    folder = Path(backbone).expanduser()
    if backbone.startswith((".", "/", "~")) and not folder.is_dir():
        raise InputError(f"There is no backbone folder {backbone!r}. Check the path.")
    return os.path.abspath(folder) if folder.is_dir() else backbone


def claim_folder(output: Path) -> None:
    """Creates the output folder before training, so that a bad path is reported at once."""
    try:
        output.mkdir(parents=True, exist_ok=True)
        is_taken = not (output / MANIFEST).exists() and any(
            (output / name).exists() for name in ADAPTER_FILES
        )
    except OSError as error:
        raise InputError(f"Cannot write to {output}: {error.strerror}. Choose another.") from error
    if is_taken or not os.access(output, os.W_OK):
        fact = "holds an adapter that is no skill" if is_taken else "is read-only"
        raise InputError(f"{output} {fact}. Choose another folder.")
