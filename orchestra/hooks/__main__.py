"""`python -m orchestra.hooks CLIENT [LENGTH]`: the command that the installed hooks run.

It starts faster than the CLI.
"""

import gc
import sys

gc.disable()  # the process is short, and a long history is many objects
sys.dont_write_bytecode = False  # without cached bytecode, every run would compile again

from orchestra.hooks.events import main  # noqa: E402

main(*sys.argv[1:])
