"""What a pass draws from memory and from the vector units, beside what the machine can give."""

import ctypes
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.engine.bench import Bench, print_table, seconds
from orchestra_engine.local.architecture import Architecture
from orchestra_engine.local.checkpoint import read_json
from orchestra_engine.local.passes import Segment

ROWS = (1, 4, 8, 12, 24, 96)


def run(bench: Bench) -> None:
    a = Architecture.from_config(read_json(bench.model, "config.json"))
    weights = a.layer_parameters + a.vocabulary * a.hidden  # one byte each
    engine = bench.engine()
    engine.runner.close()
    rows = []
    for count in ROWS:
        segment = Segment(tokens=[1] * count, start=0, pages=range(8), reads=range(count))
        time = _fastest(partial(engine.backend.run, [segment]))
        rates = f"{weights / time / 1e9:.0f}", f"{count * weights / time / 1e9:.0f}"
        rows.append([count, f"{1000 * time:.1f}", *rates])
    rows.append(
        ["the machine's limit", "", *(f"{rate / 1e9:.0f}" for rate in _ceilings(bench, weights))]
    )
    header = ["positions", "ms", "GB/s of weights", "billion multiply-adds a second"]
    print_table("One pass, with no context", header, rows)


def _ceilings(bench: Bench, size: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(bench.threads) as pool:
        source, built = Path(__file__).with_suffix(".c"), Path(folder, "limits.so")
        subprocess.run(["cc", "-O3", "-march=native", "-shared", "-o", built, source], check=True)
        library = ctypes.CDLL(str(built))
        library.read_memory.argtypes = ctypes.c_void_p, ctypes.c_size_t
        library.multiply_add.argtypes, library.multiply_add.restype = (
            [ctypes.c_size_t],
            ctypes.c_double,
        )
        parts = np.array_split(np.ones(size // 8, np.uint64), bench.threads)
        places, rounds = ([p.ctypes.data for p in parts], list(map(len, parts))), 20_000_000
        reading = _fastest(lambda: list(pool.map(library.read_memory, *places)))
        adding = _fastest(lambda: list(pool.map(library.multiply_add, [rounds] * bench.threads)))
        return size / reading, library.multiply_add(1) * rounds * bench.threads / adding


def _fastest(work) -> float:
    return min(seconds(work) for _ in range(9))
