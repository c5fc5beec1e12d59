"""Each runner, with real values: the stand-in computes copies and FP32 matrix products."""

import numpy as np
import pytest

from tests.gpu.models import RUNNERS, check_products, in_parallel, products
from tests.support.graphs import graph, noise, save

MAX_ROWS = 13
ECHO = graph(
    """(int64[N, 2] a, float16[N, 3] b, bool[N] c) => (int64[N, 2] x, float16[N, 3] y, bool[N] z) {
        x = Identity(a)  y = Identity(b)  z = Identity(c)
    }"""
)

every_runner = pytest.mark.parametrize("runner", RUNNERS)
in_fixed_buffers = pytest.mark.parametrize("runner", ["bucketed", "graphs"])


@pytest.fixture(scope="module")
def server(serve, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runners")
    for runner, config in RUNNERS.items():
        save(folder / runner, products(), config | {"batching": {"max_rows": MAX_ROWS}})
        save(folder / f"echo-{runner}", ECHO, config | {"batching": {"max_rows": MAX_ROWS}})
    with serve(folder, zeros=False, wait_ms=3) as started:
        yield started


@every_runner
def test_every_size_gets_its_own_answer(server, runner):
    for caller, rows in enumerate([*range(1, MAX_ROWS + 2), 3 * MAX_ROWS, *range(MAX_ROWS, 0, -1)]):
        check_products(server, runner, rows, caller)


@every_runner
def test_concurrent_callers_share_batches_and_get_their_own_answers(server, runner):
    before = server.stats(runner)["execution_count"]
    in_parallel(lambda caller: check_products(server, runner, 1 + caller % 3, caller), 200)
    assert server.stats(runner)["execution_count"] - before < 200


def test_models_that_share_a_gpu_do_not_disturb_each_other(server):
    names = list(RUNNERS)
    in_parallel(lambda caller: check_products(server, names[caller % 3], 1 + caller % 5, caller), 200)


@every_runner
def test_tensors_of_several_types_cross_to_the_device_and_back_exactly(server, runner):
    def echo(caller):
        rows = 1 + caller % 4
        sent = {
            "a": np.arange(2 * rows).reshape(rows, 2) + 2**60 + caller,
            "b": noise(rows, 3, seed=caller).astype("f2"),
            "c": noise(rows, seed=caller) > 0,
        }
        received = server.infer(f"echo-{runner}", sent, binary=True)
        for given, taken in zip("abc", "xyz", strict=True):
            np.testing.assert_array_equal(received[taken], sent[given], strict=True)

    with server.gpu.counting() as counts:
        in_parallel(echo, 100)
    assert counts.copies["device to device"] > 0


@pytest.mark.parametrize(("runner", "launches", "graphs"), [("plain", 2, 0), ("bucketed", 2, 0), ("graphs", 0, 1)])
def test_a_batch_is_its_kernels_or_one_graph(server, runner, launches, graphs):
    check_products(server, runner, rows=5)  # a first request may do more than a warm one
    with server.gpu.counting() as counts:
        check_products(server, runner, rows=5)
    assert counts.kernels_by_name == {"cublas product, FP32": 2}
    assert (counts.launches, counts.graph_launches, counts.captures) == (launches, graphs, 0)


@in_fixed_buffers
def test_a_warm_batch_allocates_nothing_and_waits_once_for_pinned_copies(server, runner):
    for rows in (1, 7, MAX_ROWS):
        with server.gpu.counting() as counts:
            check_products(server, runner, rows)
        assert counts.copies == {"pinned upload": 1, "pinned download": 1}
        assert (counts.waits, counts.device_allocations, counts.pinned_allocations) == (1, 0, 0)


@in_fixed_buffers
def test_one_batch_is_uploaded_while_another_runs(server, runner):
    with server.gpu.counting() as counts:
        in_parallel(lambda caller: check_products(server, runner, MAX_ROWS, caller), 100)
    assert counts.overlapped_uploads > 0
