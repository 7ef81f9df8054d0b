"""A model behind an OpenAI-compatible endpoint or Anthropic's Messages API."""

from __future__ import annotations

import math
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import asdict, dataclass, field, replace
from typing import Any
from urllib.parse import quote

from anyio import Lock, create_task_group, move_on_after, sleep, to_thread
from anyio.lowlevel import RunVar
from pydantic import ValidationError

from orchestra_engine.completion import Chunk, Reading, Timings, Usage
from orchestra_engine.errors import ContextWindowError, InputError, ModelError, OrchestraError
from orchestra_engine.hosted import ollama, reads
from orchestra_engine.hosted.body import build_body, check_supported, path_of
from orchestra_engine.hosted.claude.body import blank_stops, messages_body
from orchestra_engine.hosted.claude.events import MessageDecoder
from orchestra_engine.hosted.claude.features import ClaudeFeatures, read_features
from orchestra_engine.hosted.endpoint import PROVIDERS, Endpoint, recognise
from orchestra_engine.hosted.faults import AttemptError
from orchestra_engine.hosted.profiles import (
    MERCURY_MODELS,
    MERCURY_NOTICE,
    OWNERS,
    PROFILES,
    SELF_HOSTED_OWNERS,
    Profile,
    ProfileName,
)
from orchestra_engine.hosted.refusals import after_refusal
from orchestra_engine.hosted.reply import ReplyBuilder
from orchestra_engine.hosted.responses import chat_event, responses_body
from orchestra_engine.hosted.transport import CONNECT_TIMEOUT, Decoder, Transport
from orchestra_engine.hosted.wire import Candidate
from orchestra_engine.prices import ListedModel, Prices, find_listed_model
from orchestra_engine.protocols import Capabilities, collect
from orchestra_engine.request import JsonSchema, Question, ReadRequest, Request


@dataclass
class _CallState:
    """One logical call, across its attempts."""

    began: float = field(default_factory=time.perf_counter)
    attempt_began: float = 0.0
    first_event: float | None = None
    retried: bool = False
    failures: int = 0
    shown: str = ""
    usage: Usage = field(default_factory=Usage)
    candidates: list[Candidate] = field(default_factory=list)

    def begin_attempt(self) -> None:
        self.retried = bool(self.attempt_began)
        self.attempt_began, self.first_event = time.perf_counter(), None

    def timings(self, remote: Timings | None = None) -> Timings:
        """Returns the server's timings if it sent any, or else those measured by this client.

        The client counts the wait for the first event as prefill, and the rest as denoise.
        """
        retry = self.attempt_began - self.began if self.retried else 0.0
        if remote is not None:
            return replace(remote, retry=retry)
        now = time.perf_counter()
        first = self.first_event or now
        return Timings(retry=retry, prefill=first - self.attempt_began, denoise=now - first)


@dataclass(frozen=True)
class _WireRequest:
    path: str
    body: dict[str, Any]
    chat_body: dict[str, Any]
    """The body before its translation for the Responses API."""
    decode: Decoder | None = None


