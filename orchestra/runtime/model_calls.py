"""Calls to models and encoders, each as a step with its usage and timings."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Sequence
from contextlib import AbstractContextManager, aclosing, nullcontext
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

import anyio
from pydantic import TypeAdapter

from orchestra.runtime.failures import SavedError
from orchestra.runtime.frame import Frame, current_frame
from orchestra.runtime.journal import JournalEntry, plain_fingerprint
from orchestra.runtime.limits import Reservation
from orchestra.runtime.resources import ModelSlot
from orchestra.tracing import content, conventions
from orchestra.tracing.critical_path import DENOISES
from orchestra.tracing.step import Kind
from orchestra_agents.context import LimitError
from orchestra_engine.completion import Chunk, Completion, Reading, Timings, Usage
from orchestra_engine.errors import ModelError
from orchestra_engine.protocols import Encoder
from orchestra_engine.request import ReadRequest, Request

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_CLOSE_SECONDS = 5.0
_FINISH_REASONS = "gen_ai.response.finish_reasons"


def stream(
    parent: Frame, request: Request, tier: str, *, whole: bool = False
) -> AsyncGenerator[Chunk, None]:
    if request.form and request.form.is_builtin:
        return _stream_builtin(
            parent, request, parent.run.resources.denoiser(request.form.backbone)
        )
    return _stream_model(parent, request, tier, whole)


async def _stream_builtin(
    parent: Frame, request: Request, slot: ModelSlot
) -> AsyncGenerator[Chunk, None]:
    """Runs a built-in skill as one step. Such a skill is free, so it counts against no limit."""
    question = [request.prompt, repr(request.form and request.form.slots)]
    key, mark, earlier = _place(parent, "denoise", question, is_counted=False)
    await parent.run.checkpoint()
    if earlier is not None:
        yield Chunk(completion=_adapter(Completion).validate_python(earlier.outcome()))
        return
    frame = parent.open("chat", slot.model.name, {conventions.PROVIDER: slot.model.provider})
    try:
        load_seconds = await _load(frame, slot)
        frame.step.attributes |= {"tier": "fast", DENOISES: True}
        async with aclosing(slot.model.stream(request)) as chunks:
            seen = [chunk async for chunk in chunks]
        completion = seen[-1].completion
        assert completion
        frame.step.attributes["slots"] = len(completion.slots)
        frame.step.timings = replace(completion.timings, load=load_seconds)
        frame.step.own_usage = Usage(passes=completion.usage.passes)
    except BaseException as error:
        frame.close(error)
        raise
    frame.close(None)
    await parent.run.journal.record(JournalEntry(key, "chat", mark, "done", completion))
    for chunk in seen:
        yield chunk


async def _stream_model(
    parent: Frame, request: Request, tier: str, whole: bool
) -> AsyncGenerator[Chunk, None]:
    """Streams a model's answer as one step, within the run's limits.

    The step's frame is never entered, since a generator would leak it into the code that reads it.
    """
    run = parent.run
    form = request.form
    tier = "fast" if form else parent.tier(tier)
    key, mark, earlier = _place(parent, f"chat {tier}", _question_of(request))
    await run.checkpoint()
    if earlier is not None:
        recorded: Completion = _adapter(Completion).validate_python(earlier.outcome())
        if recorded.text:
            yield Chunk(text=recorded.text)
        yield Chunk(completion=recorded)
        return
    slot = run.resources.denoiser(form.backbone) if form else run.resources.slot(tier)
    frame, claim = await _open_call(parent, "chat", slot, tier, request, ends_alone=whole)
    attributes = frame.step.attributes
    run.journal.in_flight += whole  # a stream ends only if its reader goes on
    try:
        tokens_left = run.meter.tokens_left
        if tokens_left is not None and tokens_left < request.max_tokens:
            request = replace(request, max_tokens=tokens_left)
        attributes.update(conventions.request_attributes(request))
        if parent.step.attributes.get("compacted"):
            attributes[conventions.COMPACTED] = True
        if run.recorder.captures_content:
            run.recorder.capture(frame.step, input=content.input_messages(request))
        load_seconds = await _load(frame, slot)
        if slot.capabilities and slot.capabilities.denoises:
            attributes[DENOISES] = True
        sent = object.__new__(Request)  # `replace` would check every field again
        vars(sent).update(
            vars(request), whole=whole or request.whole, traceparent=frame.traceparent
        )
        chunks = slot.model.stream(sent)
        try:
            latest = 0.0
            async for chunk in chunks:
                if conventions.FIRST_CHUNK not in attributes and (chunk.text or chunk.completion):
                    latest = attributes[conventions.FIRST_CHUNK] = run.recorder.elapsed(frame.step)
                elif chunk.text and not whole:
                    latest = run.recorder.time_chunk(frame.step, latest)
                if (completion := chunk.completion) is not None:
                    break
                yield chunk
            else:
                raise ModelError(f"The stream of {slot.model.name} ended early. Try again.")
        except BaseException:
            await close_stream(chunks)
            raise
        with anyio.CancelScope(shield=True):  # the model has finished, so this needs no timer
            await chunks.aclose()
        attributes[_FINISH_REASONS] = [completion.finish_reason]
        if form:
            attributes["slots"] = sum(reading is not None for reading in completion.slots)
        if run.recorder.captures_content:
            run.recorder.capture(frame.step, output=content.output_messages(completion))
        _account(frame, completion, load_seconds)
    except BaseException as error:
        attributes.setdefault(_FINISH_REASONS, ["error"])
        frame.close(error)
        await _record_failure(parent, key, mark, error)
        raise
    finally:
        run.journal.in_flight -= whole
        run.meter.release(claim)
    frame.close(None)  # before the last chunk, since a reader may stop there
    await run.journal.record(JournalEntry(key, "chat", mark, "done", completion))
    yield chunk


async def close_stream(chunks: AsyncGenerator[Chunk, None]) -> None:
    """Closes a model's stream, so that it frees the request even if the caller is cancelled."""
    with anyio.move_on_after(_CLOSE_SECONDS, shield=True):
        await chunks.aclose()


