"""Model folders with seeded random weights. A pass takes as long with them as with real ones."""

from itertools import islice, product
from pathlib import Path
from string import ascii_lowercase

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM


def _smollm2(layers: int, hidden: int, inner: int, heads: int, kv_heads: int) -> dict:
    return {
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "vocab_size": 49152,
        "max_position_embeddings": 8192,
        "tie_word_embeddings": True,
    }


SHAPES = {
    "135M": _smollm2(30, 576, 1536, 9, 3),
    "360M": _smollm2(32, 960, 2560, 15, 5),
    "1.7B": _smollm2(24, 2048, 8192, 32, 32),
}
END = "<|end|>"


@torch.no_grad()
def write_random_model(folder: Path, model_type: str = "llama", **shape: object) -> str:
    """Every layer matters to its logits. Its tokenizer reads a byte a token."""
    config = AutoConfig.for_model(model_type, bos_token_id=0, eos_token_id=0, **shape)
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    for name, tensor in model.named_parameters():
        if "norm" in name:
            tensor.uniform_(0.5, 1.5)
        else:
            tensor.normal_(std=tensor.shape[-1] ** -0.5)
    head = model.get_output_embeddings().weight
    head *= 3  # so that some tokens are far likelier than others
    head[0] = 0  # and the end is not among them
    model.save_pretrained(folder)
    _tokenizer(config.vocab_size).save(str(folder / "tokenizer.json"))
    return str(folder)


def _tokenizer(size: int) -> Tokenizer:
    words = map("".join, product(ascii_lowercase, repeat=4))
    pieces = [END, *sorted(pre_tokenizers.ByteLevel.alphabet()), *islice(words, size - 257)]
    tokenizer = Tokenizer(models.BPE({piece: token for token, piece in enumerate(pieces)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([END])
    return tokenizer
