"""One request through `orchestra takeover`: answered here, or relayed and recorded."""

from __future__ import annotations

import json
import logging
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial

import httpx

from orchestra.http.bodies import decoded, write_body
from orchestra.http.relay import IncomingRequest, LocalReply, RelayedRequest
from orchestra.http.usage import read_usage
from orchestra.runtime import Orchestra
from orchestra.takeover.apis import APIS, Api
from orchestra.takeover.apis.base import ID_MARK, Json
from orchestra.takeover.callers import Callers
from orchestra.takeover.calls import ChoreCall, Decision, ProviderReply
from orchestra.takeover.loop import Takeover
from orchestra_agents.coding.session.prices import listed_prices

SOURCE = b"x-orchestra-source"
MAX_BODY_BYTES = 2**20
"""A longer request or reply cannot belong to a chore, and is relayed unread."""
_VERSIONS = ("anthropic-version", "anthropic-beta", "openai-beta")

logger = logging.getLogger("orchestra")


class TakeoverRequest(RelayedRequest):
    def __init__(
        self, takeover: Takeover, orchestra: Orchestra, callers: Callers, request: IncomingRequest
    ) -> None:
        super().__init__(request)
        self._takeover, self._orchestra, self._callers = takeover, orchestra, callers
        self.added_headers = [(SOURCE, b"upstream")]
        self._caller = callers.identify(request.headers, request.query)
        self._api = next((api for end, api in APIS.items() if request.path.endswith(end)), None)
        self._call: ChoreCall | None = None
        self._decision, self._sent, self._encoding = Decision(), 0.0, ""

    async def prepare(self) -> bytes | LocalReply | None:
        if self._api is None or self.request.method != "POST":
            return None
        try:
            return await self._prepare(self._api)
        except Exception:  # a body of another shape, or a fault of our own
            logger.debug("A request is relayed as it came.", exc_info=True)
            return None
        finally:
            self._sent = time.perf_counter()

    def answered(self, response: httpx.Response) -> None:
        self._encoding = response.headers.get("content-encoding", "")
        if response.status_code in (401, 402, 403):
            self._callers.refused(self._caller)
        if self._call and response.status_code == 200:
            self._callers.accepted(self._caller, self._call.prompt.digest)
            self.keeps_reply = True

    def finish(self) -> None:
        if self._api and self._call and self.keeps_reply and len(self.reply) <= MAX_BODY_BYTES:
            arguments = self._api, self._call, bytes(self.reply), self._encoding
            read = partial(_read_reply, *arguments, time.perf_counter() - self._sent)
            self._takeover.note(self._call, self._decision, read)

    async def _prepare(self, api: Api) -> bytes | LocalReply | None:
        request, is_responses = self.request, api is APIS["/responses"]
        may_continue = is_responses and f"_{ID_MARK}".encode() in request.body
        if len(request.body) > MAX_BODY_BYTES and not may_continue:
            return None
        body = json.loads(request.body)
        if may_continue and (continued := self._callers.continued(self._caller, body)):
            return write_body(continued)
        call = api.call_of(body, [request.path, *map(request.headers.get, _VERSIONS)])
        if not call.is_within_limits:
            return None
        self._call = call
        decision = await self._takeover.decide(call, partial(self._orchestra.context, "takeover"))
        self._decision = decision
        if not (decision.is_local and self._callers.is_trusted(self._caller, call.prompt.digest)):
            return None
        whole = api.whole_of(body, call.prompt, decision.value)
        answer = _answer(api, body, whole)
        if is_responses:
            self._callers.remember_reply(self._caller, body, whole)
        self._takeover.note(call, decision)
        self.added_headers = [(SOURCE, b"local")]
        return answer


def _answer(api: Api, body: Json, whole: Json) -> LocalReply:
    if body.get("stream"):
        return LocalReply(api.stream_of(body, whole).encode(), "text/event-stream")
    return LocalReply(json.dumps(whole).encode())


def _read_reply(
    api: Api, call: ChoreCall, data: bytes, encoding: str, seconds: float
) -> ProviderReply | None:
    """Parses and prices the provider's reply. None if it was cut off, or has an unknown shape."""
    with suppress(Exception):
        content = b"".join(decoded(data, encoding))
        reply, dollars = api.reply_of(call.prompt, content), None
        prices, usage = listed_prices(call.prompt.model[:200]), read_usage(content, "")
        if usage and prices.is_known:
            fresh = usage.input - usage.cached - usage.written
            dollars = fresh * prices.input + usage.output * prices.output
            dollars = (
                dollars + usage.cached * prices.cache_read + usage.written * prices.cache_write
            ) / 1e6
        return replace(reply, seconds=seconds, dollars=dollars)
    return None
