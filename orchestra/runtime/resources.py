"""What an orchestra loads once and lends to every run: models, encoders and shared values."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, TypeVar, cast
from weakref import WeakValueDictionary

import anyio
from anyio.lowlevel import RunVar

from orchestra_engine.errors import InputError
from orchestra_engine.protocols import Capabilities, Encoder, Model

if TYPE_CHECKING:
    from orchestra_engine.local.options import Options

T = TypeVar("T")


class ModelSlot:
    """A model, or the name of one, that is opened on first use."""

    def __init__(self, choice: Model | str) -> None:
        if not isinstance(choice, str) and not hasattr(choice, "stream"):
            raise InputError(
                f"The model is {choice!r}. Give a hub id, a folder, NAME@URL, None or a Model."
            )
        self.choice = choice
        self._lock = threading.Lock()
        self._model: Model | None = None
        self.capabilities: Capabilities | None = None

    @property
    def model(self) -> Model:
        with self._lock:
            if self._model is None:
                choice = self.choice
                self._model = open_model(choice) if isinstance(choice, str) else choice
            return self._model

    async def load(self) -> Capabilities:
        self.capabilities = await self.model.load()
        return self.capabilities

    async def is_small(self) -> bool:
        """Whether the model is small, without loading its weights if it can tell."""
        if self.capabilities is None and hasattr(self.model, "is_small"):
            return bool(await self.model.is_small())
        return (self.capabilities or await self.load()).small

    async def aclose(self) -> None:
        """Closes a model that was opened here. One that was handed in belongs to the caller."""
        model, self._model, self.capabilities = self._model, None, None
        if model is not None and isinstance(self.choice, str):
            await model.aclose()


def open_model(choice: str) -> Model:
    """Creates a model from a hub id, a folder or NAME@URL. "" means the default model."""
    name, separator, rest = choice.partition("@http")
    if separator:
        from orchestra_engine.hosted import HostedModel

        return HostedModel(name, f"http{rest}")
    if "://" in choice:
        raise InputError("The model is a bare URL. Give NAME@URL, with an http or https URL.")
    from orchestra_engine.hub import DEFAULT_MODEL
    from orchestra_engine.local.model import LocalModel

    return LocalModel(choice or DEFAULT_MODEL)


class OnceCache:
    """Loads each key once, in a thread, however many tasks and event loops ask for it.

    Past `capacity` keys, the one used longest ago is forgotten.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._values: dict[Hashable, Any] = {}
        self._guard = threading.Lock()
        self._thread_locks: WeakValueDictionary[Hashable, threading.Lock] = WeakValueDictionary()

    def get(self, key: Hashable) -> Any:
        """Returns a loaded value and marks it as recently used, or raises KeyError."""
        with self._guard:
            value = self._values[key] = self._values.pop(key)
            return value

    async def load(self, key: Hashable, load: Callable[[], T]) -> T:
        """Returns the key's value, calling `load` in a thread if it is not cached.

        A cancelled load runs to its end in its thread, and the next caller gets the value.
        """
        if _task_locks.get(None) is None:
            _task_locks.set(WeakValueDictionary())
        # Tasks queue here, so that a fan-out does not park a thread each.
        async with _task_locks.get().setdefault((self, key), anyio.Lock()):
            return await anyio.to_thread.run_sync(self._load, key, load, abandon_on_cancel=True)

    def clear(self) -> None:
        with self._guard:
            self._values.clear()

    def _load(self, key: Hashable, load: Callable[[], T]) -> T:
        with self._guard:
            lock = self._thread_locks.setdefault(key, threading.Lock())
        with lock:
            try:
                return cast(T, self.get(key))
            except KeyError:
                pass
            value = load()
            with self._guard:
                self._values[key] = value
                if len(self._values) > self._capacity:
                    del self._values[next(iter(self._values))]
            return value


_task_locks: RunVar[WeakValueDictionary[Hashable, anyio.Lock]] = RunVar("orchestra_task_locks")


class Resources:
    def __init__(self, models: dict[str, ModelSlot], uses_encoders: bool) -> None:
        self.models = models
        self.uses_encoders = uses_encoders
        self.encoders: dict[str, Encoder] = {}
        self.shared = OnceCache(capacity=256)
        self._denoisers: dict[str, ModelSlot] = {}

    def slot(self, tier: str) -> ModelSlot:
        if tier not in self.models:
            option = "deep_model" if tier == "deep" else "model"
            raise InputError(
                f"This step needs a {tier} model, and there is none. "
                f"Name one with {option}= or --{option.replace('_', '-')}."
            )
        return self.models[tier]

    def denoiser(self, backbone: str) -> ModelSlot:
        """The record denoiser on that encoder. It runs with the options of a local fast model."""
        if backbone not in self._denoisers:
            from orchestra_engine.local.records.model import RecordModel

            model = RecordModel(backbone, **self.local_options().model_dump())
            self._denoisers.setdefault(backbone, ModelSlot(model))
        return self._denoisers[backbone]

    def local_options(self) -> Options:
        from orchestra_engine.local.options import Options

        fast = self.models.get("fast")
        options = getattr(fast and fast.choice, "options", None)
        return options if isinstance(options, Options) else Options()

    async def aclose(self) -> None:
        while self._denoisers:
            await self._denoisers.popitem()[1].model.aclose()
        self.shared.clear()
        self.encoders.clear()
        for slot in self.models.values():
            await slot.aclose()
