"""Runs async code for callers that cannot await, even inside a notebook's own event loop."""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable
from functools import cache
from typing import TypeVar

from orchestra_engine.errors import InputError

T = TypeVar("T")

_CANCEL_SECONDS = 5.0
_lock = threading.Lock()


def wait_for(call: Callable[[], Awaitable[T]]) -> T:
    """Runs the call on the background event loop, and blocks until it ends.

    The call sees the caller's context variables, and Ctrl-C cancels it.
    """
    with _lock:
        loop, thread = _background_loop(os.getpid())
    if thread is threading.current_thread():
        raise InputError("run_sync was called inside an agent. Use `await ctx.run(...)` there.")
    has_ended = threading.Event()

    async def run() -> tuple[T] | BaseException:
        try:
            return (await call(),)
        except (SystemExit, KeyboardInterrupt) as error:  # these would stop the loop for everyone
            return error
        finally:
            has_ended.set()

    future = asyncio.run_coroutine_threadsafe(run(), loop)
    try:
        ending = future.result()
    except KeyboardInterrupt:
        future.cancel()
        has_ended.wait(_CANCEL_SECONDS)
        raise
    if isinstance(ending, BaseException):
        raise ending
    return ending[0]


@cache
def _background_loop(pid: int) -> tuple[asyncio.AbstractEventLoop, threading.Thread]:
    """Returns this process's background event loop, which keeps connections open between calls.

    It is cached by `pid`, because a forked process needs its own.
    """
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="orchestra-loop", daemon=True)
    thread.start()
    return loop, thread
