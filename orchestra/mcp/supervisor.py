"""Runs a fronted server, and ends whatever it has left running once it exits or crashes.

The SDK starts this script in a process group of its own, which the server's children inherit.
"""

import os
import signal
import subprocess
import sys
import time

_GRACE_SECONDS = 0.2

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: None)  # the server gets it too, and is waited for
    subprocess.call(sys.argv[1:])
    if os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGTERM)
        time.sleep(_GRACE_SECONDS)
        os.killpg(0, signal.SIGKILL)
