"""The models, and the one-row requests that every server gets."""

import math
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import orjson
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper

from benchmarks.peers.session import Tensors

REQUEST_COUNT = 256
DATATYPES = {"float32": "FP32", "int64": "INT64"}


@dataclass(frozen=True)
class Workload:
    model: Path
    requests: list[Tensors]

    @property
    def infer_path(self) -> str:
        return f"/v2/models/{self.model.stem}/infer"

    def bodies(self) -> list[bytes]:
        return [encode(request) for request in self.requests]


def encode(request: Tensors) -> bytes:
    inputs = [
        {"name": name, "shape": array.shape, "datatype": DATATYPES[array.dtype.name], "data": array.ravel()}
        for name, array in request.items()
    ]
    return orjson.dumps({"inputs": inputs}, option=orjson.OPT_SERIALIZE_NUMPY)


def small_mlp(folder: Path) -> Workload:
    return mlp(folder / "small_mlp.onnx", [64, 256, 256, 10])


def wide_mlp(folder: Path) -> Workload:
    return mlp(folder / "wide_mlp.onnx", [256, 2048, 2048, 2048, 10])


def mlp(path: Path, widths: list[int]) -> Workload:
    rng = np.random.default_rng(0)
    nodes, weights = [], []
    for layer, (fan_in, fan_out) in enumerate(pairwise(widths)):
        matrix = rng.standard_normal((fan_in, fan_out), np.float32) * math.sqrt(2 / fan_in)
        bias = rng.standard_normal(fan_out, np.float32) / 10
        weights += [numpy_helper.from_array(matrix, f"matrix{layer}"), numpy_helper.from_array(bias, f"bias{layer}")]
        if layer:
            nodes.append(helper.make_node("Relu", [f"sum{layer - 1}"], [f"hidden{layer}"]))
        source = f"hidden{layer}" if layer else "x"
        nodes.append(helper.make_node("Gemm", [source, f"matrix{layer}", f"bias{layer}"], [f"sum{layer}"]))
    nodes[-1].output[0] = "y"
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", widths[0]])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", widths[-1]])
    graph = helper.make_graph(nodes, path.stem, [x], [y], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10), path)
    return Workload(path, [{"x": rng.standard_normal((1, widths[0]), np.float32)} for _ in range(REQUEST_COUNT)])


def minilm(folder: Path) -> Workload:
    path = folder / "minilm.onnx"
    if not path.exists():
        path.write_bytes(Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")).read_bytes())
    return Workload(path, sentences())


def sentences() -> list[Tensors]:
    """Random words between BERT's [CLS] and [SEP], with lengths log-normal around 14 tokens."""
    rng = np.random.default_rng(0)
    requests: list[Tensors] = []
    for length in rng.lognormal(math.log(14), 0.6, REQUEST_COUNT).round().clip(3, 512).astype(int):
        ids = np.array([[101, *rng.integers(1000, 30000, length - 2), 102]], np.int64)
        requests.append({"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)})
    return requests
