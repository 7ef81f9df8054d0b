"""Converts every failure to an HTTP status and OpenAI's error object."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from starlette.responses import JSONResponse

from orchestra.runtime.approvals import ConflictError, NotFoundError
from orchestra.runtime.saved import DatabaseError
from orchestra_engine.errors import (
    ContextWindowError,
    InputError,
    ModelError,
    OrchestraError,
    OverloadedError,
    UnsupportedError,
)

logger = logging.getLogger("orchestra.server")

MAX_MESSAGE_LENGTH = 1000
RETRY_AFTER_SECONDS = 1

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
# The first match wins, so a subclass comes before its base.
_KNOWN: list[tuple[type[Exception], int, str]] = [
    (ContextWindowError, 400, "context_length_exceeded"),
    (UnsupportedError, 400, "unsupported"),
    (NotFoundError, 404, "not_found"),
    (ConflictError, 409, "conflict"),
    (InputError, 400, "invalid_input"),
    (OverloadedError, 429, "rate_limit_reached"),
    (ModelError, 502, "model_error"),
    (TimeoutError, 504, "timeout"),
    (DatabaseError, 503, "database_error"),
    (OrchestraError, 422, "run_failed"),
]


class ErrorDetail(BaseModel):
    message: str
    type: str
    param: str | None
    code: str


class ErrorBody(BaseModel):
    error: ErrorDetail


class ApiError(Exception):
    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(status, code, message, param)  # so that it survives pickling
        self.status, self.code, self.message, self.param = status, code, message, param

    @classmethod
    def of(cls, error: Exception, *, is_logged: bool = False) -> ApiError:
        """Converts an exception to the error that a client is sent.

        An unexpected exception's text may hold secrets, so it goes only to the log.
        """
        if isinstance(error, ApiError):
            return error
        if isinstance(error, ExceptionGroup):
            return cls.of(error.exceptions[0])
        for kind, status, code in _KNOWN:
            if isinstance(error, kind):
                return cls(status, code, str(error) or "The time limit ran out. Ask for less.")
        if not is_logged:
            logger.error("A request failed.", exc_info=error)
        message = f"The request failed with {type(error).__name__}. See the server's log."
        return cls(500, "server_error", message)

    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        detail = ErrorDetail(
            message=self.message[:MAX_MESSAGE_LENGTH].encode(errors="replace").decode(),
            type=_TYPES.get(self.status, kind),
            param=self.param and self.param[:MAX_MESSAGE_LENGTH],
            code=self.code,
        )
        return ErrorBody(error=detail).model_dump()

    def response(self, headers: Mapping[str, str] | None = None) -> JSONResponse:
        retry = {"retry-after": str(RETRY_AFTER_SECONDS)} if self.status in (429, 503) else {}
        return JSONResponse(self.body(), self.status, {**retry, **(headers or {})})
