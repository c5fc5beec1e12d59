"""The models, and the requests that every server gets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Literal

import numpy as np
import onnx
import orjson
from huggingface_hub import hf_hub_download
from onnx import NodeProto, TensorProto, helper, numpy_helper

from benchmarks import resnet
from benchmarks.peers.session import Tensors
from jitney.bench import requests as wire
from jitney.bench.endpoint import Body

REQUEST_COUNT = 256
PICTURE_COUNT = 8
PICTURE_SHAPE = (3, 224, 224)
TABLE_COUNT, TABLE_ROWS, TABLE_COLUMNS = 16, 256, 8
DOUBLED_VALUES = 16
DATATYPES = {"float32": "FP32", "int64": "INT64"}


@dataclass(frozen=True)
class Workload:
    model: Path
    requests: list[Tensors]
    binary: bool = False
    is_quick: bool = False  # answered faster than one core of Python can ask
    protocol: Literal["v2", "predict", "grpc"] = "v2"

    @property
    def infer_path(self) -> str:
        if self.protocol == "predict":
            return f"/v1/models/{self.model.stem}:predict"
        return f"/v2/models/{self.model.stem}/infer"

    @cached_property
    def bodies(self) -> list[Body]:
        """For HTTP, which a server with gRPC also speaks."""
        if self.protocol == "predict":
            return [Body(as_instances(request)) for request in self.requests]
        texts = [as_json(request) for request in self.requests]
        return [wire.encode(orjson.loads(text), binary=True) if self.binary else Body(text) for text in texts]


def as_json(request: Tensors) -> bytes:
    inputs = [
        {"name": name, "shape": array.shape, "datatype": DATATYPES[array.dtype.name], "data": array.ravel()}
        for name, array in request.items()
    ]
    return orjson.dumps({"inputs": inputs}, option=orjson.OPT_SERIALIZE_NUMPY)


def as_instances(request: Tensors) -> bytes:
    """The rows of a lone input, or records keyed by input."""
    if len(request) == 1:
        [rows] = request.values()
        return orjson.dumps({"instances": rows}, option=orjson.OPT_SERIALIZE_NUMPY)
    records = [dict(zip(request, values, strict=True)) for values in zip(*request.values(), strict=True)]
    return orjson.dumps({"instances": records}, option=orjson.OPT_SERIALIZE_NUMPY)


def small_mlp(folder: Path) -> Workload:
    return mlp(folder / "small_mlp.onnx", [64, 256, 256, 10])


def wide_mlp(folder: Path) -> Workload:
    return mlp(folder / "wide_mlp.onnx", [256, 2048, 2048, 2048, 10])


def mlp(path: Path, widths: list[int], seed: int = 0, requests: int = REQUEST_COUNT) -> Workload:
    rng = np.random.default_rng(seed)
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
    save(path, nodes, weights, widths[:1], widths[-1])
    return Workload(path, noise(rng, widths[:1], requests), is_quick=True)


def resnet50(folder: Path) -> Workload:
    path, rng = folder / "resnet50.onnx", np.random.default_rng(0)
    network = resnet.ResNet50(rng)
    save(path, network.nodes, network.weights, PICTURE_SHAPE, resnet.CLASSES)
    return Workload(path, noise(rng, PICTURE_SHAPE, PICTURE_COUNT), binary=True)


def channel_means(folder: Path, shape: tuple[int, int, int] = PICTURE_SHAPE) -> Workload:
    """A model that does next to nothing, yet whose answer depends on every value."""
    path = folder / f"means_{'x'.join(map(str, shape))}.onnx"
    nodes = [helper.make_node("GlobalAveragePool", ["x"], ["means"]), helper.make_node("Flatten", ["means"], ["y"])]
    save(path, nodes, [], shape, shape[0])
    return Workload(path, noise(np.random.default_rng(0), shape, PICTURE_COUNT))


def doubling(folder: Path) -> Workload:
    """The judge of code that does next to nothing."""
    path = folder / "doubling.onnx"
    save(path, [helper.make_node("Add", ["x", "x"], ["y"])], [], [DOUBLED_VALUES], DOUBLED_VALUES)
    return Workload(path, noise(np.random.default_rng(0), [DOUBLED_VALUES], REQUEST_COUNT), is_quick=True)


def records(folder: Path) -> Workload:
    """A linear model, and requests of many records. Each input takes a pair, so they are no table, and slow to read."""
    path, rng = folder / "records.onnx", np.random.default_rng(0)
    names = [f"column{number}" for number in range(TABLE_COLUMNS)]
    nodes = [helper.make_node("Concat", names, ["x"], axis=1), helper.make_node("MatMul", ["x", "matrix"], ["y"])]
    matrix = numpy_helper.from_array(rng.standard_normal((2 * TABLE_COLUMNS, 1), np.float32), "matrix")
    save(path, nodes, [matrix], [2], 1, names)
    tables: list[Tensors] = [
        {name: rng.standard_normal((TABLE_ROWS, 2), np.float32) for name in names} for _ in range(TABLE_COUNT)
    ]
    return Workload(path, tables, protocol="predict")


def save(
    path: Path,
    nodes: list[NodeProto],
    weights: list[TensorProto],
    row: Sequence[int],
    outputs: int,
    names: Sequence[str] = ("x",),
) -> None:
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *row]) for name in names]
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", outputs])
    graph = helper.make_graph(nodes, path.stem, inputs, [y], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10), path)


def noise(rng: np.random.Generator, row: Sequence[int], count: int) -> list[Tensors]:
    return [{"x": rng.standard_normal((1, *row), np.float32)} for _ in range(count)]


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
