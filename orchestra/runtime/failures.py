"""An exception as plain data, so that a replayed call can fail as it did the first time."""

from __future__ import annotations

import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

_PLAIN = (str, int, float, bool, type(None))


@dataclass(frozen=True)
class SavedError:
    classes: list[str]
    """The exception's class and its bases, each as MODULE:NAME."""
    message: str
    arguments: list[Any]
    attributes: dict[str, Any]

    @classmethod
    def of(cls, error: Exception) -> SavedError:
        kinds = [kind for kind in type(error).__mro__ if issubclass(kind, Exception)]
        is_plain = all(isinstance(value, _PLAIN) for value in error.args)
        return cls(
            [f"{kind.__module__}:{kind.__qualname__}" for kind in kinds],
            str(error),
            list(error.args) if is_plain else [str(error)],
            {name: value for name, value in vars(error).items() if isinstance(value, _PLAIN)},
        )

    def error(self) -> Exception:
        """Rebuilds the exception, as a subclass of its most specific class that is loaded.

        Nothing is imported, and no `__init__` runs.
        """
        name = self.classes[0].rpartition(":")[2].rpartition(".")[2]
        members = {"__str__": lambda _: self.message}
        for path in self.classes:
            module, _, names = path.partition(":")
            kind: Any = sys.modules.get(module)
            for part in names.split("."):
                kind = getattr(kind, part, None)
            if isinstance(kind, type) and issubclass(kind, Exception):
                with suppress(TypeError):  # it is final, or its `__new__` needs arguments
                    alike: Any = type(name, (kind,), members | {"__module__": module})
                    error: Exception = alike.__new__(alike)
                    error.args = tuple(self.arguments)
                    vars(error).update(self.attributes)
                    return error
        return Exception(self.message)
