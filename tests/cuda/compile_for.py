"""python -m tests.cuda.compile_for MODEL CAPABILITY ROWS... needs no GPU.

It compiles a pass, and prints the bytes of shared memory that each kernel needs.
"""

import json
import sys
from types import SimpleNamespace

import torch
from triton.backends.compiler import GPUTarget
from triton.runtime import JITFunction, driver

from orchestra_engine.local.architecture import Architecture
from orchestra_engine.local.checkpoint import Checkpoint, read_json
from orchestra_engine.local.pytorch.cuda import network
from orchestra_engine.local.pytorch.cuda.weights import DeviceWeights

model, capability, *capacities = sys.argv[1], *map(int, sys.argv[2:])
shared = {}


def compile_instead(function, grid):
    def launch(*arguments, **named):
        kernel = function.run(*arguments, grid=grid, warmup=True, **named)
        shared[kernel.name] = max(shared.get(kernel.name, 0), kernel.metadata.shared)

    return launch


JITFunction.__getitem__ = compile_instead
driver.set_active(
    SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
)
architecture = Architecture.from_config(read_json(model, "config.json"))
weights = DeviceWeights(Checkpoint(model, architecture), torch.device("cpu"), torch.bfloat16)
cache = torch.empty(architecture.layers, 8, dtype=torch.bfloat16)
for capacity in capacities:
    order = torch.empty(32 * capacity, dtype=torch.int32)
    network.Pass(weights, cache, capacity, order, torch.empty(4)).launch()
print(json.dumps(shared))
