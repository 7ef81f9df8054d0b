"""Keeps what compactions omit, and gives it back through the `recall` tool."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock

from orchestra_agents.coding.transcripts import Turn
from orchestra_engine.errors import InputError

FORMAT, VERSION = "orchestra-archive", 1
PAGE_CHARACTERS = 12_000

RECALL_TOOL: dict[str, Any] = {
    "type": "function",
    "function": {
        "name": "recall",
        "description": (
            "Get back text that was omitted from this conversation. Give a step number from a "
            "marker such as [... recall 12] or [Steps 3-9 omitted], or words to search for, or "
            "both. The text is as it was then: files may have changed since."
        ),
        "parameters": {
            "type": "object",
            "properties": {
                "step": {"type": "integer", "description": "The step to return."},
                "query": {"type": "string", "description": "Only lines with all of these words."},
                "offset": {"type": "integer", "description": "Where to go on in a long answer."},
            },
            "additionalProperties": False,
        },
    },
}


def step_text(step: Turn) -> str:
    """Returns a step's readable text, with a label such as `[assistant]` above each part."""
    parts = [
        f"[assistant{' reasoning' if text.kind == 'reasoning' else ''}]\n{text.value}"
        for text in step.texts
        if text.kind in ("said", "reasoning") and text.value
    ]
    for call in step.calls:
        if call.source:
            values = (f"{key}: {_plain(value)}" for key, value in call.arguments.items())
            parts.append("\n".join([f"[call of {call.name}]", *values]))
        if call.is_answered:
            parts.append(f"[output of {call.name}]\n{call.output}")
    owned = {text for call in step.calls for text in call.results}
    parts += [f"[output]\n{t.value}" for t in step.texts if t.kind == "result" and t not in owned]
    return "\n".join(parts)


class Archive:
    """The omitted steps of one conversation, over any number of compactions."""

    def __init__(self, steps: Mapping[int, str] | None = None) -> None:
        self.steps = dict(steps or {})

    def add(self, omitted: Mapping[int, str]) -> None:
        """Adds the steps in a compaction's `omitted`."""
        for number, text in omitted.items():
            known = self.steps.get(number, text)
            if not (text.startswith(known) or known.startswith(text)):  # a latest step can grow
                raise InputError(
                    f"The archive already holds a different step {number}, so it belongs to "
                    "another conversation. Use one archive for each."
                )
        for number, text in omitted.items():
            self.steps[number] = max(text, self.steps.get(number, ""), key=len)

    def recall(self, step: int | None = None, query: str | None = None, offset: int = 0) -> str:
        """Answers a call of the `recall` tool.

        The caller is a model, so a wrong argument gets advice instead of an exception.
        """
        try:
            number, start = None if step is None else int(step), max(0, int(offset or 0))
        except (TypeError, ValueError, OverflowError):
            return "step and offset must be whole numbers."
        words = str(query or "").casefold().split()
        if number is None and not words:
            return "Give a step number, or words to search for."
        if number is not None and number not in self.steps:
            return f"Nothing was omitted from step {number}, or there is no such step."
        numbers = sorted(self.steps, reverse=True) if number is None else [number]
        if words:
            text = "\n".join(
                f"step {at}: {_around(line, words[0])}"
                for at in numbers
                for line in self.steps[at].split("\n")
                if all(word in line.casefold() for word in words)
            )
        else:
            text = self.steps[numbers[0]]
        stop = start + PAGE_CHARACTERS
        if stop < len(text):
            return f"{text[start:stop]}\n[{len(text) - stop} more characters: use offset {stop}]"
        return text[start:] or "No omitted text matches."

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Archive:
        try:
            saved = json.loads(Path(path).read_bytes())
            if saved["format"] != FORMAT:
                raise ValueError
            if saved["version"] > VERSION:
                raise InputError(f"{path} is an archive of a later version. Upgrade Orchestra.")
            return cls({int(number): str(text) for number, text in saved["steps"].items()})
        except InputError:
            raise
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(
                f"{path} is not an archive of omitted steps. Name another file."
            ) from error

    def save(self, path: str | os.PathLike[str]) -> None:
        """Add these steps to the file's, which other processes may be adding to as well.

        The file is replaced in one move, so a crash leaves the old one whole.
        """
        target = Path(path).resolve()
        lock = FileLock(target.with_name(f".{target.name}.lock"))
        try:
            with tempfile.TemporaryDirectory(dir=target.parent) as folder, lock:
                is_new = not target.is_file() or not target.stat().st_size
                merged = Archive() if is_new else Archive.load(path)
                merged.add(self.steps)
                steps = dict(sorted(merged.steps.items()))
                saved = {"format": FORMAT, "version": VERSION, "steps": steps}
                draft = Path(folder, "archive")
                draft.touch(mode=0o600)
                draft.write_text(json.dumps(saved, indent=0), encoding="ascii")
                draft.replace(target)
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}. Check the path.") from error


def _plain(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _around(line: str, word: str, width: int = 300) -> str:
    start = max(0, line.casefold().find(word) - width) if len(line) > 2 * width else 0
    return line[start : start + 2 * width]
