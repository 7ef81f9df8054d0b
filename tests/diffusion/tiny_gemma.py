"""A tiny random DiffusionGemma, saved by transformers."""

import torch
from transformers import DiffusionGemmaConfig, DiffusionGemmaForBlockDiffusion

from tests.diffusion.tiny import END, SPECIAL, VOCABULARY, write_tokenizer

WIDTH, STEPS = 16, 10


def write_gemma(parent):
    text = {
        "vocab_size": VOCABULARY + 2,
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_hidden_layers": 2,
        "layer_types": ["sliding_attention", "full_attention"],
        "sliding_window": 24,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 8,
        "global_head_dim": 16,
        "num_global_key_value_heads": 1,
        "num_experts": 4,
        "top_k_experts": 2,
        "moe_intermediate_size": 16,
        "max_position_embeddings": 2048,
        "eos_token_id": END,
        "pad_token_id": END,
    }
    vision = {
        "model_type": "gemma4_vision",
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "head_dim": 8,
        "position_embedding_size": 16,
    }
    with torch.random.fork_rng():
        torch.manual_seed(0)
        config = DiffusionGemmaConfig(text_config=text, vision_config=vision, canvas_length=WIDTH)
        network = DiffusionGemmaForBlockDiffusion(config)
        for weight in network.model.decoder.parameters():
            if weight.ndim > 1:
                torch.nn.init.normal_(weight, std=weight.shape[-1] ** -0.5)
        # Any stronger, and self-conditioning blows rounding errors up from step to step.
        network.model.decoder.self_conditioning.down_proj.weight.data *= 0.2
        for layer in network.model.decoder.layers:
            layer.self_attn.q_norm.weight.data *= 0.5
        # With both signs, or the tied head would only repeat its input.
        torch.nn.init.normal_(network.model.decoder.norm.weight, std=6)
    network.generation_config.update(max_denoising_steps=STEPS, eos_token_id=END, pad_token_id=END)
    folder = parent / "gemma"
    network.save_pretrained(folder)
    write_tokenizer(folder, [*SPECIAL, "<|channel>", "<channel|>"])
    return str(folder)
