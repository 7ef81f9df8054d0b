"""Runs an agent on each example, and grades what it answers."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from orchestra.evaluation.answers import SURE, AgentAnswer, AnswerForm, answer_form
from orchestra.evaluation.grading import Expectation
from orchestra.evaluation.result import Evaluation, RowResult
from orchestra.evaluation.scores import aggregate
from orchestra.examples.inputs import InputForm
from orchestra.examples.layout import ExampleLayout, Labelled
from orchestra.examples.reading import Examples, naming, read_examples
from orchestra.runtime import Orchestra, Result
from orchestra.runtime.concurrency import for_each
from orchestra_agents.agent import Agent
from orchestra_agents.extractor import Extractor
from orchestra_agents.forms.outputs import as_text
from orchestra_agents.skills import Skill
from orchestra_engine.errors import InputError, ModelLoadError, OrchestraError
from orchestra_engine.progress import track

INPUT_CHARACTERS = 80


async def evaluate(
    orchestra: Orchestra,
    agent: Agent[Any, Any] | Skill,
    examples: Examples,
    *,
    shared: Mapping[str, Any] | None = None,
    compare: Evaluation | None = None,
    concurrency: int = 1,
    timeout: float | None = None,
) -> Evaluation:
    """Scores `agent` on a file of examples, on rows with "expected", or on (input, output) pairs.

    `shared` holds input fields for the rows that lack them, and `compare` is an earlier result.
    A row that raises, or takes over `timeout` seconds, counts as wrong.
    """
    if isinstance(agent, Skill):
        evaluator = Evaluator(Extractor(skill=agent), shared or {}, agent.name)
    else:
        evaluator = Evaluator(agent, shared or {})
    rows = read_examples(examples, evaluator.layout)
    return await evaluator.run(orchestra, rows, compare, concurrency, timeout)


@dataclass(frozen=True)
class _Case:
    row: Labelled
    key: str
    data: Any
    unused: list[str]
    input: Any
    """The parsed input, or the `InputError` that parsing raised."""
    wanted: Expectation


class Evaluator:
    def __init__(
        self, agent: Agent[Any, Any], shared: Mapping[str, Any], name: str | None = None
    ) -> None:
        if not isinstance(agent, Agent):
            raise InputError(f"{agent!r:.60} is not an agent. Decorate the function with @agent.")
        self._agent, self._name = agent, name or agent.name
        self._inputs, self._answers = InputForm(agent, shared), answer_form(agent, shared)
        self.layout = ExampleLayout(
            self._inputs.fields, self._answers.answer, self._answers.is_extracted
        )

    async def run(
        self,
        orchestra: Orchestra,
        rows: Sequence[Labelled],
        compare: Evaluation | None,
        concurrency: int,
        timeout: float | None,
    ) -> Evaluation:
        """Runs and grades every row. Faults in the file are found before any row is paid for."""
        _require_answers(rows)
        cases = [self._case(row) for row in rows]
        if compare:
            compare.paired(case.key for case in cases)
        outcomes: dict[int, Result[Any]] = {}
        progress = iter(track(range(len(cases)), "Scoring"))

        async def ask(index: int) -> None:
            if not isinstance(input := cases[index].input, InputError):
                outcomes[index] = await orchestra.try_run(self._agent, input, timeout=timeout)
                if isinstance(error := outcomes[index].error, ModelLoadError):
                    raise error  # every later row would fail too
            next(progress)

        await for_each(ask, len(cases), concurrency)
        next(progress, None)  # which clears the bar
        errors = [outcomes[i].error if i in outcomes else c.input for i, c in enumerate(cases)]
        if all(isinstance(error, InputError) for error in errors):
            raise InputError(f"{self._name} refused every row. {rows[0].place}: {errors[0]}")
        named = dict.fromkeys(name for case in cases for name in case.wanted.names)
        unscored: dict[str, None] = {}
        results = []
        for index, case in enumerate(cases):
            reading, error = self._read(case, outcomes.get(index))
            results.append(_result(case, outcomes.get(index), reading, error, named))
            if reading and isinstance(reading.answer, dict) and case.wanted.names:
                known = {*results[-1].fields, SURE}
                unscored |= {name: None for name in reading.answer if name not in known}
        evaluation = aggregate(self._name, results, _notes(cases, [*unscored]))
        return evaluation.compared(compare) if compare else evaluation

    def _case(self, row: Labelled) -> _Case:
        data, unused = self._inputs.split(row.given)
        form: AnswerForm = self._answers
        try:
            input = self._inputs.parse(data)
            form = form.for_input(input)
        except InputError as error:
            input = error
        except Exception as error:  # from a validator of the user's input type
            input = InputError(_message(error))
        with naming(row.place):
            wanted = Expectation.of(form, row.expected, row.is_from_table)
            # A refused input may have brought a schema of its own, which is then not known.
            if not isinstance(input, InputError) and (fault := wanted.fault()):
                raise InputError(
                    f"The expected answer breaks the schema ({fault}). Mend or remove it."
                )
        return _Case(row, _key(data, wanted.value), data, unused, input, wanted)

    def _read(
        self, case: _Case, outcome: Result[Any] | None
    ) -> tuple[AgentAnswer | None, str | None]:
        if outcome is None:
            return None, str(case.input)
        try:
            output = self._agent.output_adapter.dump_python(
                outcome.output, mode="json", by_alias=True
            )
            # JSON has no NaN, and so a result holds none.
            return self._answers.read(json.loads(json.dumps(output), parse_constant=str)), None
        except Exception as error:
            return None, _message(error)


def _require_answers(rows: Sequence[Labelled]) -> None:
    if not rows:
        raise InputError('There are no examples. Give at least one row with "expected".')
    if lacking := [row for row in rows if not row.has_answer]:
        others = f" and the {len(lacking) - 1:,} more like it" * (len(lacking) > 1)
        raise InputError(lacking[0].unanswered(f"Label or remove it{others}"))


def _result(
    case: _Case,
    outcome: Result[Any] | None,
    reading: AgentAnswer | None,
    error: str | None,
    named: Mapping[str, None],
) -> RowResult:
    fields = case.wanted.grade(reading, named)
    return RowResult(
        key=case.key,
        place=case.row.place,
        id=json.loads(json.dumps(case.row.given.get("id"), default=str)),
        input=_opening(case.data),
        right=all(each.right for each in fields.values()),
        sure=reading.is_sure if reading else None,
        fields=fields,
        error=error,
        latency_ms=round(1000 * outcome.steps.duration, 2) if outcome else 0,
        cost=outcome.cost if outcome else 0,
        run=outcome.id if outcome else None,
        output=outcome.output if outcome and outcome.ok else None,
    )


def _notes(cases: Sequence[_Case], unscored: list[str]) -> list[str]:
    notes = []
    if unused := dict.fromkeys(key for case in cases for key in case.unused):
        notes.append(f"Left out, since the agent takes no such input: {', '.join(unused):.200}.")
    if unscored:
        notes.append(
            f"These fields are not scored in rows that leave them out: {', '.join(unscored):.200}."
        )
    return notes


def _opening(data: Any) -> str:
    if isinstance(data, dict) and data:
        data = data.get("text", data) if len(data) > 1 else next(iter(data.values()))
    return (data if isinstance(data, str) else _as_json(data))[:INPUT_CHARACTERS]


def _key(data: Any, expected: Any) -> str:
    """Hashes a row. The digest is the same for CSV and JSON, and for any order of the keys."""
    if isinstance(expected, dict):
        expected = {name: value for name, value in expected.items() if value is not None}
    plain = json.loads(_as_json([data, expected]), parse_int=float)
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:16]


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, skipkeys=True, default=as_text)


def _message(error: Exception) -> str:
    if isinstance(error, OrchestraError | TimeoutError):
        return str(error) or "The time limit ran out."
    return repr(error)
