"""The extractor's cascade: the record denoiser, then the deep model for doubtful fields."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PrivateAttr,
    TypeAdapter,
    ValidationError,
    model_validator,
)
from pydantic_core import to_json

from orchestra_agents.cascade import Cause, escalate
from orchestra_agents.context import Context, Rung, Tier, max_input_words, off_loop
from orchestra_agents.extractor.findings import sole_mention, taught_findings, written_findings
from orchestra_agents.extractor.narrowing import narrow
from orchestra_agents.forms.anchors import Anchors
from orchestra_agents.forms.fields import FormField, FormSchema, form_of
from orchestra_agents.forms.outputs import adapter_of
from orchestra_agents.forms.values import FieldValue
from orchestra_agents.retrieval.query_agent import QueryAgent
from orchestra_agents.skills import Skill, SkillChoice, open_skill
from orchestra_agents.skills.filler import Watcher
from orchestra_agents.skills.general import can_denoise
from orchestra_agents.skills.general_forms import can_fill, fill_fields
from orchestra_agents.text.words import Span, is_english
from orchestra_engine.errors import ContextWindowError, InputError

MAX_TEXT_CHARACTERS = 5_000_000
MAX_FIELDS = 100
MIN_CONFIDENCE = 0.92
DENOISED_WORDS = 400
"""How many words of a text the general skill reads. It was trained on shorter texts."""
_WORDS_FOR_A_FIELD = 20

Findings = dict[str, FieldValue]


class ExtractorInput(BaseModel):
    """A text, and the schema to fill from it."""

    model_config = ConfigDict(extra="forbid", serialize_by_alias=True)

    text: Annotated[str, Field(max_length=MAX_TEXT_CHARACTERS)]
    schema_: Annotated[dict[str, Any] | None, Field(alias="schema")] = None
    """A JSON Schema of an object, or in Python a type. It replaces the agent's own."""
    _adapter: TypeAdapter[Any] | None = PrivateAttr(default=None)

    @model_validator(mode="wrap")
    @classmethod
    def _keep_type(cls, data: Any, handler: Any) -> Any:
        if not (isinstance(data, dict) and isinstance(data.get("schema"), type)):
            return handler(data)
        adapter = adapter_of(data["schema"], "extractor's")
        input = handler({**data, "schema": adapter.json_schema()})
        input._adapter = adapter
        return input


class ExtractorOutput(BaseModel):
    """The extracted value, where each part of it is in the text, and which fields are unsure."""

    value: Any
    """A dict for a JSON Schema. For a type, an instance; None if the type refuses `fields`."""
    fields: dict[str, Any] = Field(exclude=True, repr=False)
    """The value as a dict in either case."""
    unsure: list[str]
    """The top-level fields that should not be trusted."""
    spans: dict[str, Span]
    """The words that each value came from, by its path, such as `total` or `items.0.sku`."""
    confidence: dict[str, float]
    rungs: dict[str, Rung]
    notes: list[str] = []


