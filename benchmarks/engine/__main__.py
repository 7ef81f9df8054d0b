"""python -m benchmarks.engine [PART ...] prints Markdown tables. Keep the machine idle."""

import argparse
import gc
from importlib import import_module
from pathlib import Path

from benchmarks.engine.bench import Bench
from orchestra_engine.hub import DEFAULT_MODEL

USUAL = ("limits", "decode", "prefill", "batches", "structured", "footprint", "fidelity")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", help=f"by default {', '.join(USUAL)}; also schemas")
parser.add_argument("--model", default=DEFAULT_MODEL)
parser.add_argument("--data", type=Path, default=Path("../shared/data"))
parser.add_argument("--threads", type=int, default=2)
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--prompts", type=int, default=6, help="of each kind")
parser.add_argument("--even", action="store_true", help="use the rows that are for tuning")
parser.add_argument("--plot", type=Path, help="where to draw the decode speeds")
options = vars(parser.parse_args())
parts = options.pop("parts") or USUAL
if unknown := set(parts) - {*USUAL, "schemas"}:
    parser.error(f"there is no part {unknown.pop()!r}")
if not options["data"].is_dir():
    parser.error(f"the evaluation data is not in {options['data']}; name its folder with --data")
bench = Bench(parity=0 if options.pop("even") else 1, **options)
for part in parts:
    import_module(f"benchmarks.engine.{part}").run(bench)
    gc.collect()
