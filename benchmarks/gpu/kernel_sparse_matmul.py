"""Cases of SparseMatMul, for the tests and the benchmark."""

from collections.abc import Callable
from functools import partial

import numpy as np
from onnx.helper import make_node

import jitney_ops
from benchmarks.gpu.kernel_case import Array, Case, Rival, Work, make_model, open_session
from jitney_ops import reference

DENSITY = 0.001


def make_case(spans: Array, indices: Array, values: Array | None, weights: Array) -> Case:
    inputs = {"spans": spans, "indices": indices, "weights": weights} | ({} if values is None else {"values": values})
    depth, width = weights.shape
    return Case(
        node=jitney_ops.sparse_matmul("spans", "indices", None if values is None else "values", "weights", "product"),
        inputs=inputs,
        expected=[reference.sparse_matmul(spans, indices, values, weights)],
        output_types=[weights.dtype],
        launcher="jitney_sparse_matmul_cuda",
        settings=(len(spans), len(indices), depth, width, int(weights.dtype == np.float16)),
        bytes_moved=(len(np.unique(indices)) + len(spans)) * width * weights.itemsize + indices.nbytes,
        rivals={"cpu": Rival("the dense MatMul", _dense_matmul)},
        absent_inputs=1 if values is None else 0,
        rounding=2e-7 * float(spans[:, 1].max(initial=0)),
    )


def _dense_matmul(case: Case) -> Work:
    """The rows are dense already, and the weights are a constant that onnxruntime packs at load."""
    spans, indices, weights = (case.inputs[name] for name in ("spans", "indices", "weights"))
    values = case.inputs.get("values", np.ones(len(indices), weights.dtype))
    rows = np.zeros((len(spans), len(weights)), weights.dtype)
    for row, (offset, count) in zip(rows, spans, strict=True):
        np.add.at(row, indices[offset : offset + count], values[offset : offset + count])
    node = make_node("MatMul", ["rows", "weights"], ["product"])
    model = make_model([node], {"rows": rows}, {"product": weights.dtype}, {"weights": weights})
    return partial(open_session(model).run, None, {"rows": rows})


def _features(rows: int, depth: int, width: int, dtype: str, weighted: bool) -> Case:
    rng = np.random.default_rng(0)
    count = round(depth * DENSITY)
    spans = np.array([(row * count, count) for row in range(rows)])
    values = rng.random(rows * count).astype(dtype) if weighted else None
    weights = rng.random((depth, width), np.float32).astype(dtype, copy=False)
    return make_case(spans, rng.integers(0, depth, rows * count), values, weights)


def benchmark_cases(device: str) -> dict[str, Callable[[], Case]]:
    # On a GPU, several times its cache, so that the figure is that of its memory.
    large = (1024, 500_000, 512) if device == "cuda" else (256, 50_000, 256)
    cases: dict[str, Callable[[], Case]] = {}
    for shape, dtype, weighted in [
        (large, "float32", True),
        (large, "float16", False),
        ((32, 50_000, 256), "float32", False),
        ((1, 50_000, 256), "float32", True),
    ]:
        name = f"SparseMatMul {'weighted' if weighted else 'binary'} {dtype} {'x'.join(map(str, shape))} {DENSITY:.1%}"
        cases[name] = partial(_features, *shape, dtype, weighted)
    return cases
