"""ONNX Runtime on an encoder, with its own dynamic int8 quantization and its threads spinning."""

import numpy as np
import onnx
import onnxruntime
from onnxruntime.quantization import QuantType, quantize_dynamic

from orchestra_engine.encoders.export import export
from orchestra_engine.hub import require_file
from orchestra_engine.settings import read_settings


class OnnxRuntime:
    def __init__(self, model_id: str, threads: int) -> None:
        path = read_settings().cache_dir / "peers" / f"{model_id.replace('/', '--')}-int8.onnx"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            _convert(model_id, path)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def run(self, ids: list[int]) -> np.ndarray:
        tokens = np.array([ids], np.int64)
        given = {"input_ids": tokens, "attention_mask": np.ones_like(tokens)}
        return self._session.run(None, given)[0]


def _convert(model_id: str, path) -> None:
    """The weights become constants, and are folded, so that every linear layer is quantized."""
    require_file(model_id, "model.safetensors")
    model, weights = export(require_file(model_id, "config.json").parent)
    for given in [each for each in model.graph.input if each.name in weights]:
        model.graph.input.remove(given)
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(weights[given.name], given.name)
        )
    options, folded = onnxruntime.SessionOptions(), path.with_suffix(".float")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(folded)
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    quantize_dynamic(folded, path, ["MatMul"], per_channel=True, weight_type=QuantType.QInt8)
    folded.unlink()
