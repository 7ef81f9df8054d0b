"""The interpreter accepts code that the compiler does not, so the kernels are also compiled."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from orchestra_engine.local.pytorch.cuda.tiling import TILINGS

GEFORCE_SHARED_BYTES = 99 * 1024


def shared_memory(model, capability, capacities):
    command = [sys.executable, "-m", "tests.cuda.compile_for", model, capability, *capacities]
    done = subprocess.run(
        list(map(str, command)),
        env={**os.environ, "TRITON_INTERPRET": "0"},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.usefixtures("device")
def test_the_kernels_compile_for_hopper(checkpoint):
    assert {"attend", "pick"} < shared_memory(checkpoint("normed").model, 90, [16]).keys()


@pytest.mark.usefixtures("gpu")  # only because it takes minutes
@pytest.mark.parametrize("kind", ["wide", "wide normed"])
@pytest.mark.parametrize("capability", [86, 120])
def test_every_tiling_fits_a_geforce(checkpoint, kind, capability):
    capacities = [min(rows, 2048) for rows in TILINGS]
    needed = shared_memory(checkpoint(kind).model, capability, capacities)
    assert max(needed.values()) <= GEFORCE_SHARED_BYTES, needed
