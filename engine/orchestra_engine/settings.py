"""Settings that come from `ORCHESTRA_*` environment variables."""

from __future__ import annotations

from pathlib import Path

import platformdirs
from pydantic import Field, PositiveInt, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from orchestra_engine.errors import InputError


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="ORCHESTRA_", env_ignore_empty=True)

    cache_dir: Path = Field(default_factory=lambda: platformdirs.user_cache_path("orchestra"))
    """What can be made again: packed weights and indexes."""
    data_dir: Path = Field(default_factory=lambda: platformdirs.user_data_path("orchestra"))
    """What cannot: traces and trained denoisers."""
    device: str = "auto"
    cache_tokens: PositiveInt | None = None
    instruction_set: str | None = None
    threads: PositiveInt | None = None


def read_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        fault = error.errors()[0]
        name = f"ORCHESTRA_{str(fault['loc'][0]).upper()}"
        raise InputError(f"{name} is {fault['input']!r}. {fault['msg']}.") from error