class Extractor(QueryAgent[ExtractorInput, ExtractorOutput]):
    """Fills a JSON Schema, or a type that pydantic knows, from a text.

    A field below `min_confidence` goes to the deep model if there is one, and is otherwise listed
    as unsure. With `ask_capable=False`, nothing but the denoiser and a small model is asked.
    A `skill` brings its own schema and threshold, and vouches for a whole record or for none of it.
    `watch` is called with the record denoiser's canvas, before and after each pass.
    """

    name = "extractor"
    description = "Extracts the fields of a JSON Schema from a text."
    query_type = ExtractorInput

    def __init__(
        self,
        schema: FormSchema | type | None = None,
        *,
        min_confidence: float = MIN_CONFIDENCE,
        ask_capable: bool = True,
        skill: SkillChoice = None,
        watch: Watcher | None = None,
    ) -> None:
        if not 0 <= min_confidence <= 1:
            raise InputError(f"min_confidence is {min_confidence}. Give a number from 0 to 1.")
        self._skill = open_skill(skill)
        if self._skill and schema is None:
            schema = self._skill.manifest.schema_
        self._default = self.parse({"text": "", "schema": schema})
        self._default_fields = [] if schema is None else self._fields(self._default)
        self._min_confidence = min_confidence
        self._ask_capable = ask_capable
        self._watch = watch

    @property
    def schema(self) -> FormSchema | None:
        """The schema for inputs that bring none of their own."""
        return self._default.schema_

    async def run(self, ctx: Context, input: ExtractorInput | str, /) -> ExtractorOutput:
        input = self.parse(input)
        target = self._default if input.schema_ is None else input
        fields = self._default_fields if target is self._default else []
        fields = fields or await off_loop(None, lambda: self._fields(target))
        notes: list[str] = []
        if self._skill:
            findings, unsure = await self._extract_with_skill(
                ctx, self._skill, input.text, fields, notes
            )
        else:
            findings = await self._find(ctx, input.text, fields, notes)
            unsure = self._doubted(findings)
        values = {
            field.name: value
            for field in fields
            # Left out where the schema allows that and not null, so that a default applies.
            if (value := findings[field.name].value) is not None
            or field.is_nullable
            or field.is_required
        }
        typed: Any = self._skill.shorthand.value(values) if self._skill else values
        if target._adapter is not None:
            typed, refused = _build(target._adapter, values, notes)
            unsure = [name for name in findings if name in unsure or name in refused]
        ctx.annotate(fields=len(fields), unsure=len(unsure))
        return ExtractorOutput(
            value=typed,
            fields=values,
            unsure=unsure,
            spans={path: span for each in findings.values() for path, span in each.spans.items()},
            confidence={
                path: round(confidence, 3)
                for name, each in findings.items()
                for path, confidence in {**each.inner, name: each.confidence}.items()
            },
            rungs={name: each.rung for name, each in findings.items()},
            notes=list(dict.fromkeys(notes)),
        )

    def _fields(self, input: ExtractorInput) -> list[FormField]:
        if self._skill is None:
            return _fields_of(input)
        self._skill.require_schema(input.schema_ or {})
        return list(self._skill.shorthand.fields.values())

    def _doubted(self, findings: Findings) -> list[str]:
        return [name for name in findings if findings[name].confidence < self._min_confidence]

    async def _extract_with_skill(
        self, ctx: Context, skill: Skill, text: str, fields: list[FormField], notes: list[str]
    ) -> tuple[Findings, list[str]]:
        """Extracts with a taught skill. Returns the findings, and the names of unsure fields."""
        attempt = await skill.attempt(ctx, text, watch=self._watch)
        findings = taught_findings(fields, attempt)
        unsure = [*findings] if attempt.doubt else []
        notes += filter(None, [attempt.doubt])
        is_audit, rung = not unsure and skill.draws_audit(ctx), "fast"
        if (unsure or is_audit) and self._ask_capable:
            cause: Cause = "audit" if is_audit else "low confidence"
            if second := await _ask_deep(ctx, text, fields, cause, notes):
                findings, unsure, rung = second, self._doubted(second), "deep"
                if is_audit:
                    skill.note_audit(ctx, attempt.record, {n: f.value for n, f in second.items()})
        ctx.annotate(rung=rung, verified=not unsure)
        return findings, unsure

    async def _find(
        self, ctx: Context, text: str, fields: list[FormField], notes: list[str]
    ) -> Findings:
        if not text.strip():
            return {
                each.name: FieldValue(None, float(each.may_be_absent), "exact") for each in fields
            }
        is_capable = ctx.has_model() and not await ctx.is_small()
        writes = self._ask_capable if is_capable else ctx.has_model()
        findings = {} if is_capable and writes else await self._denoise(ctx, text, fields, notes)
        if (rest := [each for each in fields if each.name not in findings]) and writes:
            findings |= await _write(ctx, text, rest, "fast", notes)
        elif rest:
            findings |= await _narrowed(text, rest, DENOISED_WORDS, notes, partial(_guess, rest))
        doubted = [each for each in fields if findings[each.name].confidence < self._min_confidence]
        if doubted and self._ask_capable:
            findings |= await _ask_deep(ctx, text, doubted, "low confidence", notes)
        return {each.name: findings[each.name] for each in fields}

    async def _denoise(
        self, ctx: Context, text: str, fields: list[FormField], notes: list[str]
    ) -> Findings:
        """Fills the fields that fit in slots with the record denoiser, and omits the others."""
        fields = [*filter(can_fill, fields)]
        if not (fields and await can_denoise(ctx, notes)):
            return {}
        read = partial(fill_fields, ctx, fields=fields, watch=self._watch)
        try:
            findings = await _narrowed(text, fields, DENOISED_WORDS, notes, read)
        except ContextWindowError:
            notes.append("The fields and their options are too long for the record denoiser.")
            return {}
        if is_english(text):
            return findings
        notes.append("The record denoiser was trained on English, so it is sure of nothing here.")
        return {name: finding.doubted() for name, finding in findings.items()}


