"""A tiny ModernBERT with random weights, and random skills for it."""

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from orchestra_engine.local.adapter import Adapter, Update
from orchestra_engine.local.checkpoint import Projection
from orchestra_engine.local.records.backbone import Backbone
from orchestra_engine.local.records.layout import Layout
from orchestra_engine.local.records.weights import SkillWeights, write_weights
from orchestra_engine.slots import Slot, SlotForm

MARKERS = ["[CLS]", "[SEP]", "[MASK]", "[PAD]"]
SLOTS = [
    Slot(name="tool", options=("none", "go", "stay")),
    Slot(name="place", options=("null",), points=True),
    Slot(name="names", points=True, many=True),
    Slot(name="tags", options=("a", "b", "c"), many=True),
    Slot(name="speed", points=True, parent=0, parent_options=(0, 1, 2)),
]


def save_tiny_encoder(folder, seed=0, corpus=(), **settings):
    """Its tokens are bytes, and any words that `corpus` teaches. Returns the oracle."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    trainer = trainers.BpeTrainer(
        vocab_size=700, special_tokens=MARKERS, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([f" {text}" for text in corpus], trainer)
    sizes = {
        "vocab_size": tokenizer.get_vocab_size(),
        "hidden_size": 96,
        "intermediate_size": 112,
        "num_hidden_layers": 3,
        "num_attention_heads": 3,
        "max_position_embeddings": 512,
        "local_attention": 40,
        "initializer_range": 0.1,
    }
    markers = dict.fromkeys(["cls_token_id", "bos_token_id"], 0) | {"pad_token_id": 3}
    markers |= dict.fromkeys(["sep_token_id", "eos_token_id"], 1)
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model("modernbert", **sizes | markers | settings)
    model = transformers.AutoModel.from_config(config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:  # norms start as constants, which would hide faults
                parameter += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokenizer.save(f"{folder}/tokenizer.json")
    return model


def random_weights(backbone, slots=SLOTS, seed=0, strength=0.05):
    draw, layout = np.random.default_rng(seed), Layout(slots)

    def noise(scale, *shape):
        return scale * draw.standard_normal(shape, np.float32)

    layers = [
        [Update(noise(0.1, 16, i), noise(strength, o, 16)) for o, i in backbone.shapes]
        for _ in range(backbone.layers)
    ]
    head = Projection(
        noise(0.05, layout.logits.stop, backbone.hidden), noise(1, layout.logits.stop)
    )
    return SkillWeights(Adapter(b"", layers), noise(0.1, layout.entries, backbone.hidden), head)


def random_form(folder, slots=SLOTS, seed=0):
    backbone = Backbone(str(folder))
    return SlotForm(
        str(folder), slots, write_weights(random_weights(backbone, slots, seed), backbone)
    )
