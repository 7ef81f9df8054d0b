"""A skill's tensors: an adapter for the backbone, the slots' embeddings, and one linear head."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, deserialize
from safetensors.numpy import save

from orchestra_engine.errors import ModelLoadError
from orchestra_engine.local.adapter import MAX_RANK, Adapter, Update
from orchestra_engine.local.bfloat16 import widen
from orchestra_engine.local.checkpoint import Projection
from orchestra_engine.local.passes import Floats
from orchestra_engine.local.records.backbone import MATRICES, Backbone
from orchestra_engine.local.records.layout import Layout
from orchestra_engine.slots import SlotForm

_TYPES = {"BF16": np.uint16, "F32": np.float32, "U8": np.uint8}


@dataclass(frozen=True)
class SkillWeights:
    adapter: Adapter
    embeddings: Floats
    head: Projection


def write_weights(weights: SkillWeights, backbone: Backbone) -> bytes:
    import ml_dtypes  # slow to import

    assert weights.head.bias is not None
    tensors: dict[str, NDArray[Any]] = {
        f"layers.{index}.{name}.{side}": matrix.astype(ml_dtypes.bfloat16)
        for index, layer in enumerate(weights.adapter.layers)
        for name, update in zip(MATRICES, layer, strict=True)
        for side, matrix in update._asdict().items()
    }
    tensors["embeddings"] = weights.embeddings
    tensors["head.weight"], tensors["head.bias"] = weights.head.weight, weights.head.bias
    tensors["fingerprint"] = np.frombuffer(backbone.fingerprint.encode(), np.uint8)
    return save(tensors)


def read_weights(form: SlotForm, backbone: Backbone) -> SkillWeights:
    try:
        tensors = {
            name: np.frombuffer(stored["data"], _TYPES[stored["dtype"]]).reshape(stored["shape"])
            for name, stored in deserialize(form.weights)
        }
        if tensors["fingerprint"].tobytes() != backbone.fingerprint.encode():
            raise ModelLoadError(
                f"The skill was taught on other weights than {backbone.name} now has. Restore "
                "those, or teach it again."
            )
        return _checked(tensors, Layout(form.slots), backbone)
    except (SafetensorError, KeyError) as error:
        raise ModelLoadError(
            f"The skill's weights do not fit its slots, at {error}. Teach it again."
        ) from error


def _checked(tensors: dict[str, NDArray[Any]], layout: Layout, backbone: Backbone) -> SkillWeights:
    def take(name: str, *shape: int) -> Floats:
        if tensors[name].shape != shape:
            raise KeyError(name)
        stored = tensors[name]
        return widen(stored) if stored.dtype == np.uint16 else stored.astype(np.float32)

    def update(name: str, outputs: int, inputs: int) -> Update:
        rank = min(len(tensors[f"{name}.down"]), MAX_RANK)
        return Update(take(f"{name}.down", rank, inputs), take(f"{name}.up", outputs, rank))

    named = [*zip(MATRICES, backbone.shapes, strict=True)]
    layers = [
        [update(f"layers.{index}.{name}", *shape) for name, shape in named]
        for index in range(backbone.layers)
    ]
    width, hidden = layout.logits.stop, backbone.hidden
    head = Projection(take("head.weight", width, hidden), take("head.bias", width))
    return SkillWeights(Adapter(b"", layers), take("embeddings", layout.entries, hidden), head)
