"""The families that run on our own decoder, by the `model_type` of their config.json."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from tokenizers import Tokenizer

from orchestra_engine.errors import InputError, ModelLoadError
from orchestra_engine.local.diffusion.layout import BlockLayout

Config: TypeAlias = Mapping[str, Any]


@dataclass(frozen=True)
class CheckpointMetadata:
    """What a checkpoint's name and files say about it."""

    model: str
    config: Config
    tokenizer: Tokenizer
    variant: str | None

    def mask(self, usual: int | None) -> int:
        mask = self.config.get("mask_token_id")
        if mask is None and usual is None:
            raise KeyError("mask_token_id")
        return int(usual if mask is None else mask)  # type: ignore[arg-type]

    def last_in_name(self, pattern: str) -> str | None:
        return next(reversed(re.findall(pattern, self.model.lower())), None)


@dataclass(frozen=True, kw_only=True)
class Declaration:
    layout: Callable[[CheckpointMetadata], BlockLayout]
    variants: tuple[str, ...] = ()
    threshold: float = 0.9
    """The confidence threshold that the model's authors recommend, if any."""
    config: Callable[[Config], Config] = dict
    """Translates the config to Llama's keys."""
    tensors: Mapping[str, str] = field(default_factory=dict)
    """Maps parts of Llama's tensor names to the checkpoint's own."""
    template_variables: Mapping[str, Any] = field(default_factory=dict)

    def stored_name(self, name: str) -> str:
        for usual, stored in self.tensors.items():
            name = name.replace(usual, stored)
        return name


def _tiny_a2d(source: CheckpointMetadata) -> BlockLayout:
    variant = source.variant or source.last_in_name("bd3lm|mdlm")
    if variant is None:
        raise InputError(
            f"Neither the name nor the files of {source.model} say how it was trained. Set "
            "ORCHESTRA_VARIANT, or the option variant, to bd3lm or mdlm."
        )
    mask = source.mask(source.tokenizer.token_to_id("<|mask|>"))
    return BlockLayout(mask=mask, attention="blocks" if variant == "bd3lm" else "full")


def _sdar(source: CheckpointMetadata) -> BlockLayout:
    block = source.last_in_name(r"-b(\d+)\b") or source.config.get("block_size") or 4
    return BlockLayout(
        mask=source.mask(151669), attention="blocks", block=int(block), grid="prompt"
    )


def _fast_dllm(source: CheckpointMetadata) -> BlockLayout:
    return BlockLayout(
        mask=source.mask(151665),
        attention="blocks",
        block=source.config.get("bd_size", 32),
        grid="prompt",
        sub_block=8,
        shifted=True,
    )


def _nemotron(source: CheckpointMetadata) -> BlockLayout:
    block = source.config.get("block_size", 32)
    return BlockLayout(mask=source.mask(100), attention="prefix", block=block)


def _nemotron_config(config: Config) -> Config:
    """Limits the context window to the length before RoPE scaling.

    Past that length the reference model scales queries by position, which our decoder does not.
    """
    window = config["max_position_embeddings"]
    original = config["rope_parameters"].get("original_max_position_embeddings", window)
    return {**config, "max_position_embeddings": min(window, original)}


def _llada_config(config: Config) -> Config:
    expected = {
        "architectures": ["LLaDAModelLM"],  # the mixture of experts has the same model_type
        "block_type": "llama",
        "layer_norm_type": "rms",
        **dict.fromkeys(("alibi", "attention_layer_norm", "input_emb_norm", "scale_logits"), False),
    }
    for key, value in expected.items():
        if config.get(key, value) != value:
            raise ModelLoadError(
                f"This LLaDA model's {key} is {config[key]!r}, and only {value!r} is supported. "
                "Choose a dense one, such as GSAI-ML/LLaDA-8B-Instruct."
            )
    return {
        **config,
        "hidden_size": config["d_model"],
        "num_hidden_layers": config["n_layers"],
        "num_attention_heads": config["n_heads"],
        "num_key_value_heads": config.get("n_kv_heads"),
        "intermediate_size": config["mlp_hidden_size"],
        "vocab_size": config.get("embedding_size") or config["vocab_size"],
        "max_position_embeddings": config["max_sequence_length"],
        "hidden_act": config.get("activation_type", "silu"),
    }


_TINY_A2D = Declaration(layout=_tiny_a2d, variants=("bd3lm", "mdlm"))

DECLARATIONS: Mapping[str, Declaration] = {
    "a2d-llama": _TINY_A2D,
    "a2d-qwen2": _TINY_A2D,
    "a2d-qwen3": _TINY_A2D,
    # It was tuned without the empty think section that a False here would add.
    "sdar": Declaration(layout=_sdar, threshold=0.85, template_variables={"enable_thinking": None}),
    "Fast_dLLM_Qwen": Declaration(layout=_fast_dllm),
    "nemotron_labs_diffusion": Declaration(
        layout=_nemotron,
        variants=("diffusion", "self-verifying"),
        config=_nemotron_config,
        tensors={"model.": "encoder.", "lm_head": "diffusion_head"},
    ),
    "Dream": Declaration(
        layout=lambda source: BlockLayout(mask=source.mask(151666), attention="full", shifted=True),
        # The config keeps Qwen's length, but the model was trained on this one.
        config=lambda config: {
            **config,
            "max_position_embeddings": min(config["max_position_embeddings"], 2048),
        },
    ),
    "llada": Declaration(
        layout=lambda source: BlockLayout(mask=source.mask(126336), attention="full"),
        config=_llada_config,
        tensors={
            "model.embed_tokens": "model.transformer.wte",
            "model.norm": "model.transformer.ln_f",
            "model.layers": "model.transformer.blocks",
            "lm_head": "model.transformer.ff_out",
            "input_layernorm": "attn_norm",
            "post_attention_layernorm": "ff_norm",
            "self_attn.o_proj": "attn_out",
            "self_attn.": "",
            "mlp.gate_proj": "ff_proj",
            "mlp.up_proj": "up_proj",
            "mlp.down_proj": "ff_out",
        },
    ),
}
