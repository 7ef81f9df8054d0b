"""Tiny random checkpoints in each family's own file layout. A seed fixes every weight."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|mask|>"]
END, TURN_END, MASK, VOCABULARY = 256, 258, 259, 260
HIDDEN, INNER, LAYERS, HEADS, KV_HEADS = 64, 96, 2, 4, 2
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{{ '<|im_start|>assistant\\n' }}"
)
LLAMA_KEYS = {
    "hidden_size": HIDDEN,
    "intermediate_size": INNER,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KV_HEADS,
    "vocab_size": VOCABULARY,
    "max_position_embeddings": 2048,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e6,
    "eos_token_id": END,
    "bos_token_id": END,
    "pad_token_id": END,
    "tie_word_embeddings": False,
}
A2D_QWEN3 = {**LLAMA_KEYS, "model_type": "a2d-qwen3", "head_dim": 32, "tie_word_embeddings": True}
CONFIGS = {
    "a2d-bd3lm": A2D_QWEN3,
    "a2d-mdlm": A2D_QWEN3,
    "a2d-qwen2-bd3lm": {**LLAMA_KEYS, "model_type": "a2d-qwen2", "tie_word_embeddings": True},
    "sdar": {**LLAMA_KEYS, "model_type": "sdar", "head_dim": 32, "mask_token_id": MASK},
    "fast-dllm": {
        **LLAMA_KEYS,
        "model_type": "Fast_dLLM_Qwen",
        "bd_size": 32,
        "mask_token_id": MASK,
    },
    "dream": {**LLAMA_KEYS, "model_type": "Dream", "mask_token_id": MASK},
    "nemotron": {
        **{key: value for key, value in LLAMA_KEYS.items() if key != "rope_theta"},
        "model_type": "nemotron_labs_diffusion",
        "head_dim": 32,
        "block_size": 32,
        "mask_token_id": MASK,
        "max_position_embeddings": 16 * 2048,
        "rope_parameters": {
            "rope_type": "yarn",
            "rope_theta": 1e6,
            "factor": 16.0,
            "original_max_position_embeddings": 2048,
            "beta_fast": 32.0,
            "beta_slow": 1.0,
            "mscale": 1.0,
            "mscale_all_dim": 1.0,
            "llama_4_scaling_beta": 0.1,
        },
    },
    "llada": {
        "model_type": "llada",
        "architectures": ["LLaDAModelLM"],
        "d_model": HIDDEN,
        "mlp_hidden_size": INNER,
        "n_layers": LAYERS,
        "n_heads": HEADS,
        "n_kv_heads": KV_HEADS,
        "vocab_size": VOCABULARY,
        "embedding_size": VOCABULARY,
        "max_sequence_length": 2048,
        "activation_type": "silu",
        "block_type": "llama",
        "layer_norm_type": "rms",
        "rms_norm_eps": 1e-5,
        "rope": True,
        "rope_theta": 5e5,
        "weight_tying": False,
        "include_bias": False,
        "eos_token_id": END,
        "pad_token_id": END,
        "mask_token_id": MASK,
    },
}
QKV_BIAS = ("a2d-qwen2", "Fast_dLLM_Qwen", "Dream")
QK_NORM = ("a2d-qwen3", "sdar")


def write_checkpoint(parent, family, seed=0, **config):
    folder = Path(parent) / family
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.RandomState(seed)  # its stream never changes between releases
    tensors = {
        name: _values(random, name, shape).astype(np.float32)
        for name, shape in _shapes(CONFIGS[family]).items()
    }
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    (folder / "config.json").write_text(json.dumps(CONFIGS[family] | config))
    write_tokenizer(folder)
    return str(folder)


def write_tokenizer(folder, special=SPECIAL):
    """One token for each byte, then the special ones."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({text: token for token, text in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(special)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"chat_template": CHATML, "eos_token": SPECIAL[0]}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def prompt_of(length):
    return np.random.RandomState(length).randint(256, size=length).tolist()


def _shapes(config):
    kind, head_dim = config["model_type"], config.get("head_dim", HIDDEN // HEADS)
    queries, keys, table = HEADS * head_dim, KV_HEADS * head_dim, (VOCABULARY, HIDDEN)
    qkv = {"q_proj": (queries, HIDDEN), "k_proj": (keys, HIDDEN), "v_proj": (keys, HIDDEN)}
    output, up, down, gain = (HIDDEN, queries), (INNER, HIDDEN), (HIDDEN, INNER), (HIDDEN,)
    if kind == "llada":
        body = "model.transformer"
        outer = {f"{body}.wte": table, f"{body}.ln_f": gain, f"{body}.ff_out": table}
        layer = qkv | {"attn_out": output, "attn_norm": gain, "ff_norm": gain}
        layer |= {"ff_proj": up, "up_proj": up, "ff_out": down}
        layers = f"{body}.blocks"
    else:
        nemotron = kind == "nemotron_labs_diffusion"
        body, head = ("encoder", "diffusion_head") if nemotron else ("model", "lm_head")
        outer = {f"{body}.embed_tokens": table, f"{body}.norm": gain}
        outer |= {} if config["tie_word_embeddings"] else {head: table}
        norms = {"q_norm": (head_dim,), "k_norm": (head_dim,)} if kind in QK_NORM else {}
        layer = {f"self_attn.{name}": s for name, s in (qkv | norms | {"o_proj": output}).items()}
        layer |= {"input_layernorm": gain, "post_attention_layernorm": gain}
        layer |= {"mlp.gate_proj": up, "mlp.up_proj": up, "mlp.down_proj": down}
        layers = f"{body}.layers"
    shapes = {f"{name}.weight": shape for name, shape in outer.items()}
    for index in range(LAYERS):
        shapes |= {f"{layers}.{index}.{name}.weight": shape for name, shape in layer.items()}
        for name, shape in qkv.items() if kind in QKV_BIAS else ():
            shapes[f"{layers}.{index}.self_attn.{name}.bias"] = shape[:1]
    return shapes


def _values(random, name, shape):
    """Scaled so that attention is sharp, and confidence falls on both sides of a threshold."""
    noise = random.standard_normal(shape)
    if name.endswith((".norm.weight", ".ln_f.weight")):
        return 7 * noise  # with both signs, or a tied head would only repeat its input
    if len(shape) == 1:
        return 0.2 * noise + (0 if name.endswith("bias") else 1.5)
    return noise / np.sqrt(shape[1])
