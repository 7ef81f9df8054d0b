"""The validator agent."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from orchestra_agents.agent import Agent
from orchestra_agents.context import Context, off_loop
from orchestra_agents.text.entailment import DEFAULT_ENCODER
from orchestra_agents.text.words import words
from orchestra_agents.validator.checks import Check, run_check
from orchestra_agents.validator.claims import ClaimCascade, ground
from orchestra_agents.validator.schemas import Schema
from orchestra_agents.validator.types import (
    MAX_CLAIM_CHARACTERS,
    Reason,
    Validation,
    ValidatorInput,
)
from orchestra_engine.errors import InputError


class Validator(Agent[ValidatorInput, Validation]):
    """Checks a claim against a source or a transcript, or a value against a schema.

    `schema` is a JSON Schema or a pydantic type, for values that come without one. `checks` are
    the user's own functions of the value or claim. With `entailment=False`, a claim passes once
    its paths, names, numbers and quotes are in the source. `reads` says whether models are asked
    about doubtful sentences: by default the deep one is, and the fast one only where it is not
    small and the encoder cannot be used.
    """

    name = "validator"
    description = (
        "Checks whether a claim is supported by a source text or a coding agent's transcript, "
        "or whether a JSON value is valid under a schema."
    )

    def __init__(
        self,
        *,
        schema: Any = None,
        checks: Iterable[Check] = (),
        entailment: bool = True,
        encoder: str = DEFAULT_ENCODER,
        reads: bool | None = None,
    ) -> None:
        self._schema = None if schema is None else Schema(schema)
        self._checks = list(checks)
        if not all(map(callable, self._checks)):
            raise InputError("One of the checks cannot be called. Give a list of functions.")
        self._cascade = ClaimCascade(encoder, reads) if entailment else None

    async def run(self, ctx: Context, input: ValidatorInput, /) -> Validation:
        task = self.parse(input)
        if task.claim is not None:
            validation = await self._claim(ctx, task.claim, task)
        elif task.transcript is not None:
            claim = await off_loop(None, lambda: _last_message(task.transcript))
            validation = await self._claim(ctx, claim, task)
        else:
            validation = await self._value(ctx, task)
        ctx.annotate(rung=validation.rung, verdict=validation.verdict)
        return validation

    async def _value(self, ctx: Context, task: ValidatorInput) -> Validation:
        if task.json_schema is None and self._schema is None and not self._checks:
            raise InputError("There is nothing to check the value against. Give a schema.")

        def check() -> tuple[Any, list[Reason]]:
            schema = self._schema if task.json_schema is None else Schema(task.json_schema)
            return schema.check(task.value) if schema else (task.value, [])

        value, reasons = await off_loop(None, check)
        return Validation.of(reasons or await self._run_checks(ctx, value))

    async def _claim(self, ctx: Context, claim: str, task: ValidatorInput) -> Validation:
        if task.source is None and task.transcript is None and not self._checks:
            raise InputError(
                "There is nothing to check the claim against. Give a source or a transcript."
            )
        own = Validation.of(await self._run_checks(ctx, claim))
        if own.verdict == "fail":
            return own
        if task.transcript is not None:
            from orchestra_agents.validator.work import check_work  # slow to import

            found = await check_work(ctx, claim, task.transcript)
        elif task.source is not None:
            found = await self._against_source(ctx, claim, task.source)
        else:
            return own
        if own.verdict == "unknown" and found.verdict == "pass":
            found.verdict, found.score = own.verdict, own.score
        found.reasons += own.reasons
        return found

    async def _against_source(self, ctx: Context, claim: str, source: str) -> Validation:
        if not words(claim):
            message = "The claim is empty, so there is nothing to check."
            return Validation.of([Reason(check="input", verdict="unknown", message=message)])
        if not source.strip():
            message = "The source is empty, so it supports nothing."
            return Validation.of([Reason(check="input", verdict="fail", message=message)])
        if self._cascade is None:
            return await ground(claim, source)
        return await self._cascade.judge(ctx, claim, source)

    async def _run_checks(self, ctx: Context, subject: Any) -> list[Reason]:
        return [reason for check in self._checks for reason in await run_check(ctx, check, subject)]


def _last_message(transcript: Any) -> str:
    from orchestra_agents.coding.transcripts import load_transcript

    steps = load_transcript(transcript).steps
    return steps[-1].said[:MAX_CLAIM_CHARACTERS] if steps else ""
