"""The model that reads closing messages. `hook install` downloads it; a running hook never does."""

from __future__ import annotations

from collections.abc import Sequence

from orchestra_agents.coding.claims import Statement, read_sync, split_message
from orchestra_agents.coding.claims.form import BACKBONE
from orchestra_agents.coding.claims.sentences import Sentence
from orchestra_engine.errors import ModelLoadError

FILES = ("config.json", "tokenizer.json", "model.safetensors")


def fetch() -> None:
    """Downloads and packs the backbone, by reading one sentence the way the hook will."""
    try:
        read_sync([*split_message("The tests pass.")])
    except ModelLoadError as error:
        raise ModelLoadError(
            f"{error} No hook was installed; --only output needs no model."
        ) from error


def read_offline(sentences: Sequence[Sentence]) -> list[Statement]:
    from huggingface_hub import try_to_load_from_cache

    if not all(isinstance(try_to_load_from_cache(BACKBONE, name), str) for name in FILES):
        raise ModelLoadError(f"{BACKBONE} is not downloaded. Run `orchestra hook install` again.")
    return read_sync(sentences)
