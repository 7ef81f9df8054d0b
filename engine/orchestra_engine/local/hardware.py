"""Chooses the backend, and the size of the cache, for this machine."""

from __future__ import annotations

import ctypes
import functools
import logging
import os
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import psutil

from orchestra_engine.errors import InputError, ModelLoadError, OrchestraError
from orchestra_engine.local.architecture import Architecture
from orchestra_engine.local.checkpoint import Checkpoint
from orchestra_engine.local.native.backend import NativeBackend, supports
from orchestra_engine.local.native.kernels import choose_kernels, instruction_sets
from orchestra_engine.local.options import Options
from orchestra_engine.local.passes import PAGE, Backend
from orchestra_engine.settings import read_settings

CPU_CACHE_TOKENS = 32_768
GPU_CACHE_TOKENS = 262_144
MAX_DEFAULT_THREADS = 8  # with more threads, memory bandwidth is the limit
BYTES = {"int8": 1, "bfloat16": 2, "float32": 4}

logger = logging.getLogger("orchestra")


@dataclass(frozen=True)
class Placement:
    device: str
    precision: str
    threads: int
    page_count: int = 0


def place(model: str, architecture: Architecture, options: Options) -> Placement:
    """Chooses the device, precision, thread count and cache size for a model.

    It needs only the config, so a model that is too large is refused before it downloads.
    """
    device, threads = choose_device(options), thread_count(options)
    precision = choose_precision(options, device, suits_kernels=supports(architecture))
    table = architecture.vocabulary * architecture.hidden
    weights = architecture.parameters * BYTES[precision] + 2 * table
    spare = require_memory(model, weights, device)
    token_bytes = architecture.cache_values_per_token * max(BYTES[precision], 2)
    usual = GPU_CACHE_TOKENS if device.startswith("cuda") else CPU_CACHE_TOKENS
    tokens = options.cache_tokens or read_settings().cache_tokens
    if tokens:
        require_memory(
            f"{model} with {tokens:,} cache tokens", weights + tokens * token_bytes, device
        )
    tokens = tokens or min(usual, spare // 3 // token_bytes)
    return Placement(device, precision, threads, max(-(-tokens // PAGE), 1))


def choose_precision(options: Options, device: str, *, suits_kernels: bool) -> str:
    precision = options.precision
    tuned = device == "cpu" and bool(instruction_sets()) and suits_kernels
    if precision == "auto" and device == "cpu" and not tuned:
        warn_once(
            "The native kernels were not built, or do not suit this CPU or model, so numpy or "
            "plain torch runs, several times slower. They need a C compiler at install time, and "
            "AVX2 or NEON."
        )
    if precision == "auto":
        return "int8" if tuned else "bfloat16" if _has_bfloat16(device) else "float32"
    if precision == "int8" and not tuned:
        raise InputError(f"int8 needs the native CPU kernels, and {device} has none. Use auto.")
    return precision


def make_backend(checkpoint: Checkpoint, placement: Placement) -> Backend:
    if placement.precision == "int8":
        kernels = choose_kernels(placement.threads)
        assert kernels
        return NativeBackend(checkpoint, placement.page_count, kernels, read_settings().cache_dir)
    import torch

    if placement.device == "cpu":
        torch.set_num_threads(placement.threads)  # for the whole process: torch has no other way
    try:
        return _torch_backend(checkpoint, placement)
    except torch.OutOfMemoryError as error:
        raise ModelLoadError(
            f"The {placement.device} ran out of memory while {checkpoint.model} was loading. Free "
            "some, lower ORCHESTRA_CACHE_TOKENS, or choose a smaller model."
        ) from error


def _torch_backend(checkpoint: Checkpoint, placement: Placement) -> Backend:
    import torch

    from orchestra_engine.local.pytorch.cuda.support import unsupported_reason
    from orchestra_engine.local.pytorch.eager import EagerBackend

    arguments = (checkpoint, placement.page_count, placement.device, placement.precision)
    if placement.device.startswith("cuda"):
        if not (reason := unsupported_reason(checkpoint.architecture, placement.device)):
            try:
                from orchestra_engine.local.pytorch.cuda.backend import CudaBackend
                from orchestra_engine.local.pytorch.cuda.trial import compare_with_torch

                compare_with_torch(checkpoint, placement.device, placement.precision)
                return CudaBackend(*arguments)
            except (OrchestraError, torch.OutOfMemoryError):
                raise
            except Exception as error:  # Triton's, the C compiler's or the driver's
                logger.debug("The CUDA kernels failed their trial.", exc_info=True)
                last_line = str(error).strip().rpartition("\n")[2]
                reason = f"they failed their trial ({type(error).__name__}: {last_line:.200})"
        warn_once(f"Plain torch runs, many times slower than the CUDA kernels, because {reason}.")
    return EagerBackend(*arguments)


def choose_device(options: Options) -> str:
    device = options.device or read_settings().device
    # Importing torch takes longer than all the rest of a start, so look for a driver first.
    if device == "cpu" or (device == "auto" and not (_has_cuda_driver() and find_spec("torch"))):
        return "cpu"
    import torch

    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    try:
        torch.ones(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(
            f"The device {device!r} cannot be used. Give auto, cpu, or a cuda or mps that torch "
            "sees."
        ) from error
    return device


def thread_count(options: Options) -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cores = max(psutil.cpu_count(logical=False) or 1, 2)
    quota, _, period = _cgroup("cpu.max").partition(" ")
    shares = max(int(quota) // int(period), 1) if quota.isdigit() else cores
    usual = min(allowed or 1, cores, shares, MAX_DEFAULT_THREADS)
    return options.threads or read_settings().threads or usual


def require_memory(what: str, size: int, device: str) -> int:
    """Raises unless `size` bytes fit on the device, and returns how many would be left."""
    if device.startswith("cuda"):
        import torch

        total: int = torch.cuda.mem_get_info(device)[0]
    else:
        limit = _cgroup("memory.max")
        total = psutil.virtual_memory().total
        total = min(total, int(limit)) if limit.isdigit() else total
    if size > 0.9 * total:
        raise ModelLoadError(
            f"{what} needs {size / 2**30:.1f} GiB and the {device} has {total / 2**30:.1f}. "
            "Choose a smaller model, or serve it elsewhere and use NAME@URL."
        )
    return total - size


@functools.cache
def warn_once(message: str) -> None:
    logger.warning(message)


def _has_bfloat16(device: str) -> bool:
    if device == "cpu":
        return False
    import torch

    if device.startswith("cuda"):
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.startswith("mps") and torch.backends.mps.is_macos_or_newer(14, 0)


def _has_cuda_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    return True


def _cgroup(name: str) -> str:
    """Reads a container's cgroup limit, which the operating system's figures do not reflect."""
    path = Path("/sys/fs/cgroup", name)
    return path.read_text().strip() if path.is_file() else ""
