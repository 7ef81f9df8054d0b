"""Traces a transformers checkpoint to an ONNX graph whose weights are inputs. It needs torch."""

from __future__ import annotations

import io
import json
import lzma
import sys
import threading
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
import transformers
from numpy.typing import NDArray

from orchestra_engine.encoders.graphs import graph_file, purpose
from orchestra_engine.hub import require_file

OPSET = 20
_LOADERS = {
    "embed": "AutoModel",
    "score": "AutoModelForSequenceClassification",
}

# Loading and tracing both change process-wide state, such as torch's default dtype.
_EXPORTING = threading.Lock()


class _OneOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, inputs: list[str]) -> None:
        super().__init__()
        self.model = model
        self._inputs = inputs

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.model(**dict(zip(self._inputs, tensors, strict=True)))[0]


def export(folder: Path) -> tuple[onnx.ModelProto, dict[str, NDArray[Any]]]:
    """Returns the graph, from tokens to logits or hidden states, and the weights that it names."""
    config = json.loads((folder / "config.json").read_bytes())
    loader = getattr(transformers, _LOADERS[purpose(config)])
    inputs = ["input_ids", "attention_mask"]
    if purpose(config) != "embed" and config.get("type_vocab_size", 0) > 1:
        inputs.append("token_type_ids")
    transformers.logging.disable_progress_bar()
    traced = io.BytesIO()
    with _EXPORTING, warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # tracing warns that it may fix shapes; checked below
        model = loader.from_pretrained(
            folder, trust_remote_code=False, dtype=torch.float32, attn_implementation="eager"
        )
        network = _OneOutput(model, inputs).eval()
        torch.onnx.export(
            network,
            _example(2, 9)[: len(inputs)],
            traced,  # type: ignore[arg-type]
            dynamo=False,  # it takes a few seconds, and no further package
            export_params=False,
            do_constant_folding=False,
            opset_version=OPSET,
            input_names=inputs,
            output_names=["output"],
            dynamic_axes={name: {0: "batch", 1: "tokens"} for name in inputs},
        )
        other = _example(3, 21)[: len(inputs)]
        expected = network(*other).numpy()
    graph = _tidy(onnx.load_from_string(traced.getvalue()))
    weights = {name: tensor.numpy() for name, tensor in model.state_dict().items()}

    given = weights | {name: tensor.numpy() for name, tensor in zip(inputs, other, strict=True)}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
    [found] = session.run(None, {each.name: given[each.name] for each in graph.graph.input})
    if not np.allclose(found, expected, rtol=0.01, atol=0.01):
        raise ValueError("its architecture does not export to ONNX")
    return graph, weights


def _example(batch: int, length: int) -> tuple[torch.Tensor, ...]:
    ids = torch.arange(batch * length).reshape(batch, length) % 20 + 5
    mask = torch.ones_like(ids)
    mask[-1, length // 2 :] = 0
    return ids, mask, ids % 2


def _tidy(model: onnx.ModelProto) -> onnx.ModelProto:
    """Names weights as the checkpoint does, and numbers the rest, which makes the file small."""
    graph = model.graph
    names = {each.name: each.name.removeprefix("model.") for each in [*graph.input, *graph.output]}
    names[""] = ""  # an optional input that is left out
    for value in graph.input:
        value.name = names[value.name]
    graph.output[0].type.tensor_type.ClearField("shape")
    graphs = [graph]
    for each in graphs:  # a branch is a graph within a node, and reads the values around it
        for node in each.node:
            node.ClearField("name")
            graphs += [attribute.g for attribute in node.attribute if attribute.HasField("g")]
            for values in (node.input, node.output):
                values[:] = [names.setdefault(name, str(len(names))) for name in values]
        for value in each.output:
            value.name = names[value.name]
    return model


if __name__ == "__main__":
    for name in sys.argv[1:]:
        require_file(name, "model.safetensors")
        config_file = require_file(name, "config.json")
        target = graph_file(json.loads(config_file.read_bytes()))
        target.write_bytes(lzma.compress(export(config_file.parent)[0].SerializeToString()))
        print(name, target.name)
