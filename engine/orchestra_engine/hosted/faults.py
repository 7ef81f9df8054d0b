"""What went wrong in one attempt, whether to try again, and what to tell the caller."""

from __future__ import annotations

import json
import math
import random
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

from orchestra_engine.errors import (
    ContextWindowError,
    InputError,
    ModelError,
    ModelLoadError,
    OrchestraError,
    OverloadedError,
    UnsupportedError,
)
from orchestra_engine.hosted.endpoint import Endpoint

MAX_WAIT = 60.0
"""The longest wait before a retry, in seconds. A server that asks for more gets no retry."""

# The statuses of the errors that arrive inside a stream, by their type.
_STATUSES = {
    "invalid_request_error": 400,
    "billing_error": 402,
    "rate_limit_error": 429,
    "overloaded_error": 529,
}
# Matched against an error's text, as most providers have no code for a prompt that is too long.
# No other wording of an error is relied on.
_TOO_LONG = re.compile(
    r"context.length.exceeded|maximum (context|prompt) length|(prompt|input) is too long"
    r"|exceeds?.(the )?(available )?context"  # OpenAI's Responses, Anthropic, llama.cpp
    r"|input token count.{0,20} exceeds"  # Gemini
    r"|longer than the (model's )?(context|max input) length",  # Ollama, SGLang, OpenRouter
    re.IGNORECASE,
)


@dataclass(eq=False)
class AttemptError(Exception):
    """The failure of one attempt at a request.

    It is never raised outside this package. The API key is already removed from its text.
    """

    fact: str
    status: int | None = None
    """None when the connection or the stream failed."""
    code: str = ""
    parameter: str | None = None
    retry_after: float | None = None

    @classmethod
    def from_body(
        cls, endpoint: Endpoint, status: int, body: bytes, headers: Mapping[str, str]
    ) -> AttemptError:
        text = body.decode(errors="replace")
        try:
            data = json.loads(text)
        except (ValueError, RecursionError):
            data = text
        if isinstance(data, list) and data:
            data = data[0]
        error = (
            (data.get("error") or data.get("detail") or data) if isinstance(data, dict) else data
        )
        fields = error if isinstance(error, dict) else {}
        code, parameter = fields.get("code") or fields.get("type"), fields.get("param")
        if status == 200:  # an error inside a stream
            by_type = _STATUSES.get(str(fields.get("type"))) or _STATUSES.get(str(code), 500)
            status = code if isinstance(code, int) and code >= 400 else by_type
        words = endpoint.quote(str(fields.get("message") or error)).rstrip(".")
        return cls(
            f"answered {status}{f': {words}' if words else ''}",
            status,
            endpoint.quote(str(code or "")),
            parameter if isinstance(parameter, str) else None,
            _retry_after(headers),
        )

    def delay(self, retries_made: int, backoff: float) -> float | None:
        """Returns the seconds to wait before the next attempt, or None if a retry is pointless."""
        passing = self.status in (None, 408, 409, 429) or (self.status or 0) >= 500
        if (
            not passing
            or self.status == 501
            or self.code == "insufficient_quota"
            or self.is_too_long
        ):
            return None
        if self.retry_after is not None:
            # The jitter keeps a fan-out's calls from all coming back in the same instant.
            jitter = random.uniform(0, backoff / 2)
            return self.retry_after + jitter if self.retry_after <= MAX_WAIT else None
        return min(backoff * 2.0 ** min(retries_made, 16), MAX_WAIT) * random.uniform(0.75, 1)

    def error(
        self, model: str, endpoint: Endpoint, attempts: int, closure: str = ""
    ) -> OrchestraError:
        """Returns the public error for this failure, with a remedy in its message.

        `closure` is the notice of a service that has shut down. It replaces the usual remedies.
        """
        tries = f" ({attempts} attempts)" if attempts > 1 else ""
        fact = f"The server of {model!r} at {endpoint.address} {self.fact}{tries}."
        status = self.status or 0
        if self.is_too_long:
            return ContextWindowError(f"{fact} Shorten the prompt, or compact the conversation.")
        if closure and status not in (400, 413, 422, 429):
            return ModelLoadError(f"{fact} {closure}")
        if status in (401, 403):
            sent = "The key was refused." if endpoint.key else "No key is set for this host."
            return ModelLoadError(f"{fact} {sent} {endpoint.how_to_give_key()}")
        if status == 402 or self.code == "insufficient_quota":
            return ModelError(f"{fact} Check the account's balance.")
        if status == 404 or self.code == "model_not_found":
            return ModelLoadError(f"{fact} Check the model's name and the URL, often ending /v1.")
        if 300 <= status < 400:
            return ModelLoadError(f"{fact} Redirects are not followed. Give the final URL.")
        if status in (429, 503, 529):
            when = f"in {math.ceil(self.retry_after)} s" if self.retry_after else "later"
            return OverloadedError(f"{fact} Try again {when}, or lower the concurrency.")
        if self.code == "unsupported":
            return UnsupportedError(fact)
        if status in (400, 413, 422):
            return InputError(f"{fact} Change the request.")
        return ModelError(f"{fact} Check the URL and that the server is healthy.")

    @property
    def is_too_long(self) -> bool:
        return bool(_TOO_LONG.search(f"{self.code} {self.fact}"))


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """Returns the wait that the server asks for, in seconds.

    It comes from `retry-after-ms`, or from `Retry-After` as seconds or as a date.
    """
    try:
        if "retry-after-ms" in headers:
            seconds = float(headers["retry-after-ms"]) / 1000
        elif "," in (value := headers.get("retry-after", "")):
            seconds = parsedate_to_datetime(value).timestamp() - time.time()
        else:
            seconds = float(value)
    except ValueError:
        return None
    return max(seconds, 0.0) if math.isfinite(seconds) else None