async def read(parent: Frame, request: ReadRequest, tier: str) -> Reading:
    run = parent.run
    tier = parent.tier(tier)
    key, mark, earlier = _place(parent, f"read {tier}", [request.text, request.questions])
    await run.checkpoint()
    if earlier is not None:
        recorded: Reading = _adapter(Reading).validate_python(earlier.outcome())
        return recorded
    slot = run.resources.slot(tier)
    frame, claim = await _open_call(parent, "read", slot, tier, request, ends_alone=True)
    try:
        with frame:
            frame.step.attributes["questions"] = len(request.questions)
            run.recorder.capture(frame.step, input=request)
            load_seconds = await _load(frame, slot)
            reading = await slot.model.read(replace(request, traceparent=frame.traceparent))
            run.recorder.capture(frame.step, output=reading.answers)
            _account(frame, reading, load_seconds)
    except Exception as error:
        await _record_failure(parent, key, mark, error)
        raise
    finally:
        run.meter.release(claim)
    await run.journal.record(JournalEntry(key, "read", mark, "done", reading))
    return reading


def _question_of(request: Request) -> object:
    """What must be the same for an earlier attempt's answer to stand.

    A model that is offered tools may act otherwise if it is asked again, so its answer stands
    though its instructions and tools have changed, or its history was compacted another way.
    """
    if request.tools:
        return [message.get("content") for message in request.messages[-1:]]
    return [request.messages, request.prompt, request.suffix, request.opening, request.format]


def _place(
    parent: Frame, name: str, question: object, *, is_counted: bool = True
) -> tuple[str, str, JournalEntry | None]:
    """The call's key and fingerprint, and the answer that an earlier attempt got."""
    journal = parent.run.journal
    call_path, mark = journal.enter(parent.call_path, name, question), plain_fingerprint(question)
    earlier = journal.replay(call_path)
    if earlier is None or earlier.fingerprint != mark:
        return call_path.key, mark, None
    if is_counted:
        parent.run.meter.count_step()
    return call_path.key, mark, earlier


async def _record_failure(parent: Frame, key: str, mark: str, error: BaseException) -> None:
    """Records a failure, since a pipeline may have branched on it and a replay must do the same."""
    if isinstance(error, Exception) and not isinstance(error, LimitError):
        await parent.run.journal.record(
            JournalEntry(key, "model", mark, failure=SavedError.of(error))
        )


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


async def _open_call(
    parent: Frame,
    kind: Kind,
    slot: ModelSlot,
    tier: str,
    request: Request | ReadRequest,
    *,
    ends_alone: bool,
) -> tuple[Frame, Reservation]:
    parent.run.meter.count_step()
    model = slot.model
    attributes: dict[str, Any] = {conventions.PROVIDER: model.provider, "tier": tier}
    if server := getattr(model, "server", None):
        attributes["server.address"], attributes["server.port"] = server
    claim = await parent.run.meter.admit(model, request, ends_alone=ends_alone)
    return parent.open(kind, model.name, attributes), claim


async def _load(frame: Frame, slot: ModelSlot) -> float:
    if slot.capabilities is not None:
        return 0.0
    try:
        await slot.load()
    finally:  # a call that times out here shows why
        frame.step.timings = Timings(load=frame.run.recorder.elapsed(frame.step))
    return frame.step.timings.load


def _account(frame: Frame, answer: Completion | Reading, load_seconds: float) -> None:
    timings = answer.timings
    if load_seconds:
        timings = replace(timings, load=timings.load + load_seconds)
    frame.step.timings = timings
    frame.step.own_usage = answer.usage
    frame.run.meter.charge(frame.step.name, answer.usage)


class TracedEncoder:
    """Records each call of an encoder as a step, and its loading as another.

    It outlives runs, so it finds the parent step through the calling task.
    """

    def __init__(self, encoder: Encoder) -> None:
        self._encoder, self._is_loaded = encoder, False

    @property
    def name(self) -> str:
        return self._encoder.name

    async def load(self) -> None:
        if not self._is_loaded:
            parent = current_frame.get()
            with parent.open("load", self.name, {}) if parent else nullcontext():
                await self._encoder.load()
            self._is_loaded = True

    async def embed(
        self, texts: Sequence[str], *, role: Literal["query", "passage"] = "passage"
    ) -> NDArray[np.float32]:
        await self.load()
        with self._step(texts=len(texts)):
            return await self._encoder.embed(texts, role=role)

    async def score(self, pairs: Sequence[tuple[str, str]]) -> list[dict[str, float]]:
        await self.load()
        with self._step(pairs=len(pairs)):
            return await self._encoder.score(pairs)

    def _step(self, **sizes: int) -> AbstractContextManager[object]:
        if (parent := current_frame.get()) is None:
            return nullcontext()
        return parent.open("embed", self.name, {conventions.PROVIDER: "orchestra", **sizes})


def load_encoder(name: str) -> Encoder:
    from orchestra_engine import encoders

    return TracedEncoder(encoders.load_encoder(name))
