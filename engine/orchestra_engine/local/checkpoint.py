"""A checkpoint's JSON files and weights, under Llama's tensor names."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from orchestra_engine.errors import ModelLoadError
from orchestra_engine.hub import find_file, require_file
from orchestra_engine.local.architecture import Architecture
from orchestra_engine.local.bfloat16 import widen
from orchestra_engine.local.passes import Floats

EMBEDDING = "model.embed_tokens.weight"
_FLOATS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


def read_json(model: str, filename: str, *, required: bool = False) -> dict[str, Any]:
    """Reads one of a model's JSON files. An optional file that is absent gives an empty dict."""
    path = require_file(model, filename) if required else find_file(model, filename)
    try:
        content = json.loads(path.read_bytes()) if path else {}
    except (ValueError, RecursionError) as error:
        raise ModelLoadError(f"{path} is not JSON ({error}). Download it again.") from error
    if not isinstance(content, dict):
        raise ModelLoadError(f"{path} is not a JSON object. Download it again.")
    return content


@dataclass(frozen=True)
class Module:
    """A stored matrix, and the factor that folds the model's multipliers into it."""

    name: str
    outputs: int
    inputs: int
    factor: float = 1.0


@dataclass(frozen=True)
class Projection:
    weight: Floats
    """[outputs, inputs]"""
    bias: Floats | None = None


@dataclass(frozen=True, kw_only=True)
class Layer:
    qkv: Projection
    output: Projection
    gate_up: Projection
    down: Projection


class Tensors:
    """A model's safetensors files. `stored_name` turns our name for a tensor into theirs."""

    def __init__(self, model: str, stored_name: Callable[[str], str] = str) -> None:
        self.model, self._stored_name = model, stored_name
        whole = find_file(model, "model.safetensors")
        index = {} if whole else read_json(model, "model.safetensors.index.json")
        shards = sorted(set(index.get("weight_map", {}).values())) or ["model.safetensors"]
        self.files = [require_file(model, shard) for shard in shards]
        self._file_of: dict[str, Path] = {}
        self._headers: dict[Path, tuple[int, dict[str, Any]]] = {}
        """Where each file's data begins, and its table of tensors."""
        for path in self.files:
            try:
                with safe_open(path, "np") as file:
                    self._file_of.update(dict.fromkeys(file.keys(), path))
            except (SafetensorError, OSError) as error:
                raise ModelLoadError(f"{path} is damaged ({error}). Download it again.") from error
            with path.open("rb") as raw:
                size = int.from_bytes(raw.read(8), "little")
                self._headers[path] = 8 + size, json.loads(raw.read(size))

    def has(self, name: str) -> bool:
        return self._stored_name(name) in self._file_of

    def read(self, name: str, *shape: int) -> NDArray[Any]:
        """Reads a tensor in its stored precision, after checking its shape."""
        import ml_dtypes  # noqa: F401  (it teaches numpy bfloat16, and is slow to import)

        stored = self._checked(name, shape)
        with safe_open(self._file_of[stored], "np") as file:
            tensor: NDArray[Any] = file.get_tensor(stored)
        return tensor

    def floats(self, name: str, *shape: int) -> Floats:
        return self._first_floats(self._checked(name, shape), math.prod(shape)).reshape(shape)

    def first_rows(self, ending: str) -> bytes:
        """Returns the first row of each matrix whose name has this suffix, as bytes.

        These rows are enough to tell a model from its fine-tunes.
        """
        names = (name for name in sorted(self._file_of) if name.endswith(ending))
        rows = (self._first_floats(n, math.prod(self._entry(n)["shape"][1:])) for n in names)
        return b"".join(row.tobytes() for row in rows)

    def _entry(self, stored: str) -> Any:
        return self._headers[self._file_of[stored]][1][stored]

    def _checked(self, name: str, shape: tuple[int, ...]) -> str:
        stored = self._stored_name(name)
        if stored not in self._file_of:
            raise ModelLoadError(
                f"{self.model} has no tensor {stored}. Choose an unquantised checkpoint."
            )
        entry = self._entry(stored)
        if entry["dtype"] not in _FLOATS or tuple(entry["shape"]) != shape:
            raise self._mismatch_error(stored, shape)
        return stored

    def _first_floats(self, stored: str, count: int) -> Floats:
        path, entry = self._file_of[stored], self._entry(stored)
        if entry["dtype"] not in _FLOATS:
            raise self._mismatch_error(stored, entry["shape"])
        offset = self._headers[path][0] + entry["data_offsets"][0]
        values = np.fromfile(path, _FLOATS[entry["dtype"]], count, offset=offset)
        return widen(values) if entry["dtype"] == "BF16" else values.astype(np.float32)

    def _mismatch_error(self, stored: str, shape: tuple[int, ...]) -> ModelLoadError:
        entry = self._entry(stored)
        return ModelLoadError(
            f"{stored} of {self.model} is {entry['dtype']} {entry['shape']}, and its "
            f"config.json implies floats {list(shape)}. Choose an unquantised checkpoint."
        )


