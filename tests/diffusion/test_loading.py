"""What is read from a checkpoint's files and name, and what is refused."""

import json
import shutil
from pathlib import Path

import pytest

from orchestra_engine.errors import InputError, ModelLoadError
from orchestra_engine.hub import load_tokenizer
from orchestra_engine.local.diffusion.declarations import DECLARATIONS, CheckpointMetadata
from orchestra_engine.local.loading import load_engine
from orchestra_engine.local.options import Options
from tests.diffusion.tiny import CHATML, SPECIAL, write_checkpoint

TRAP = "raise SystemExit('A checkpoint ran its own code.')"


def load(folder, **options):
    engine = load_engine(str(folder), Options(device="cpu", cache_tokens=256, **options))
    engine.runner.close()
    return engine


def with_config(folder, **config):
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize(
    ("kind", "name", "expected"),
    [
        ("sdar", "JetLM/SDAR-1.7B-Chat", (151669, "blocks", 4)),
        ("sdar", "JetLM/SDAR-8B-Chat-b32", (151669, "blocks", 32)),
        ("Fast_dLLM_Qwen", "Efficient-Large-Model/Fast_dLLM_v2_7B", (151665, "blocks", 32)),
        ("a2d-qwen3", "dllm-hub/Qwen3-0.6B-diffusion-bd3lm-v0.1", (259, "blocks", 32)),
        ("a2d-qwen3", "bd3lm-or-mdlm/Qwen3-0.6B-diffusion-mdlm-v0.1", (259, "full", 32)),
    ],
)
def test_what_a_config_leaves_out(checkpoint, kind, name, expected):
    layout = DECLARATIONS[kind].layout(
        CheckpointMetadata(name, {}, load_tokenizer(checkpoint("sdar")), None)
    )
    assert (layout.mask, layout.attention, layout.block) == expected


def test_tiny_a2d_under_another_name_needs_its_variant(checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint("a2d-mdlm"), tmp_path / "tuned")
    with pytest.raises(InputError, match="ORCHESTRA_VARIANT"):
        load(folder)
    with pytest.raises(InputError, match=r"no variant 'ar'\. Give bd3lm or mdlm"):
        load(folder, variant="ar")
    assert load(folder, variant="mdlm").family.fills_middle


def test_an_unknown_architecture_is_refused_with_the_supported_ones(tmp_path):
    with pytest.raises(ModelLoadError, match=r"'llada2_moe'.*llama.*sdar.*diffusion_gemma.*masked"):
        load(with_config(tmp_path, model_type="llada2_moe"))


@pytest.mark.parametrize(
    ("family", "config", "message"),
    [
        ("llada", {"architectures": ["LLaDAMoEModelLM"]}, "LLaDAMoEModelLM"),
        ("llada", {"scale_logits": True}, "scale_logits"),
        ("sdar", {"mask_token_id": 9999}, "mask token"),
        ("sdar", {"block_size": -1}, "block size"),
        ("fast-dllm", {"bd_size": "32"}, "block size"),
        ("sdar", {"num_attention_heads": 0}, "num_attention_heads is 0"),
        ("dream", {"intermediate_size": 32}, "implies"),
    ],
)
def test_a_config_that_cannot_be_honoured_is_refused(tmp_path, family, config, message):
    with pytest.raises(ModelLoadError, match=message):
        load(write_checkpoint(tmp_path, family, **config))


@pytest.mark.parametrize("family", ["sdar", "gemma", None])
def test_a_model_too_large_is_refused_from_its_config_alone(checkpoint, tmp_path, family):
    config = {"model_type": "bert", "architectures": ["BertForMaskedLM"]}
    if family:
        config = json.loads(Path(checkpoint(family), "config.json").read_text())
    config.get("text_config", config).update(vocab_size=10**12)
    with pytest.raises(ModelLoadError, match="GiB"):
        load(with_config(tmp_path, **config))


def test_a_checkpoints_own_code_is_never_run(tmp_path):
    code = {"AutoConfig": "trap.Config", "AutoModelForMaskedLM": "trap.Model"}
    folder = Path(write_checkpoint(tmp_path, "sdar", auto_map=code))
    (folder / "trap.py").write_text(TRAP)
    assert load(folder).window == 256
    with_config(folder, model_type="novel", architectures=["NovelForMaskedLM"], auto_map=code)
    with pytest.raises(ModelLoadError, match="no code of its own"):
        load(folder)


def test_a_vocabulary_and_merges_stand_in_for_a_tokenizer_file(tmp_path):
    folder = Path(write_checkpoint(tmp_path, "dream"))
    whole = load_tokenizer(str(folder))
    whole.model.save(str(folder))
    (folder / "tokenizer.json").unlink()
    added = {256 + at: {"content": text, "special": True} for at, text in enumerate(SPECIAL)}
    settings = {
        "added_tokens_decoder": added,
        "chat_template": CHATML,
        "tokenizer_class": "DreamTokenizer",
        "auto_map": {"AutoTokenizer": ["trap.DreamTokenizer", None]},
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "trap.py").write_text(TRAP)
    text = "<|im_start|>naïve 123<|mask|>"
    assert load(folder).chat.tokenizer.encode(text).ids == whole.encode(text).ids


def test_a_causal_model_refuses_diffusion_options(tmp_path):
    with pytest.raises(InputError, match="threshold is an option of diffusion checkpoints"):
        load(with_config(tmp_path, model_type="llama"), threshold=0.5)
