"""Each precision reaches the kernels that it should. What they would compute is not seen here."""

import numpy as np
import pytest

from tests.gpu.models import RUNNERS
from tests.support import graphs
from tests.support.graphs import graph, noise, save

WIDE = graph(
    "(float[N, 128] x) => (float[N, 16] y) { h = MatMul(x, w)  r = Relu(h)  y = MatMul(r, v) }",
    w=noise(128, 256),
    v=noise(256, 16),
)
# For each precision, its settings and part of the name of the kernel that multiplies.
PRECISIONS = {
    "fp32": ({}, "cublas product, FP32"),
    "tf32": ({"tf32": True}, "cublas product, TF32"),
    "fp16": ({"precision": "fp16"}, "cublasGemmEx"),
    "int8": ({"precision": "int8"}, "8b"),
}
SMALL_BATCHES = {"batching": {"max_rows": 4}}


@pytest.fixture(scope="module")
def server(serve, tmp_path_factory):
    folder = tmp_path_factory.mktemp("precisions")
    for precision, (config, _) in PRECISIONS.items():
        for runner, choice in RUNNERS.items():
            save(folder / f"{precision}-{runner}", WIDE, config | choice | SMALL_BATCHES)
        convolutions = save(folder / f"{precision}-convolutions", graphs.resnet(), config | SMALL_BATCHES)
        (convolutions / "samples").mkdir()
        np.savez(convolutions / "samples" / "1.npz", x=noise(2, 3, 6, 6))
    with serve(folder) as started:
        yield started


@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.parametrize("precision", PRECISIONS)
def test_products_run_in_the_precision_asked_for_and_callers_see_fp32(server, precision, runner):
    server.infer(f"{precision}-{runner}", {"x": noise(1, 128)})  # a first request may do more than a warm one
    with server.gpu.counting() as counts:
        answer = server.infer(f"{precision}-{runner}", {"x": noise(1, 128)})["y"]
    assert (answer.shape, answer.dtype) == ((1, 16), np.float32)
    products = {name: counts.kernels_named(kernel) for name, (_, kernel) in PRECISIONS.items()}
    assert products == dict.fromkeys(PRECISIONS, 0) | {precision: 2}, counts.kernels_by_name
    assert counts.graph_launches == (1 if runner == "graphs" else 0)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_convolutions_go_to_cudnn(server, precision):
    server.infer(f"{precision}-convolutions", {"x": noise(3, 3, 6, 6)})
    with server.gpu.counting() as counts:
        answer = server.infer(f"{precision}-convolutions", {"x": noise(3, 3, 6, 6)})["y"]
    assert (answer.shape, answer.dtype) == ((3, 5), np.float32)
    assert counts.kernels_named("cudnnBackendExecute") == 1, counts.kernels_by_name