class Checkpoint(Tensors):
    """A decoder's weights. `stored_name` turns a Llama tensor name into this checkpoint's."""

    def __init__(
        self, model: str, architecture: Architecture, stored_name: Callable[[str], str] = str
    ) -> None:
        super().__init__(model, stored_name)
        self.architecture = architecture
        self._tables: WeakValueDictionary[str, NDArray[Any]] = WeakValueDictionary()

    @property
    def qk_norm(self) -> bool:
        return self.has("model.layers.0.self_attn.q_norm.weight")

    def embedding(self) -> NDArray[Any]:
        """The embedding matrix, [vocabulary, hidden], in its stored precision.

        All callers share it.
        """
        if (table := self._tables.get(EMBEDDING)) is None:
            a = self.architecture
            table = self._tables[EMBEDDING] = self.read(EMBEDDING, a.vocabulary, a.hidden)
        return table

    def head(self) -> NDArray[Any]:
        if not self.has("lm_head.weight"):
            return self.embedding()
        return self.read("lm_head.weight", self.architecture.vocabulary, self.architecture.hidden)

    def final_gain(self) -> Floats:
        gain = self.read("model.norm.weight", self.architecture.hidden).astype(np.float32)
        return gain * np.float32(self.architecture.multipliers.logits)

    def gains(self, index: int) -> list[Floats]:
        """Returns a layer's norm weights: attention, MLP, q and k (ones where it has none)."""
        a, prefix = self.architecture, f"model.layers.{index}"
        gains = [
            self.read(f"{prefix}.{name}_layernorm.weight", a.hidden)
            for name in ("input", "post_attention")
        ] + [
            self.read(f"{prefix}.self_attn.{name}_norm.weight", a.head_dim)
            if self.qk_norm
            else np.ones(a.head_dim)
            for name in "qk"
        ]
        return [gain.astype(np.float32) for gain in gains]

    def modules(self, index: int) -> list[list[Module]]:
        """Returns, for each of a `Layer`'s fused matrices, the stored modules that it stacks."""
        a, prefix = self.architecture, f"model.layers.{index}"
        queries, keys, scales = a.heads * a.head_dim, a.kv_heads * a.head_dim, a.multipliers
        qkv = [
            Module(f"{prefix}.self_attn.q_proj", queries, a.hidden, scales.query),
            *(Module(f"{prefix}.self_attn.{name}_proj", keys, a.hidden) for name in "kv"),
        ]
        output = Module(f"{prefix}.self_attn.o_proj", a.hidden, queries, scales.residual)
        if self.has(f"{prefix}.shared_mlp.input_linear.weight"):
            gate_up = [Module(f"{prefix}.shared_mlp.input_linear", 2 * a.inner, a.hidden)]
            down = f"{prefix}.shared_mlp.output_linear"
        else:
            gate_up = [Module(f"{prefix}.mlp.{n}_proj", a.inner, a.hidden) for n in ("gate", "up")]
            down = f"{prefix}.mlp.down_proj"
        return [qkv, [output], gate_up, [Module(down, a.hidden, a.inner, scales.residual)]]

    def layer(self, index: int) -> Layer:
        qkv, output, gate_up, down = map(self._stack, self.modules(index))
        return Layer(qkv=qkv, output=output, gate_up=gate_up, down=down)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of a sample of every matrix, which tells these weights from a fine-tune's."""
        sample = self.first_rows("proj.weight") + self.final_gain().tobytes()
        return hashlib.sha256(sample).hexdigest()[:16]

    def _stack(self, modules: list[Module]) -> Projection:
        def scaled(module: Module, part: str, *shape: int) -> Floats:
            stored = self.read(f"{module.name}.{part}", module.outputs, *shape)
            return stored.astype(np.float32) * np.float32(module.factor)

        weight = np.concatenate([scaled(module, "weight", module.inputs) for module in modules])
        if not self.has(f"{modules[0].name}.bias"):
            return Projection(weight)
        return Projection(weight, np.concatenate([scaled(module, "bias") for module in modules]))
