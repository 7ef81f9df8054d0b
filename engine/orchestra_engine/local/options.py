"""How a local model is run."""

from __future__ import annotations

from typing import Literal

from pydantic import ConfigDict, NonNegativeInt, PositiveInt

from orchestra_engine.local.diffusion_options import DiffusionOptions

SMALL_PARAMETERS = 2_500_000_000
Precision = Literal["auto", "int8", "float32", "bfloat16"]


class Options(DiffusionOptions):
    """The local engine's options.

    A field that is None comes from its `ORCHESTRA_*` variable, or else is chosen for the machine.

    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    device: str | None = None
    precision: Precision = "auto"
    threads: PositiveInt | None = None
    cache_tokens: PositiveInt | None = None
    max_batch: PositiveInt = 32
    max_queue: PositiveInt = 4096
    small: bool | None = None
    """For `Capabilities.small`. By default, whether it has under 2.5 billion parameters."""
    denoiser: str = "auto"
    """A file, `auto` for the one trained on this backbone, or `none` for prompt lookup alone."""
    max_draft: NonNegativeInt | None = None
    """The most draft tokens in a pass. 0 decodes one token a pass."""

    def is_small(self, parameters: int) -> bool:
        return parameters < SMALL_PARAMETERS if self.small is None else self.small
