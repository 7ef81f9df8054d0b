"""Tiny random causal checkpoints, saved by transformers in its real file layout."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

SPECIAL = ["<|im_end|>", "<|im_start|>"]
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n"
)
VOCABULARY = 256 + len(SPECIAL)
MULTIPLIERS = {
    "embedding_multiplier": 12,
    "attention_multiplier": 0.1,
    "residual_multiplier": 0.7,
    "logits_scaling": 4,
    "tie_word_embeddings": True,
}
GRANITE_4 = MULTIPLIERS | {
    "layer_types": ["attention"] * 3,
    "mamba_n_heads": 4,
    "num_local_experts": 0,
    "shared_intermediate_size": 160,
    "position_embedding_type": "rope",
}


def save_tiny(folder, kind="llama", seed=0, template=TEMPLATE, corpus=(), **settings):
    """Its tokens are bytes, and any merges that `corpus` teaches. Returns the oracle."""
    tokenizer = _tokenizer(corpus)
    sizes = {
        "vocab_size": tokenizer.get_vocab_size(),
        "hidden_size": 96,
        "intermediate_size": 176,
        "num_hidden_layers": 3,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "max_position_embeddings": 1024,
        "initializer_range": 0.1,
        "bos_token_id": 1,
        "eos_token_id": 0,
    }
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(kind, **sizes | settings)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:  # norms and biases start as constants, which would hide faults
                parameter += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token=SPECIAL[0], chat_template=template
    ).save_pretrained(folder)
    return model


def _tokenizer(corpus):
    """Merges cross words and punctuation, which makes tokens that straddle anything."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({text: i for i, text in enumerate(SPECIAL + alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not corpus)
    tokenizer.decoder = decoders.ByteLevel()
    if corpus:
        settings = {"special_tokens": SPECIAL, "initial_alphabet": alphabet, "max_token_length": 6}
        tokenizer.train_from_iterator(corpus, trainers.BpeTrainer(vocab_size=512, **settings))
    tokenizer.add_special_tokens(SPECIAL)
    return tokenizer
