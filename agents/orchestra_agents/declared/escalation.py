"""The fast model answers first, and a doubtful answer goes to the deep model."""

from __future__ import annotations

import inspect
import json
import os
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeAlias, TypeVar

import anyio
from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from orchestra_agents.agent import Agent
from orchestra_agents.cascade import MODEL_FAILURES, Cause, escalate
from orchestra_agents.context import Context, Tier
from orchestra_agents.declared.verification import check_record
from orchestra_agents.forms.outputs import OutputError, as_text
from orchestra_agents.skills import SkillChoice, open_skill
from orchestra_agents.skills.recording import ExampleFile
from orchestra_agents.validator import Validation, Validator, ValidatorInput
from orchestra_engine.errors import InputError

In = TypeVar("In")
Out = TypeVar("Out")

Judgement: TypeAlias = bool | float | Validation
"""Whether an answer is right, the probability that it is, or the validator's findings."""

AnswerCheck: TypeAlias = Callable[[Context, In, Out], Judgement | Awaitable[Judgement]]


class Answer(BaseModel, Generic[Out]):
    """A value, and how far it can be trusted."""

    value: Out
    verified: bool
    """It passed its check, or its skill vouches for it."""
    rung: Tier
    """The model that it came from."""
    escalation: Cause | None = None
    """Why the fast model's answer was not enough, whether or not a deep model was there."""
    reasons: list[str] = []
    """Why it is unverified."""


@dataclass(frozen=True)
class Doubt:
    cause: Cause
    reasons: list[str] = field(default_factory=list)
    confidence: float | None = None


async def judge(
    ctx: Context, check: AnswerCheck[In, Out], input: In, value: Out, min_confidence: float
) -> Doubt | None:
    with ctx.step("check"):
        judgement = check(ctx, input, value)
        if inspect.isawaitable(judgement):
            judgement = await judgement
    if isinstance(judgement, bool):
        return None if judgement else Doubt("failed validation", ["The answer failed its check."])
    if isinstance(judgement, Validation):
        reasons = [reason.message for reason in judgement.reasons if reason.verdict != "pass"]
        if judgement.verdict != "pass":
            return Doubt(
                "failed validation" if judgement.verdict == "fail" else "low confidence",
                reasons or judgement.unchecked or [f"The verdict is {judgement.verdict}."],
                judgement.score,
            )
        judgement = judgement.score
    if not (isinstance(judgement, int | float) and 0 <= judgement <= 1):
        raise InputError(
            f"A check returned {judgement!r:.60}. "
            "Return True or False, a probability, or a Validation."
        )
    if judgement >= min_confidence:
        return None
    reason = f"The confidence is {judgement:.2f}, below {min_confidence:g}."
    return Doubt("low confidence", [reason], judgement)


async def grounded(
    ctx: Context, input: object, output: object, *, author: Tier = "fast"
) -> Validation:
    """Checks that the input supports what the output says.

    Text is checked as a claim. In any other value, each field must be shown to have the right
    value, and that takes more evidence where the `author` is a small model.
    """
    source = "\n".join(_leaves(input))
    if isinstance(output, str):
        return await ctx.run(Validator(), ValidatorInput(claim=output, source=source))
    return await check_record(ctx, source, output, author)


