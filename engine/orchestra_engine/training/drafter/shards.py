"""The backbone's answers on disk, with its states, a few dozen prompts to a file."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from orchestra_engine.request import Request

FORMAT = 1
PROMPTS_PER_SHARD = 64


@dataclass(frozen=True)
class RecordedAnswer:
    tokens: NDArray[np.int32]
    """The prompt, the answer, and the stop token if the model wrote one."""
    prompt_length: int
    picked: NDArray[np.int32]
    """The positions of the tokens that the model picked. The answer's other tokens were pinned."""
    states: NDArray[np.float16]
    """The RMS-normalised hidden states that predicted each pick, [picked, taps, hidden]."""


def plan_shards(folder: Path, requests: Sequence[Request]) -> dict[Path, Sequence[Request]]:
    """Splits the requests into shards, and returns each shard's requests by its path.

    A file is named after its prompts, so a run can resume and only new prompts are answered.
    """
    plan = {}
    for start in range(0, len(requests), PROMPTS_PER_SHARD):
        part = requests[start : start + PROMPTS_PER_SHARD]
        facts = [
            (r.messages, r.opening, r.max_tokens, r.tools, r.tool_choice, r.format) for r in part
        ]
        name = hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]
        plan[folder / f"answers-v{FORMAT}-{name}.safetensors"] = part
    return plan


def write_shard(path: Path, answers: Sequence[RecordedAnswer]) -> None:
    tensors: dict[str, NDArray[Any]] = {}
    for index, answer in enumerate(answers):
        tensors[f"{index}.prompt"] = answer.tokens[: answer.prompt_length]
        tensors[f"{index}.answer"] = answer.tokens[answer.prompt_length :]
        tensors[f"{index}.picked"], tensors[f"{index}.states"] = answer.picked, answer.states
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(tensors, path.with_suffix(".partial"))
    path.with_suffix(".partial").replace(path)


def read_shard(path: Path) -> Iterator[RecordedAnswer]:
    tensors = load_file(path)
    for index in range(len(tensors) // 4):
        prompt, answer, picked, states = (
            tensors[f"{index}.{name}"] for name in ("prompt", "answer", "picked", "states")
        )
        yield RecordedAnswer(np.concatenate([prompt, answer]), len(prompt), picked, states)
