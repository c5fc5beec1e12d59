"""Cases of MaskedPool, for the tests and the benchmark."""

from collections.abc import Callable
from functools import partial

import numpy as np
import onnx
from onnx.helper import make_node

import jitney_ops
from benchmarks.gpu.kernel_case import Array, Case, Rival, Work, open_session
from jitney_ops import reference
from jitney_ops.nodes import POOLING_MODES


def make_case(hidden: Array, mask: Array, mode: str = "mean", normalize: bool = False) -> Case:
    rows, tokens, width = hidden.shape
    tokens_read = int(np.count_nonzero(mask if mode == "mean" else mask.any(axis=1)))
    return Case(
        node=jitney_ops.masked_pool("hidden", "mask", "pooled", mode=mode, normalize=normalize),
        inputs={"hidden": hidden, "mask": mask},
        expected=[reference.masked_pool(hidden, mask, mode=mode, normalize=normalize)],
        output_types=[hidden.dtype],
        launcher="jitney_masked_pool_cuda",
        settings=(rows, tokens, width, int(hidden.dtype == np.float16), POOLING_MODES.index(mode), int(normalize)),
        bytes_moved=(tokens_read + rows) * width * hidden.itemsize + mask.nbytes,
        rivals={"cpu": Rival("the stock graph", _stock_graph)},
    )


def _stock_graph(case: Case) -> Work:
    return partial(open_session(case.model(_stock_nodes(**case.attributes))).run, None, case.inputs)


def _stock_nodes(mode: str, normalize: bool) -> list[onnx.NodeProto]:
    """The quickest graph we know for each mode. It needs finite padding and a token in every row."""
    result = "unscaled" if normalize else "pooled"
    if mode == "mean":
        nodes = [
            make_node("Constant", [], ["token_axis"], value_ints=[1]),
            make_node("CastLike", ["mask", "hidden"], ["flags"]),
            make_node("ReduceSum", ["flags", "token_axis"], ["counts"]),
            make_node("Unsqueeze", ["flags", "token_axis"], ["weights"]),
            make_node("MatMul", ["weights", "hidden"], ["product"]),
            make_node("Squeeze", ["product", "token_axis"], ["sums"]),
            make_node("Div", ["sums", "counts"], [result]),
        ]
    else:
        nodes = [
            make_node("Cast", ["mask"], ["flags"], to=onnx.TensorProto.INT32),
            make_node("ArgMax", ["flags"], ["token"], axis=1, select_last_index=int(mode == "last")),
            make_node("GatherND", ["hidden", "token"], [result], batch_dims=1),
        ]
    if normalize:
        nodes.append(make_node("LpNormalization", [result], ["pooled"], axis=1))
    return nodes


def _sentences(shape: tuple[int, int, int], dtype: str, mode: str, normalize: bool, padded: bool) -> Case:
    rows, tokens, width = shape
    rng = np.random.default_rng(0)
    hidden = np.empty(shape, dtype)
    for row in hidden:
        row[:] = rng.standard_normal((tokens, width), dtype=np.float32)
    lengths = rng.integers(tokens // 4 if padded else tokens, tokens + 1, (rows, 1))
    return make_case(hidden, (np.arange(tokens) < lengths).astype(np.int64), mode, normalize)


def benchmark_cases(device: str) -> dict[str, Callable[[], Case]]:
    # On a GPU, several times its cache, so that the figure is that of its memory.
    large = (512, 512, 768) if device == "cuda" else (16, 512, 768)
    cases: dict[str, Callable[[], Case]] = {}
    for shape, dtype, mode, normalize, padded in [
        (large, "float32", "mean", False, False),
        (large, "float16", "mean", False, False),
        (large, "float16", "mean", True, True),
        ((32, 128, 384), "float32", "mean", True, False),
        ((32, 128, 384), "float32", "mean", True, True),
        ((1, 128, 384), "float32", "mean", True, False),
        ((32, 128, 1024), "float32", "first", False, True),
        ((32, 128, 1024), "float16", "last", True, True),
    ]:
        pooling = f"{mode}+L2" if normalize else mode
        name = f"MaskedPool {pooling} {dtype} {'x'.join(map(str, shape))}"
        if padded:
            name += " padded"
        cases[name] = partial(_sentences, shape, dtype, mode, normalize, padded)
    return cases
