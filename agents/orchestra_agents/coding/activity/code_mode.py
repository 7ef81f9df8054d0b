"""The tool calls inside the JavaScript that Codex's code mode sends."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

_STRING = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|`(?:[^`\\]|\\.)*+`"""
_TOKEN = re.compile(rf"{_STRING}|//[^\n]*|[\w$]+|\S", re.S)


def inner_calls(script: str) -> Sequence[tuple[str, Mapping[str, Any]]]:
    """Returns each `tools.NAME(...)` call, with its arguments that are literals or constants."""
    tokens = [*_TOKEN.findall(script), "", "", "", ""]
    calls: list[tuple[str, dict[str, Any]]] = []
    constants: dict[str, str] = {}
    depth = 0  # of parentheses, inside a call
    for index, token in enumerate(tokens[:-4]):
        after = tokens[index + 1 : index + 5]
        if token == "tools" and after[0] == "." and after[2] == "(":
            text = _value(after[3], constants)
            calls.append((after[1], {} if text is None else {"input": text}))
            depth = 0
        elif token in "()":
            depth = depth + 1 if token == "(" and (depth or tokens[index - 3] == "tools") else depth
            depth -= token == ")" and depth > 0
        elif after[0] == "=" or (depth and after[0] == ":"):
            value = _value(after[1], constants)
            if after[1:4] == ["String", ".", "raw"]:
                value = tokens[index + 5][1:-1]
            if value is not None:
                (constants if after[0] == "=" else calls[-1][1])[token.strip("\"'")] = value
        elif depth and token in constants and after[0] in (",", "}"):
            calls[-1][1].setdefault(token, constants[token])
    return calls


def _value(token: str, constants: dict[str, str]) -> str | None:
    if len(token) > 1 and token[0] in "\"'`":
        return re.sub(r"\\(u[0-9a-fA-F]{4}|.)", _unescaped, token[1:-1], flags=re.S)
    return token if token.isdigit() else constants.get(token)


def _unescaped(escape: re.Match[str]) -> str:
    is_json = len(escape[1]) > 1 or escape[1] in "nrtbf"
    return str(json.loads(f'"{escape[0]}"')) if is_json else escape[1]
