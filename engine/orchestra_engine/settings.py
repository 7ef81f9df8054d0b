"""The one place where `ORCHESTRA_*` environment variables are read."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, TypeVar

import platformdirs
from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError

from orchestra_engine.errors import InputError

Fields = TypeVar("Fields", bound=BaseModel)


class Settings(BaseModel):
    """Each field comes from the variable of its name, as `threads` from ORCHESTRA_THREADS."""

    model_config = ConfigDict(defer_build=True, frozen=True)

    model: str = ""
    """The fast model. Empty means the built-in default."""
    deep_model: str = "none"
    """The deep model."""
    api_key: str | None = Field(None, repr=False)
    """The key that Orchestra's own servers ask of their clients."""
    api_keys: str = Field("", repr=False)
    """Keys for hosted models, as `HOST=KEY` or `HOST:PORT=KEY`, separated by commas."""
    cache_dir: Path = Field(default_factory=lambda: platformdirs.user_cache_path("orchestra"))
    """The folder for what can be rebuilt, such as packed weights and indexes."""
    data_dir: Path = Field(default_factory=lambda: platformdirs.user_data_path("orchestra"))
    """The folder for what cannot be rebuilt, such as traces and trained denoisers."""
    device: str = "auto"
    """The device that local models run on."""
    cache_tokens: PositiveInt | None = None
    """The size of a local model's KV cache, in tokens."""
    instruction_set: str | None = None
    """The CPU kernels to use, in place of the fastest that this CPU can run."""
    threads: PositiveInt | None = None
    """How many threads a local model or an encoder uses."""
    mcp_gateways: str = ""
    """Set by an MCP gateway for its servers, so that a gateway which starts itself is noticed."""


def read_settings() -> Settings:
    return read_variables(Settings)


def read_variables(kind: type[Fields], **given: Any) -> Fields:
    """Fills the fields that are not given from their variables. An empty variable is unset."""
    found = {name: value for name in kind.model_fields if (value := os.getenv(_variable(name)))}
    try:
        return kind.model_validate(found | given)
    except ValidationError as error:
        fault = error.errors()[0]
        name = _variable(str(fault["loc"][0]))
        raise InputError(f"{name} is {fault['input']!r}. {fault['msg']}.") from error


def _variable(field: str) -> str:
    return f"ORCHESTRA_{field.upper()}"
