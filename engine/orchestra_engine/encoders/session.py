"""Opens an ONNX Runtime session for a checkpoint, which is quantized once and cached."""

from __future__ import annotations

import hashlib
import lzma
import os
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import onnxruntime

from orchestra_engine.encoders.graphs import graph_file
from orchestra_engine.settings import read_settings

CACHE_FOLDER = "encoders-v1"
"""Change this name whenever the graphs or their quantization change."""
GRAPH_FILE = "model.onnx"
MAX_DEFAULT_THREADS = 8


def open_session(config: Mapping[str, Any], weights: Path) -> onnxruntime.InferenceSession:
    status = weights.stat()
    identity = (
        f"{weights.resolve()} {status.st_size} {status.st_mtime_ns} {graph_file(config).name}"
    )
    cache = read_settings().cache_dir / CACHE_FOLDER
    folder = cache / hashlib.sha256(os.fsencode(identity)).hexdigest()[:16]
    if folder.is_dir():
        with suppress(Exception):  # ONNX Runtime's errors have no base of their own
            return _start(folder)
        shutil.rmtree(folder, ignore_errors=True)
    try:
        cache.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(dir=cache, ignore_cleanup_errors=True)
    except OSError:  # with a read-only cache, each process makes its own
        scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    with scratch:
        made = Path(scratch.name) / "encoder"
        made.mkdir()
        _build(config, weights, made)
        with suppress(OSError):  # fails if another process made the folder first
            made = made.rename(folder)
        return _start(made)


def _build(config: Mapping[str, Any], weights: Path, folder: Path) -> None:
    import onnx  # importing it also registers bfloat16 with numpy
    from safetensors.numpy import load_file

    from orchestra_engine.encoders.quantize import TOKEN_INPUTS, write_quantized

    arrays = load_file(weights)
    graph = None
    if (shipped := graph_file(config)).is_file():
        graph = onnx.load_from_string(lzma.decompress(shipped.read_bytes()))
    if graph is None or {each.name for each in graph.graph.input} - {*arrays, *TOKEN_INPUTS}:
        from orchestra_engine.encoders.export import export

        graph, arrays = export(weights.parent)
    write_quantized(graph, arrays, folder / GRAPH_FILE)


def _start(folder: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = read_settings().threads or min(_cores(), MAX_DEFAULT_THREADS)
    # A spinning thread would take a core from the engine, or from the user's own work.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.enable_mem_pattern = False  # it keeps a plan for every shape that it has seen
    options.log_severity_level = 4  # errors are raised as well
    return onnxruntime.InferenceSession(folder / GRAPH_FILE, options, ["CPUExecutionProvider"])


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
