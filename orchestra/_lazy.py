"""Imports each public name on first use, so that a command pays only for what it runs."""

from __future__ import annotations

import ast
from collections.abc import Callable
from importlib import import_module
from pathlib import Path


def lazy_exports(file: str) -> tuple[Callable[[str], object], list[str]]:
    """A module's `__getattr__` and `__all__`, from the imports that it shows to type checkers."""
    tree = ast.parse(Path(file).read_bytes())
    homes = {
        alias.name: node.module
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module
        for alias in node.names
        if alias.asname == alias.name
    }

    def get(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module 'orchestra' has no attribute {name!r}")
        return getattr(import_module(homes[name]), name)

    return get, sorted(homes)
