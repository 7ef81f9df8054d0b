"""Passes the signals that this process gets on to a child that it runs."""

from __future__ import annotations

import os
import signal
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_FROM_KEYBOARD = ("SIGINT", "SIGQUIT", "SIGTSTP")
_PASSED_ON = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


@contextmanager
def passing_signals(stops: bool = False) -> Iterator[Callable[[subprocess.Popen[bytes]], None]]:
    """Forwards signals to a child, and yields the function that sets which child.

    With `stops`, Ctrl-Z is forwarded too.
    """
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, _: object) -> None:
        # The terminal has sent it to the child too, and two in a row mean "quit".
        if child is None:
            early.append(number)
        elif not (signal.Signals(number).name in _FROM_KEYBOARD and _has_keyboard()):
            with suppress(ProcessLookupError):
                os.kill(child.pid, number)

    def adopt(started: subprocess.Popen[bytes]) -> None:
        nonlocal child
        child = started
        for number in early:
            pass_on(number, None)

    names = (*_PASSED_ON, "SIGTSTP") if stops else _PASSED_ON
    handlers = {
        number: signal.signal(number, pass_on)
        for number in (getattr(signal, name) for name in names if hasattr(signal, name))
        if signal.getsignal(number) != signal.SIG_IGN  # as under nohup; the child inherits that
    }
    try:
        yield adopt
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _has_keyboard() -> bool:
    if os.name == "nt":
        return True
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