class Escalate(Agent[In, Answer[Out]]):
    """Runs `agent`, and once more on the deep model if `check` doubts its answer.

    `deep` is another agent for the second attempt. `fast_timeout` bounds the first, in seconds.
    A `skill` makes the first attempt in the agent's place, and stands unless `check` fails it.
    The deep model's accepted answers are added to the file `record`, as examples to teach with.
    With neither a check nor a skill, every input goes to the deep model.
    """

    def __init__(
        self,
        agent: Agent[In, Out],
        *,
        check: AnswerCheck[In, Out] | None = None,
        min_confidence: float = 0.5,
        deep: Agent[In, Out] | None = None,
        fast_timeout: float | None = None,
        skill: SkillChoice = None,
        record: str | os.PathLike[str] | None = None,
    ) -> None:
        if not isinstance(agent, Agent):
            raise InputError(f"{agent!r:.60} is not an agent. Decorate the function with @agent.")
        if not 0 <= min_confidence <= 1:
            raise InputError(f"min_confidence is {min_confidence}. Give a number from 0 to 1.")
        if check is None and skill is None and record is None:
            raise InputError("Escalate has nothing to go by. Give a check, a skill or a record.")
        self.name = f"checked_{agent.name}"
        self.description = agent.description
        self.input_adapter = agent.input_adapter
        self.output_adapter = TypeAdapter(Answer)
        self._agent = agent
        self._deep = deep or agent
        self._check = check
        self._min_confidence = min_confidence
        self._fast_timeout = fast_timeout
        self._skill = open_skill(skill)
        self._recorder = None if record is None else ExampleFile(record)
        if self._skill:
            self._skill.require_schema(agent.output_adapter.json_schema())

    @property
    def agent(self) -> Agent[In, Out]:
        """The agent whose answers are checked."""
        return self._agent

    async def run(self, ctx: Context, input: In, /) -> Answer[Out]:
        answer = await self._answer(ctx, input)
        ctx.annotate(rung=answer.rung, verified=answer.verified)
        if self._recorder and answer.rung == "deep" and (answer.verified or not self._check):
            await self._recorder.add(input, answer.value)
        if isinstance(answer.value, str):
            await ctx.emit(answer.value)  # only now: a rejected draft is never shown
        return answer

    async def _answer(self, ctx: Context, input: In) -> Answer[Out]:
        draft: Answer[Out] | None = None
        doubt = Doubt("low confidence")
        if self._skill or self._check or not ctx.has_model("deep"):
            try:
                value, found = await self._first_attempt(ctx, input)
            except MODEL_FAILURES as error:
                if not ctx.has_model("deep"):
                    raise
                doubt = Doubt(_cause_of(error))
            else:
                draft = _answer_of(value, "fast", found, found)
                if found is None and not (self._skill and self._skill.draws_audit(ctx)):
                    return draft
                doubt = found or Doubt("audit")
        ctx.annotate(escalation=doubt.cause)
        if doubt.confidence is not None:
            ctx.annotate(confidence=round(doubt.confidence, 3))
        if draft is not None and not ctx.has_model("deep"):
            draft.reasons.append("There is no deep model to ask.")
            return draft
        ask, failures = partial(ctx.run, self._deep, input, deep=True), list[str]()
        second = await escalate(ctx, ask, failures, cause=doubt.cause, required=draft is None)
        if second is None:
            assert draft is not None
            draft.reasons += [] if draft.verified else failures
            return draft
        value = second.value
        if self._skill and draft and draft.verified:
            self._skill.note_audit(ctx, *map(to_jsonable_python, (draft.value, value)))
        return _answer_of(value, "deep", await self._judge(ctx, input, value, "deep"), doubt)

    async def _first_attempt(self, ctx: Context, input: In) -> tuple[Out, Doubt | None]:
        if self._skill is None:
            value = await ctx.run(self._agent, input, timeout=self._fast_timeout)
            return value, await self._judge(ctx, input, value, "fast")
        with anyio.fail_after(self._fast_timeout):
            attempt = await self._skill.attempt(ctx, as_text(input))
        try:
            written = json.dumps(self._skill.shorthand.value(attempt.record))
            value = self._agent.output_adapter.validate_json(written)
        except ValidationError as error:
            fault = attempt.doubt or error.errors()[0]["msg"]
            raise OutputError(
                f"The skill gave {self._agent.name} no valid output. {fault}"
            ) from error
        if attempt.doubt:
            return value, Doubt("low confidence", [attempt.doubt], attempt.confidence)
        found = await self._judge(ctx, input, value, "fast")
        return value, found if found and found.cause == "failed validation" else None

    async def _judge(self, ctx: Context, input: In, value: Out, author: Tier) -> Doubt | None:
        if self._check is None:
            return Doubt("low confidence", ["Nothing checked the answer."])
        check = partial(grounded, author=author) if self._check is grounded else self._check
        return await judge(ctx, check, input, value, self._min_confidence)


def _answer_of(value: Out, rung: Tier, doubt: Doubt | None, first: Doubt | None) -> Answer[Out]:
    return Answer(
        value=value,
        verified=doubt is None,
        rung=rung,
        escalation=first.cause if first else None,
        reasons=doubt.reasons if doubt else [],
    )


def _cause_of(error: Exception) -> Cause:
    if isinstance(error, TimeoutError):
        return "timeout"
    return "invalid output" if isinstance(error, OutputError) else "model error"


def _leaves(value: Any) -> Iterator[str]:
    """Yields the strings and numbers in a value, without JSON's escapes and keys."""
    data = to_jsonable_python(value, fallback=str)
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _leaves(item)
    elif data is not None and not isinstance(data, bool):
        yield as_text(data)
