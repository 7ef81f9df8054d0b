"""Loads a declared family onto our own decoder."""

from __future__ import annotations

from dataclasses import replace

from tokenizers import Tokenizer

from orchestra_engine.hub import find_file, load_tokenizer, require_file
from orchestra_engine.local.architecture import Architecture
from orchestra_engine.local.chat import Chat
from orchestra_engine.local.checkpoint import Checkpoint
from orchestra_engine.local.diffusion.declarations import DECLARATIONS, CheckpointMetadata, Config
from orchestra_engine.local.diffusion.family import MaskedFamily, VerifyingFamily, set_up
from orchestra_engine.local.diffusion.rules import Rule
from orchestra_engine.local.diffusion_options import choose_options
from orchestra_engine.local.engine import Engine
from orchestra_engine.local.hardware import make_backend, place
from orchestra_engine.local.options import Options
from orchestra_engine.local.passes import PAGE


def load_declared(model: str, config: Config, options: Options) -> Engine:
    declaration = DECLARATIONS[config["model_type"]]
    chosen = choose_options(model, options, declaration.variants)
    architecture = Architecture.from_config(declaration.config(config))
    placement = place(model, architecture, options)
    chat = Chat(model, tokenizer=_tokenizer(model), variables=declaration.template_variables)
    layout = declaration.layout(CheckpointMetadata(model, config, chat.tokenizer, chosen.variant))
    setup = set_up(
        chat,
        replace(layout, block=chosen.block_size or layout.block),
        vocabulary=architecture.vocabulary,
        window=min(architecture.window, placement.page_count * PAGE),
    )
    family = VerifyingFamily if chosen.variant == "self-verifying" else MaskedFamily
    return Engine(
        chat,
        make_backend(Checkpoint(model, architecture, declaration.stored_name), placement),
        family(setup, Rule(threshold=declaration.threshold), chosen),
        window=setup.window,
        vocabulary=architecture.vocabulary,
        parameters=architecture.parameters,
        options=options,
    )


def _tokenizer(model: str) -> Tokenizer:
    """Loads the model's tokenizer, building Qwen's if there are merges but no tokenizer.json.

    Some of Qwen's descendants ship only its vocabulary and merges, with code in place of the rest.
    """
    if find_file(model, "tokenizer.json") or not find_file(model, "merges.txt"):
        return load_tokenizer(model)
    from transformers import Qwen2Tokenizer

    require_file(model, "tokenizer_config.json")  # it lists the control tokens
    folder = require_file(model, "vocab.json").parent
    tokenizer: Tokenizer = Qwen2Tokenizer.from_pretrained(folder).backend_tokenizer
    return tokenizer
