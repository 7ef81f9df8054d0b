"""Loads a network that transformers defines. A checkpoint's own code is never run."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import AutoConfig
from transformers.utils import logging

from orchestra_engine.errors import InputError, ModelLoadError
from orchestra_engine.local.hardware import choose_device, require_memory, thread_count
from orchestra_engine.local.options import Options


def load_network(model: str, choose_class: Callable[[Any], Any], options: Options) -> Any:
    """Loads a network onto its device. `choose_class` maps its config to its transformers class."""
    device = choose_device(options)
    with loading(model) as source:
        config = AutoConfig.from_pretrained(source, trust_remote_code=False)
        dtype = _dtype(options, device, config.dtype)
        with torch.device("meta"):  # to learn its size before any weights are downloaded
            parameters = choose_class(config)(config).num_parameters()
        require_memory(model, parameters * dtype.itemsize, device)
        network, report = choose_class(config).from_pretrained(
            source, dtype=dtype, output_loading_info=True
        )
    if missing := sorted(report["missing_keys"]):
        raise ModelLoadError(f"{model} has no tensor {missing[0]}. Choose a whole checkpoint.")
    torch.set_num_threads(thread_count(options))
    return network.to(device).eval()


def describe(network: Any) -> str:
    return f"{network.device}, {str(network.dtype).removeprefix('torch.')}, transformers"


@contextmanager
def loading(model: str) -> Iterator[str]:
    """Yields the name to give transformers, and turns its errors into one line of ours."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield str(Path(model).expanduser())
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError, ImportError, SafetensorError) as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise ModelLoadError(
            f"transformers could not load {model} ({reason:.200}). Download it again, or choose a "
            "model that needs no code of its own."
        ) from error
    finally:
        logging.set_verbosity(verbosity)


def _dtype(options: Options, device: str, stored: torch.dtype | None) -> torch.dtype:
    if options.precision == "int8":
        raise InputError(
            "int8 needs our own decoder, and this model runs on transformers'. Use auto."
        )
    if options.precision == "auto":
        return torch.float32 if device == "cpu" and stored != torch.bfloat16 else torch.bfloat16
    return torch.float32 if options.precision == "float32" else torch.bfloat16
