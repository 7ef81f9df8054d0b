"""LoRA adapters, against transformers with the same updates merged into its weights."""

import copy
import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from orchestra import ModelLoadError
from orchestra_engine.local.adapter_file import Adapters
from tests.engine.driving import ask, checkpoint_of, complete, opened, reading, run_together
from tests.engine.test_decoder import exact_logits
from tests.engine.tiny import GRANITE_4, VOCABULARY, save_tiny


@torch.no_grad()
def save_adapter(folder, model, seed, rank=8, modules=("proj", "linear")):
    """Returns a copy of the model with the adapter merged in."""
    merged, tensors = copy.deepcopy(model), {}
    torch.manual_seed(seed)
    for name, module in merged.named_modules():
        if name.endswith(modules):
            outputs, inputs = module.weight.shape
            down, up = 0.1 * torch.randn(rank, inputs), 0.1 * torch.randn(outputs, rank)
            module.weight += 16 / rank * up @ down
            key = f"base_model.model.{name}"
            tensors |= {f"{key}.lora_A.weight": down, f"{key}.lora_B.weight": up}
    folder.mkdir()
    save_file(tensors, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"r": rank, "lora_alpha": 16}))
    return merged


@pytest.mark.parametrize(("kind", "settings"), [("llama", {}), ("granitemoehybrid", GRANITE_4)])
@pytest.mark.parametrize(("precision", "error"), [("float32", 1e-4), ("int8", 0.06)])
def test_each_segment_of_a_pass_has_its_own_adapter(tmp_path, kind, settings, precision, error):
    model = save_tiny(tmp_path, kind, **settings)
    oracles = {
        "all": save_adapter(tmp_path / "all", model, 1),
        None: model,
        "some": save_adapter(tmp_path / "some", model, 2, 40, ("q_proj", "v_proj")),
    }
    tokens, segments = np.random.default_rng(0).integers(VOCABULARY, size=15).tolist(), []
    for page, name in enumerate(oracles):
        segments.append(reading(tokens, [page]))
        segments[-1].adapter = name and Adapters(checkpoint_of(tmp_path)).get(str(tmp_path / name))
    with opened(tmp_path, precision=precision) as engine:
        found = engine.backend.run(segments)
    for picks, oracle in zip(found, oracles.values(), strict=True):
        exact = exact_logits(oracle, tokens)
        assert (picks.logits - exact).std() < error * exact.std()
    assert (found[0].logits - found[1].logits).std() > 0.12 * found[1].logits.std()


def test_a_batch_and_its_prefix_cache_keep_adapters_apart(tmp_path):
    model = save_tiny(tmp_path)
    for seed, name in enumerate("ab"):
        save_adapter(tmp_path / name, model, seed)
    names = [None, str(tmp_path / "a"), str(tmp_path / "b")]
    requests = [ask("The same long start. " * 4, max_tokens=12, adapter=name) for name in names]
    alone = []
    for request in requests:
        with opened(tmp_path, max_draft=0) as engine:
            alone.append(run_together(engine, [request])[0][0])
    with opened(tmp_path) as engine:
        assert [tokens for tokens, _ in run_together(engine, requests * 2)] == alone * 2
    assert len(set(map(tuple, alone))) == 3


def test_an_adapter_for_another_shape_is_refused(tiny, tmp_path):
    save_adapter(tmp_path / "other", save_tiny(tmp_path, hidden_size=48), 0)
    with opened(tiny) as engine, pytest.raises(ModelLoadError, match="does not fit"):
        complete(engine, ask("Go", adapter=str(tmp_path / "other")))
