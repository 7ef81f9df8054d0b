"""The errors that Orchestra raises on purpose. Each message is one line: fact, value, remedy.

OrchestraError
├── InputError              the caller can mend it; the CLI exits 2, the server answers 400
│   ├── ContextWindowError
│   └── UnsupportedError
├── LimitError              a run passed its limit on steps, tokens or cost
└── ModelError              the model failed
    ├── ModelLoadError
    └── OverloadedError     worth retrying later
"""


class OrchestraError(Exception):
    """The base of every error that Orchestra raises on purpose."""


class InputError(OrchestraError, ValueError):
    """An argument, file or request is wrong."""


class ContextWindowError(InputError):
    """The prompt does not fit the model."""


class UnsupportedError(InputError):
    """The request is well formed, but this model cannot honour it."""


class ModelError(OrchestraError):
    """A model failed to answer."""


class ModelLoadError(ModelError):
    """A model could not be found, downloaded or read."""


class OverloadedError(ModelError):
    """A queue is full. The same request may succeed later."""
