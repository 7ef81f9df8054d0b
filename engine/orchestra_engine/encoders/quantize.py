"""Joins a graph with its weights, and puts its linear layers in 8-bit integers.

ONNX Runtime's own dynamic quantization takes one scale for a whole batch, so a token with a large
value blurs all the others, and a text's result depends on its neighbours. Here each token has its
own scale.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

WEIGHTS_FILE = "weights.bin"
TOKEN_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
WEIGHT_LEVELS = 64
"""The largest magnitude of a quantized weight.

Without VNNI, x86 sums two products in 16 bits, and larger weights would overflow them.
"""
OUTLIER_RATIO, MAX_OUTLIERS = 6, 32
"""A column is an outlier if its peak weight is over `OUTLIER_RATIO` times the median peak.

Outliers stay in floats, since they would make the other weights of their rows round to zero.
"""
_CONTRIB = "com.microsoft"
_PAGE = 2**16
_CONSTANTS: dict[str, NDArray[Any]] = {
    "last axis": np.array([-1], np.int64),
    "least": np.array(1e-12, np.float32),
    "step": np.array(1 / 127, np.float32),
    "zero": np.array(128, np.uint8),
}


def write_quantized(
    model: onnx.ModelProto, weights: Mapping[str, NDArray[Any]], target: Path
) -> None:
    rewrite = _Rewrite(weights)
    graph = model.graph
    for node in graph.node:
        rewrite.add(node)
    nodes, used = [], {graph.output[0].name}
    for node in reversed(rewrite.nodes):
        if used.intersection(node.output) or node.op_type not in ("Cast", "Transpose"):
            nodes.append(node)
            used.update(_reads(node))

    inputs = [each for each in graph.input if each.name in TOKEN_INPUTS]
    joined = helper.make_graph(nodes[::-1], "encoder", inputs, graph.output)
    with target.with_name(WEIGHTS_FILE).open("wb") as file:
        for name, array in rewrite.arrays.items():
            if name not in used:
                continue
            if array.nbytes < _PAGE:
                joined.initializer.append(numpy_helper.from_array(array, name))
                continue
            # External data is memory-mapped, so only the embedding rows in use take memory.
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            tensor = joined.initializer.add(name=name, data_type=kind, dims=array.shape)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            offset = file.seek(-file.tell() % _PAGE, 1)
            place = {"location": WEIGHTS_FILE, "offset": offset, "length": array.nbytes}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(np.ascontiguousarray(array).view(np.uint8).data)
    opsets = [*model.opset_import, helper.make_opsetid(_CONTRIB, 1)]
    whole = helper.make_model(joined, ir_version=model.ir_version, opset_imports=opsets)
    target.write_bytes(whole.SerializeToString())


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for branch in node.attribute:
        for inner in branch.g.node:
            yield from _reads(inner)


class _Rewrite:
    def __init__(self, weights: Mapping[str, NDArray[Any]]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.arrays = dict(_CONSTANTS)
        self._weights = weights
        self._made: set[str] = set()
        self._constant = set(weights)
        self._transposed: dict[str, str] = {}
        for name, array in weights.items():
            if array.dtype.kind in "iub":
                self.arrays[name] = array
            else:  # the graph computes in float32, whatever the checkpoint holds
                self.arrays[f"{name} stored"] = array
                self._node("Cast", [f"{name} stored"], name, to=onnx.TensorProto.FLOAT)

    def add(self, node: onnx.NodeProto) -> None:
        inputs = list(node.input)
        if self._constant.issuperset(inputs):  # ONNX Runtime works these out once
            self._constant.update(node.output)
            if node.op_type == "Transpose" and inputs[0] in self._weights:
                self._transposed[node.output[0]] = inputs[0]
        elif node.op_type == "MatMul" and inputs[1] in self._transposed:
            return self._linear(inputs[0], self._transposed[inputs[1]], node.output[0])
        elif node.op_type == "Gather" and f"{inputs[0]} stored" in self.arrays:
            rows = self._node(
                "Gather", [f"{inputs[0]} stored", inputs[1]], f"{node.output[0]} rows"
            )
            self.nodes[-1].attribute.extend(node.attribute)
            self._node("Cast", [rows], node.output[0], to=onnx.TensorProto.FLOAT)
            return None
        return self.nodes.append(node)

    def _linear(self, x: str, weight: str, output: str) -> None:
        matrix = self._weights[weight].astype(np.float32)  # [out, in]
        peaks = np.abs(matrix).max(axis=0)
        outliers = np.argsort(-peaks)[:MAX_OUTLIERS]
        outliers = outliers[peaks[outliers] > OUTLIER_RATIO * np.median(peaks)]
        self.arrays[f"{weight} outliers"] = outliers
        self.arrays[f"{weight} exact"] = matrix[:, outliers].T
        matrix[:, outliers] = 0
        scales = np.maximum(np.abs(matrix).max(axis=1), 1e-12) / WEIGHT_LEVELS
        self.arrays[f"{weight} levels"] = np.rint(matrix / scales[:, None]).astype(np.int8).T
        self.arrays[f"{weight} scales"] = scales

        sizes = self._node("Abs", [x], f"{x} sizes")
        largest = self._node("ReduceMax", [sizes, "last axis"], f"{x} largest")
        scale = self._node("Max", [largest, "least"], f"{x} scale")
        unit = self._node("Div", [x, scale], f"{x} unit")
        levels = self._node("QuantizeLinear", [unit, "step", "zero"], f"{x} levels")
        operands = [levels, f"{weight} levels", "step", f"{weight} scales", "zero"]
        total = self._node("MatMulIntegerToFloat", operands, f"{output} unscaled", domain=_CONTRIB)
        total = self._node("Mul", [total, scale], f"{output} most" if outliers.size else output)
        if outliers.size:
            few = self._node("Gather", [x, f"{weight} outliers"], f"{output} few", axis=-1)
            exact = self._node("MatMul", [few, f"{weight} exact"], f"{output} exact")
            self._node("Add", [total, exact], output)

    def _node(self, operator: str, inputs: list[str], output: str, **attributes: Any) -> str:
        """Adds a node unless its output already exists, and returns the output's name.

        So the input that queries, keys and values share is quantized only once.
        """
        if output not in self._made:
            self._made.add(output)
            self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output