class HostedModel:
    """Claude, or any server that speaks OpenAI's Chat Completions, another Orchestra among them.

    `timeout` is the longest silence that an attempt allows, in seconds. `reasoning_tokens` is the
    room that a reasoning model gets on top of a request's `max_tokens`. `extra_body` is merged
    into every request. Without `api_key`, the environment's key for this host is used, if any.
    `small` says that the model suits only simple tasks, so agents check what it writes.
    """

    def __init__(
        self,
        name: str,
        url: str,
        *,
        api_key: str | None = None,
        profile: ProfileName | None = None,
        prices: Prices | None = None,
        context_window: int | None = None,
        timeout: float = 300.0,
        retries: int = 3,
        backoff: float = 0.5,
        reasoning_tokens: int = 8192,
        connections: int = 64,
        extra_body: Mapping[str, Any] | None = None,
        small: bool = False,
    ) -> None:
        if not name.strip():
            raise InputError("The hosted model has no name. Give the name that its server uses.")
        if profile is not None and profile not in PROFILES:
            raise InputError(f"profile is {profile!r}. Choose from {', '.join(PROFILES)}.")
        for option, value, least in (
            ("timeout", timeout, 0.001),
            ("retries", retries, 0),
            ("backoff", backoff, 0),
            ("reasoning_tokens", reasoning_tokens, 0),
            ("connections", connections, 1),
            ("context_window", 1 if context_window is None else context_window, 1),
        ):
            if not (math.isfinite(value) and value >= least):
                raise InputError(f"{option} is {value}. Give {least} or more.")
        self.name = name
        self._profile_name = profile or recognise(name, url)
        self._profile = PROFILES[self._profile_name or "generic"]
        self._endpoint = Endpoint.of(url, api_key, self._profile.messages_api)
        self._transport = Transport(self._endpoint, timeout, connections)
        self._claude = ClaudeFeatures()
        self._is_mercury = self._profile_name == "mercury"
        known_models = MERCURY_MODELS if self._is_mercury else {}
        known_window, known_prices = known_models.get(name, (None, None))
        self._known_prices: Prices | None = known_prices
        self._given_prices = prices
        self._is_self_hosted = False
        self._context_window = context_window or known_window
        self._small = small
        self._retries = retries
        self._backoff = backoff
        self._reasoning_tokens = reasoning_tokens
        self._extra_body = dict(extra_body or {})
        self._capabilities: Capabilities | None = None
        self._listing_failed = -math.inf
        self._load_locks: RunVar[Lock | None] = RunVar("load", None)

    def __repr__(self) -> str:
        return f"HostedModel({self.name!r}, {str(self._endpoint.base)!r})"

    @property
    def provider(self) -> str:
        if self._endpoint.base.host in PROVIDERS:
            return PROVIDERS[self._endpoint.base.host][0]
        if self._profile.messages_api:
            return "anthropic"
        return "orchestra" if self._profile.engine else "openai_compatible"

    @property
    def prices(self) -> Prices | ListedModel | None:
        """The prices that were given, or else the listed ones. None if they are unknown."""
        if self._given_prices is not None:
            return self._given_prices
        if self._is_self_hosted:
            return Prices(input=0)
        return self._known_prices or find_listed_model(self.name, str(self._endpoint.base))

    @property
    def server(self) -> tuple[str, int]:
        """The `server.address` and `server.port` of its spans."""
        return self._endpoint.origin[1:]

    async def load(self) -> Capabilities:
        """Returns the model's capabilities, asking the server only once.

        A server that does not identify itself is treated as generic.
        """
        if self._capabilities is None:
            asked = time.perf_counter()
            lock = self._load_locks.get() or Lock()
            self._load_locks.set(lock)
            async with lock:
                # Calls that waited behind a failed look-up do not each repeat it.
                if self._capabilities is None and self._listing_failed < asked:
                    await self._identify()
                    await to_thread.run_sync(lambda: self.prices)  # the first look-up is slow
        return self._capabilities or self._assumed_capabilities()

    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        await self.load()
        if self._profile.messages_api and (request.requires_tool or blank_stops(request)):
            request = replace(request, whole=True)  # its text may yet be cut, or asked for again
        async with aclosing(self._generate(request, _CallState())) as chunks:
            async for chunk in chunks:
                yield chunk

    async def read(self, request: ReadRequest) -> Reading:
        await self.load()
        if self._profile.engine:
            return await self._read_remotely(request)
        began = time.perf_counter()
        answers: dict[int, dict[str, float]] = {}
        calls: list[_CallState] = []

        async def answer(index: int, question: Question) -> None:
            answers[index] = await self._ask(request, question, calls)

        try:
            async with create_task_group() as group:
                for index, question in enumerate(request.questions):
                    group.start_soon(answer, index, question)
        except* OrchestraError as errors:
            raise errors.exceptions[0] from None
        return Reading(
            answers=[answers[index] for index in sorted(answers)],
            usage=sum((call.usage for call in calls), Usage()),
            timings=Timings(prefill=time.perf_counter() - began),
        )

    async def aclose(self) -> None:
        await self._transport.aclose()

    async def _identify(self) -> None:
        if self._profile.messages_api:
            return await self._identify_claude()
        is_known = self._profile_name in ("openai", "mercury")
        listings = [] if is_known else await self._transport.models()
        if listings is None:
            self._listing_failed = time.perf_counter()
            return
        if self._profile_name is None and any(map(ollama.is_ollama, listings)):
            self._profile = PROFILES["ollama"]
        # Ollama passes the models whose names end in "cloud" on to its paid service.
        self._is_self_hosted = self._profile.truncates and not self.name.endswith("cloud")
        if self._profile.truncates and not self._context_window:
            self._context_window = await ollama.loaded_window(self._transport, self.name)
        named = [listing for listing in listings if listing.id == self.name]
        # A server with one model answers to any name, and Orchestra's to "default".
        stand_ins = listings[:1] if len(listings) == 1 or self.name == "default" else []
        for listing in (named or stand_ins)[:1]:
            self._context_window = self._context_window or listing.context_length
            self._is_self_hosted |= listing.owned_by in SELF_HOSTED_OWNERS
            if self._profile_name is None and listing.owned_by in OWNERS:
                self._profile = PROFILES[OWNERS[listing.owned_by]]
            if self._profile.engine and isinstance(listing.capabilities, Capabilities):
                self._is_self_hosted = listing.capabilities.grammars  # only a local model has them
                self._capabilities = replace(
                    listing.capabilities,
                    context_window=self._context_window,
                    small=self._small or listing.capabilities.small,
                )
                return
        self._capabilities = self._assumed_capabilities()

    async def _identify_claude(self) -> None:
        with move_on_after(CONNECT_TIMEOUT):
            try:
                info = await self._transport.json(f"models/{quote(self.name, safe='')}")
                self._claude = read_features(info)
            except ValidationError:
                pass  # a gateway's own description of the model
            except AttemptError as fault:
                if fault.status == 429 or (fault.status or 500) >= 500:
                    self._listing_failed = time.perf_counter()
                    return
            self._context_window = self._context_window or self._claude.context_window
            self._capabilities = self._assumed_capabilities()
            return
        self._listing_failed = time.perf_counter()

    def _assumed_capabilities(self) -> Capabilities:
        return Capabilities(
            context_window=self._context_window,
            reads=True,
            canvas=self._profile.diffusing,
            small=self._small,
        )

    async def _generate(
        self, request: Request, call: _CallState, fields: Mapping[str, Any] | None = None
    ) -> AsyncGenerator[Chunk, None]:
        profile = first_profile = self._profile
        check_supported(self.name, request, profile)
        while True:
            wire = self._encode(request, profile, fields)
            reply = ReplyBuilder(wire.chat_body)
            try:
                if profile.truncates and self._context_window:
                    await ollama.check_fit(self._transport, wire.chat_body, self._context_window)
                async with aclosing(self._attempt(request, wire, reply, call)) as chunks:
                    async for chunk in chunks:
                        yield chunk
            except AttemptError as fault:
                adapted = None
                if fault.status != 500 or call.failures >= self._retries:  # retry a 500 first
                    adapted = after_refusal(request, profile, wire.path, wire.chat_body, fault)
                if adapted and adapted != profile:
                    profile = adapted
                elif profile.poor_streams and not (request.whole or fault.status or call.shown):
                    request = replace(request, whole=True)  # its streams carry no errors
                else:
                    await self._wait_or_raise(fault, call)
                continue
            if profile is not first_profile:
                self._profile = profile
            call.usage += self._priced(reply.usage(), reply.hour_write_tokens)
            call.candidates = reply.candidates
            if reply.only_reasoned and self._reasoning_tokens and not profile.reasons:
                profile = self._profile = replace(profile, reasons=True)
                if not profile.instant:  # Mercury had room to reason from the start
                    continue
            only_answered = reply.finish_reason == "stop" and not reply.has_calls
            if profile.messages_api and request.requires_tool and only_answered:
                await self._wait_or_raise(AttemptError("did not call the required tool"), call)
                continue
            if profile.messages_api:
                reply.cut_at(blank_stops(request))
            if isinstance(request.format, JsonSchema) and not call.shown:
                reply.unfence()
            timings = call.timings(reply.server_timings if profile.engine else None)
            yield Chunk(
                text=reply.text[len(call.shown) :],
                canvas=() if wire.body.get("diffusing") else None,
                completion=reply.completion(call.usage, timings),
            )
            return

    def _encode(
        self, request: Request, profile: Profile, fields: Mapping[str, Any] | None
    ) -> _WireRequest:
        extra = self._extra_body
        if profile.messages_api:
            body, digest = messages_body(
                self.name, request, profile, self._claude, self._reasoning_tokens, extra
            )
            return _WireRequest("messages", body, body, MessageDecoder(digest))
        body = build_body(self.name, request, profile, self._reasoning_tokens)
        if fields and profile.without.isdisjoint(fields):
            body |= fields
        if (path := path_of(request, profile)) == "responses":
            return _WireRequest(path, responses_body(body) | extra, body | extra, chat_event)
        return _WireRequest(path, body | extra, body | extra)

    async def _attempt(
        self, request: Request, wire: _WireRequest, reply: ReplyBuilder, call: _CallState
    ) -> AsyncGenerator[Chunk, None]:
        """Sends the request once, and yields the new text and canvases of its reply.

        Text that an earlier attempt yielded is not yielded again, and this reply must repeat it.
        """
        call.begin_attempt()
        ended = False
        exchange = self._transport.events(wire.path, wire.body, request.traceparent, wire.decode)
        async with aclosing(exchange) as events:
            async for event in events:
                if event is None:
                    ended = True
                    continue
                call.first_event = call.first_event or time.perf_counter()
                canvas, text = reply.canvas, ""
                reply.add(event)
                if not request.whole and len(reply.text) > len(call.shown):
                    if call.retried:
                        self._check_resumed(reply, call)
                    text, call.shown = reply.text[len(call.shown) :], reply.text
                redrawn = request.show_canvas and reply.canvas is not canvas
                if text or redrawn:
                    yield Chunk(text=text, canvas=reply.canvas if redrawn else None)
        if not reply.settle() or not (reply.finish_reason or (ended and not reply.is_empty)):
            raise AttemptError("ended its reply before the answer was complete")
        if reply.finish_reason == "error":
            raise AttemptError("failed in the middle of its reply")
        self._check_resumed(reply, call)

    def _check_resumed(self, reply: ReplyBuilder, call: _CallState) -> None:
        if not reply.text.startswith(call.shown):
            raise ModelError(
                f"The stream of {self.name!r} was cut after {len(call.shown)} characters, and the "
                "retry began differently. Send the request again."
            ) from None

    async def _wait_or_raise(self, fault: AttemptError, call: _CallState) -> None:
        delay = fault.delay(call.failures, self._backoff)
        call.failures += 1
        if delay is None or call.failures > self._retries:
            closure = MERCURY_NOTICE if self._is_mercury else ""
            raise fault.error(self.name, self._endpoint, call.failures, closure) from None
        await sleep(delay)

    def _priced(self, usage: Usage, hour_write_tokens: int = 0) -> Usage:
        """Returns the usage with its cost filled in.

        Prices given by the user come first, then the cost that the server reported, then listed
        prices.
        """
        if not (self._given_prices or usage.unpriced_calls) or (prices := self.prices) is None:
            return usage
        if isinstance(prices, ListedModel):
            cost = prices.cost(usage, hour_write_tokens=hour_write_tokens)
        else:
            cost = prices.cost(usage)
        return replace(usage, cost=cost, unpriced_calls=0)

    async def _ask(
        self, read: ReadRequest, question: Question, calls: list[_CallState]
    ) -> dict[str, float]:
        if "logprobs" not in self._profile.without and not self._profile.reasons:
            calls.append(call := _CallState())
            request = reads.first_token_request(read, question)
            try:
                await collect(self._generate(request, call, reads.LOGPROBS))
            except ContextWindowError:
                raise
            except InputError:
                pass  # the server refused logprobs or a one-token limit; the wording varies
            if answer := reads.probabilities(question, call.candidates):
                return answer
            if not call.candidates:
                self._profile = replace(self._profile, without=self._profile.without | {"logprobs"})
        calls.append(call := _CallState())
        completion = await collect(self._generate(reads.choice_request(read, question), call))
        if answer := reads.chosen(question, completion.text):
            return answer
        raise ModelError(
            f"The model {self.name!r} answered a question with none of its options. "
            "Choose a model whose server gives logprobs or follows a JSON Schema."
        )

    async def _read_remotely(self, request: ReadRequest) -> Reading:
        body = {
            "model": self.name,
            "text": request.text,
            "questions": [asdict(question) for question in request.questions],
            "priority": request.priority,
        }
        call = _CallState()
        while True:
            call.begin_attempt()
            try:
                events = [
                    e async for e in self._transport.events("read", body, request.traceparent)
                ]
                event = events[0] if events else None
                if event is None or event.answers is None:
                    raise AttemptError("sent no answers")
            except AttemptError as fault:
                await self._wait_or_raise(fault, call)
                continue
            usage = self._priced(event.usage.usage() if event.usage else Usage(unpriced_calls=1))
            return Reading(answers=event.answers, usage=usage, timings=call.timings(event.timings))