async def _ask_deep(
    ctx: Context, text: str, fields: list[FormField], cause: Cause, notes: list[str]
) -> Findings:
    """Asks the deep model for the fields. Returns an empty dict if there is none or it fails."""
    ask = partial(_write, ctx, text, fields, "deep", notes)
    return answer.value if (answer := await escalate(ctx, ask, notes, cause=cause)) else {}


async def _write(
    ctx: Context, text: str, fields: list[FormField], tier: Tier, notes: list[str]
) -> Findings:
    room = max_input_words(await ctx.capabilities(tier)) + _WORDS_FOR_A_FIELD * len(fields)
    read = partial(written_findings, ctx, fields=fields, tier=tier)
    return await _narrowed(text, fields, room, notes, read)


async def _guess(fields: list[FormField], anchors: Anchors) -> Findings:
    return await off_loop(None, lambda: {each.name: sole_mention(anchors, each) for each in fields})


async def _narrowed(
    text: str,
    fields: list[FormField],
    max_words: int,
    notes: list[str],
    read: Callable[[Anchors], Awaitable[Findings]],
) -> Findings:
    narrowed = await off_loop(len(text), lambda: narrow(text, fields, max_words))
    findings = await read(Anchors(narrowed.text))
    if not narrowed.is_whole:
        notes.append("The text is long, so only the passages that bear on the fields were read.")
    for name, finding in findings.items():
        spans = {path: narrowed.in_source(span) for path, span in finding.spans.items()}
        finding = replace(finding, spans={path: span for path, span in spans.items() if span})
        # What was not read may hold a value that seems absent, or overturn a judgement.
        # It may also hold a competing value, so only a capable model's copied value stays sure.
        is_copied = spans and all(spans.values()) and finding.rung != "encoder"
        is_partial = not narrowed.is_whole and not is_copied
        findings[name] = finding.doubted() if is_partial else finding
    return findings


def _fields_of(input: ExtractorInput) -> list[FormField]:
    if input.schema_ is None:
        raise InputError('The extractor has no schema. Give a "schema" with the text.')
    fields = list(form_of(input.schema_).members.values())
    if not 1 <= len(fields) <= MAX_FIELDS:
        raise InputError(
            f"The schema has {len(fields)} fields. Give an object with 1 to {MAX_FIELDS} "
            '"properties".'
        )
    return fields


def _build(
    adapter: TypeAdapter[Any], values: dict[str, Any], notes: list[str]
) -> tuple[Any, set[str]]:
    """Validates the values as the user's type.

    Returns the instance and an empty set, or None and the fields that the type rejects.
    """
    try:
        return adapter.validate_json(to_json(values)), set()
    except ValidationError as error:
        faults = error.errors()
    for fault in faults:
        notes.append(f"{'.'.join(map(str, fault['loc'])) or 'The value'}: {fault['msg']}.")
    return None, {str(name) for fault in faults for name in fault["loc"][:1] or values}
