"""`python -m orchestra.hooks CLIENT [LENGTH]`: the installed command. The CLI starts slower."""

import gc
import sys

gc.disable()  # the process is short, and a long history is many objects
sys.dont_write_bytecode = False  # where that is set, compiling again would slow every run

from orchestra.hooks.events import main  # noqa: E402

main(*sys.argv[1:])
