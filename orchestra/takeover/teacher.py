"""The process that teaches one chore, shadows the skill on later calls, and promotes it.

It stops when its standard input closes, so it never outlives the process that started it.
"""

from __future__ import annotations

import os
import shutil
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

if __name__ == "__main__":  # before the imports, which take seconds
    os.umask(0o077)
    os.nice(19)
    with suppress(AttributeError, OSError):  # only Linux has it
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))

import anyio
from filelock import FileLock

from orchestra.runtime import Orchestra
from orchestra.takeover.answers import inferred_schema, is_answer
from orchestra.takeover.schedule import GROWTH, risk_of
from orchestra.takeover.store import Chore, ChoreStore, RecordedCall
from orchestra.takeover.teachers import due_at
from orchestra.teaching.examples import Example
from orchestra.teaching.planning import plan_slots
from orchestra.teaching.run import new_skill
from orchestra.teaching.threshold import Graded, choose_threshold
from orchestra.teaching.training import SlotTraining
from orchestra_agents.agent import FunctionAgent
from orchestra_agents.context import Context
from orchestra_agents.skills.filler import SkillVersion
from orchestra_agents.skills.folder import StoredSkill, write_skill
from orchestra_agents.skills.shorthand import Shorthand, agree
from orchestra_engine.local.options import Options

FREE_TEXT_ROWS = 2000
"""With fewer rows than this, answers that look like free text may turn out to be rare labels."""


class Teacher:
    def __init__(self, store: ChoreStore, chore: Chore, error_rate: float, backbone: str) -> None:
        self._store, self._chore = store, chore
        self._error_rate, self._backbone = error_rate, backbone
        self._work = store.skill_folder(chore.id, 0)

    def run(self, stop: threading.Event) -> None:
        chore, store, start = self._chore, self._store, self._chore.shadow_start or 0
        older = [row for row in store.recorded(chore.id) if row.id < start]
        skill = self._train(older, stop)
        if stop.is_set():
            return
        if skill and self._is_outgrown(start, len(older)):
            self._finish(start)
        elif skill:
            self._shadow(skill, start, len(older))
        shutil.rmtree(self._work, ignore_errors=True)

    def _train(self, rows: Sequence[RecordedCall], stop: threading.Event) -> StoredSkill | None:
        prompt, start = self._chore.prompt, self._chore.shadow_start or 0
        usable = [row for row in rows if row.is_usable]
        schema = prompt.schema or inferred_schema([row.value for row in usable])
        shorthand, training = Shorthand(schema), SlotTraining(self._backbone, Options(), self._work)
        examples = [Example("A call", row.text, shorthand.record(row.value)) for row in usable]
        examples = [e for e in examples if training.fits(e) and not shorthand.fault(e.record)]
        if 2 * len(examples) <= len(rows):
            self._finish(start, trained=len(rows), note="Few of its answers fit its schema.")
            return None
        public = f"{prompt.json} {self._chore.template_json}"
        plan = plan_slots(shorthand.fields, [(e.text, e.record) for e in examples], public=public)
        if plan.written:
            name, reason = next(iter(plan.written.items()))
            is_final = len(rows) >= FREE_TEXT_ROWS or _are_all_different(examples, name)
            note = f"It is only relayed: no slot can hold {name}, because {reason}."
            if self._finish(start, trained=len(rows), note=note, is_relayed=is_final) and is_final:
                self._store.drop_rows(self._chore.id)
            return None
        files = training.run(plan, examples, stop)
        return new_skill(schema, plan, examples, self._backbone, self._error_rate, files)

    def _is_outgrown(self, start: int, trained: int) -> bool:
        """Whether enough calls arrived during training to teach a new skill already.

        The shadow test's risk is then better spent on that one.
        """
        chore = self._store.chore(self._chore.id)
        later = chore and due_at(self._store, chore, self._error_rate)
        rows = self._store.row_ids(self._chore.id)
        return bool(later and sum(row < later for row, _ in rows) >= GROWTH * trained)

    def _shadow(self, skill: StoredSkill, start: int, trained: int) -> None:
        store, id = self._store, self._chore.id
        with store.transaction():
            if not (chore := store.chore(id)) or chore.shadow_start != start:
                return
            rows = [row for row in store.recorded(id) if row.id >= start and row.is_sampled]
            store.update(id, work="shadow")
        graded = anyio.run(self._grade, SkillVersion(skill), rows)
        risk = risk_of(chore.sampled, chore.tested_at, self._error_rate)
        threshold = skill.manifest.threshold = choose_threshold(graded, self._error_rate, risk)
        sure = [each.is_right for each in graded if threshold and each.confidence >= threshold]
        share, newest = len(sure) / max(len(rows), 1), max((r.id for r in rows), default=start)
        right = sum(each.is_right for each in graded)
        note = (
            f"Taught on {trained:,} calls, it agreed on {right:,} of {len(rows):,} later ones. It "
            f"was sure of {len(sure):,}, and differed on {sure.count(False)} of those."
        )
        tested = {"trained": trained, "tested_at": chore.sampled, "tested_row": newest}
        if share <= chore.share_to_beat:
            self._finish(start, note=f"{note} More calls may teach it better.", **tested)
            return
        write_skill(folder := store.skill_folder(id, newest), skill)
        live = {"generation": newest, "share_sure": share, "error_rate": self._error_rate}
        if self._finish(start, note=note, monitor_json=None, **live, **tested):
            for other in {*folder.parent.iterdir()} - {folder}:
                shutil.rmtree(other, ignore_errors=True)

    async def _grade(self, filler: SkillVersion, rows: Sequence[RecordedCall]) -> list[Graded]:
        async def shadow(ctx: Context, row: RecordedCall) -> Graded:
            attempt = await filler.attempt(ctx, row.text)
            value = filler.shorthand.value(attempt.record)
            confidence = attempt.confidence if is_answer(self._chore.prompt, value) else 0
            return Graded(confidence, row.is_usable and agree(value, row.value))

        async with Orchestra("none", "none") as orchestra:
            return (await orchestra.map(FunctionAgent(shadow), rows)).output

    def _finish(self, start: int, **values: object) -> bool:
        """Ends this round of teaching, and stores `values` on the chore.

        Returns False, storing nothing, if the chore was demoted or forgotten meanwhile.
        """
        with self._store.transaction():
            if not (chore := self._store.chore(self._chore.id)) or chore.shadow_start != start:
                return False
            self._store.update(chore.id, work=None, shadow_start=None, **values)
            return True


def _are_all_different(examples: Sequence[Example], name: str) -> bool:
    return len({repr(example.record.get(name)) for example in examples}) > 0.8 * len(examples)


def main(folder: str, id: str, error_rate: str, backbone: str) -> None:
    stop = threading.Event()

    def wait_for_parent() -> None:
        os.read(0, 1)
        stop.set()
        threading.Event().wait(20)  # for the training to save a checkpoint
        os._exit(1)

    threading.Thread(target=wait_for_parent, daemon=True).start()
    with FileLock(Path(folder, "teaching.lock")):
        store = ChoreStore(Path(folder))
        if (chore := store.chore(id)) and chore.shadow_start:
            Teacher(store, chore, float(error_rate), backbone).run(stop)
        if store.chore(id) is None:
            store.forget(id)  # with whatever was written since
        store.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
