"""With a GPU these tests run on it. Without, Triton's interpreter runs the same kernels."""

from functools import cache
from importlib.util import find_spec

import pytest
import torch

from benchmarks.random_models import write_random_model
from orchestra_engine.local.architecture import Architecture
from orchestra_engine.local.checkpoint import Checkpoint, read_json
from tests.engine.tiny import GRANITE_4

TINY = {
    "num_hidden_layers": 2,
    "hidden_size": 48,
    "intermediate_size": 40,
    "num_attention_heads": 3,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "vocab_size": 301,
    "max_position_embeddings": 4096,
}
KINDS = {
    "llama": {"tie_word_embeddings": True},
    "biased": {"attention_bias": True, "mlp_bias": True, "num_hidden_layers": 1},
    "normed": {"model_type": "qwen3", "num_attention_heads": 4, "num_key_value_heads": 2},
    "granite": {"model_type": "granitemoehybrid", **GRANITE_4, "layer_types": ["attention"] * 2},
    "no_rope": {"model_type": "smollm3", "no_rope_layers": [0, 1], "pad_token_id": 0},
    "odd heads": {"head_dim": 24},
    "wide": {
        "hidden_size": 960,
        "intermediate_size": 2560,
        "num_attention_heads": 15,
        "num_key_value_heads": 5,
        "head_dim": 64,
        "vocab_size": 49152,
    },
    "wide normed": {
        "model_type": "qwen3",
        "hidden_size": 1024,
        "intermediate_size": 3072,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "vocab_size": 151936,
    },
}


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    @cache
    def make(kind):
        model = write_random_model(tmp_path_factory.mktemp("model"), **{**TINY, **KINDS[kind]})
        return Checkpoint(model, Architecture.from_config(read_json(model, "config.json")))

    return make


@pytest.fixture(scope="session")
def device():
    if not find_spec("triton"):
        pytest.skip("Triton is not installed; it is published for Linux alone")
    return "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(scope="session")
def gpu(device):
    if device != "cuda":
        pytest.skip("torch sees no CUDA device")


@pytest.fixture(scope="session")
def backend(checkpoint, device):
    """Its cache starts as NaN, so that reading a slot that was never written shows."""
    from orchestra_engine.local.pytorch.cuda.backend import CudaBackend

    @cache
    def build(kind, precision):
        return CudaBackend(checkpoint(kind), 1024 if device == "cuda" else 64, device, precision)

    def make(kind, precision="float32"):
        built = build(kind, precision)
        built.cache.fill_(torch.nan)
        assert built.cache.isnan().all()  # which also waits for the device
        return built

    return make
