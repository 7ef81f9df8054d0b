"""Imports what a user names as MODULE:NAME."""

from __future__ import annotations

import sys
import traceback
from importlib import import_module
from pathlib import Path
from typing import Any

from orchestra_engine.errors import InputError


def import_target(target: str, folder: Path) -> Any:
    """The module is looked for in `folder` first."""
    module_name, _, name = target.partition(":")
    module_name = module_name.removesuffix(".py").removeprefix("./").replace("/", ".")
    if not name or not all(module_name.split(".")):
        raise InputError(
            f"{target!r} is not MODULE:NAME. Give a module below this folder, as in "
            "my_module:app. To choose a model, use --model."
        )
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        module = import_module(module_name)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = "" if frame.filename.startswith("<") else f" at {frame.filename}:{frame.lineno}"
        raise InputError(
            f"Cannot import {module_name}: {type(error).__name__}: {error}{place}. "
            "Mend it, or run from the folder that holds it."
        ) from error
    if not hasattr(module, name):
        raise InputError(f"The module {module_name} has no {name!r}. Check the name.")
    return getattr(module, name)
