"""The fields of a skill that no slot can hold. The causal model writes them, with an adapter."""

from __future__ import annotations

import math
import shutil
import tempfile
import weakref
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestra_agents.context import Context
from orchestra_agents.skills.folder import ADAPTER_FILES
from orchestra_agents.skills.manifest import Written
from orchestra_agents.skills.shorthand import Shorthand
from orchestra_engine.completion import Completion
from orchestra_engine.errors import ContextWindowError, InputError


class FieldWriter:
    def __init__(self, written: Written, whole: Shorthand, files: Mapping[str, bytes]) -> None:
        self.fields, self._written = written.fields, written
        self._shorthand = whole.of_fields(written.fields)
        # The engine reads an adapter from a folder, and the skill's own may be replaced.
        self._adapter = tempfile.mkdtemp(prefix="orchestra-adapter-")
        weakref.finalize(self, shutil.rmtree, self._adapter, ignore_errors=True)
        for name in ADAPTER_FILES:
            Path(self._adapter, name).write_bytes(files[name])

    async def write(self, ctx: Context, text: str) -> Completion:
        if not ctx.has_model():
            raise InputError(
                f"The skill writes {', '.join(self.fields):.100} with {self._written.backbone}, "
                "and there is no model. Name that one with model= or --model."
            )
        request = replace(
            self._shorthand.request(text),
            adapter=self._adapter,
            logprobs=True,
            max_tokens=self._written.max_tokens,
        )
        try:
            return await ctx.complete(request)
        except ContextWindowError:
            return Completion(text="", finish_reason="length")

    def read(self, completion: Completion) -> tuple[dict[str, Any], float | None]:
        """Returns the written fields, and the completion's probability (None if it was cut off)."""
        is_cut = completion.finish_reason != "stop"
        record = self._shorthand.read("{}" if is_cut else completion.text)
        if is_cut or completion.closed_early:
            return record, None
        return record, math.exp(sum(token.logprob for token in completion.logprobs))
