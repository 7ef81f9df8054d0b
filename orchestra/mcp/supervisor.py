"""Execs a fronted server, after forking a watcher that kills the server's children once it exits.

The SDK starts this script in a process group of its own, which those children inherit.
"""

import os
import signal
import sys
import time

_PAUSE_SECONDS = 0.2


def watch(server: int) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.closerange(0, 3)
    while os.getppid() == server:
        time.sleep(_PAUSE_SECONDS)
    for number in (signal.SIGTERM, signal.SIGKILL):
        os.killpg(0, number)
        time.sleep(_PAUSE_SECONDS)


if __name__ == "__main__":
    own = os.getpid()
    if os.getpgrp() == own and os.fork() == 0:
        watch(own)
    else:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that is inherited
        os.execvp(sys.argv[1], sys.argv[1:])
