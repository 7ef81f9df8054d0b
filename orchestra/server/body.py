"""Reads a request's body within the limits."""

from __future__ import annotations

import codecs
import json
from typing import Any

import anyio
from pydantic_core import from_json
from starlette.requests import Request

from orchestra.server.errors import ApiError
from orchestra.server.options import ServerLimits


async def read_bytes(request: Request, limits: ServerLimits) -> bytes:
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > limits.body_bytes:
        raise _too_large(limits)
    body = bytearray()
    with anyio.move_on_after(limits.upload_seconds):
        async for part in request.stream():
            body += part
            if len(body) > limits.body_bytes:
                raise _too_large(limits)
        return bytes(body)
    message = f"The body did not arrive within {limits.upload_seconds:g} s. Send it again."
    raise ApiError(408, "upload_timeout", message)


async def read_json(request: Request, limits: ServerLimits) -> Any:
    body = await read_bytes(request, limits)
    try:
        value = from_json(body.removeprefix(codecs.BOM_UTF8), allow_inf_nan=False)
    except ValueError as error:
        if _is_too_deep(body, limits):
            raise _too_deep(limits) from error
        message = f"The body is not JSON ({error}). Send one JSON value, as UTF-8."
        raise ApiError(400, "invalid_json", message) from error
    if _nesting(value) > limits.nesting:
        raise _too_deep(limits)
    return value


def _is_too_deep(body: bytes, limits: ServerLimits) -> bool:
    """Whether a body that pydantic's parser refused nests deeper than the limit.

    That parser has a depth limit of its own, so the body is parsed again with `json`.
    """
    try:
        return _nesting(json.loads(body)) > limits.nesting
    except RecursionError:
        return True
    except ValueError:
        return False


def _too_large(limits: ServerLimits) -> ApiError:
    message = f"The body is over the limit of {limits.body_mib} MiB. Send less; see --max-body-mib."
    return ApiError(413, "body_too_large", message)


def _too_deep(limits: ServerLimits) -> ApiError:
    message = f"The body nests deeper than the limit of {limits.nesting} levels. Flatten it."
    return ApiError(400, "nesting_too_deep", message)


def _nesting(value: object) -> int:
    depth, level = 0, [value]
    while containers := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = [
            child
            for item in containers
            for child in (item.values() if isinstance(item, dict) else item)
        ]
    return depth
