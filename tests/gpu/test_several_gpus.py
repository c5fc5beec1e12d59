"""Two GPUs: a model on the second, copies on both, and one graph placed across them."""

import pytest

from tests.gpu.models import RUNNERS, check_products, in_parallel, products
from tests.support.graphs import save

SMALL_BATCHES = {"batching": {"max_rows": 4}}
PLACEMENTS = {
    "across-gpus": {"first": "cuda:0", "second": "cuda:1"},
    "from-the-cpu": {"first": "cpu", "second": "cuda:1"},
}


@pytest.fixture(scope="module")
def server(serve, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpus")
    for runner, config in RUNNERS.items():
        save(folder / f"both-{runner}", products(), config | SMALL_BATCHES | {"device": ["cuda:0", "cuda:1"]})
        save(folder / f"twice-{runner}", products(), config | SMALL_BATCHES | {"device": ["cuda:1", "cuda:1"]})
    for name, placement in PLACEMENTS.items():
        save(folder / name, products(), SMALL_BATCHES | {"placement": placement})
    with serve(folder, zeros=False, wait_ms=3) as started:
        yield started


def test_a_model_on_the_second_gpu_leaves_the_first_alone(serve, tmp_path):
    for runner, config in RUNNERS.items():
        save(tmp_path / runner, products(), config | SMALL_BATCHES)
    with serve(tmp_path, device="cuda:1", zeros=False) as server:
        for runner in RUNNERS:
            check_products(server, runner)
        first, second = server.gpu.counts().peak_device_bytes
        assert (first, second > 0) == (0, True)


@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.parametrize(("copies", "gpus"), [("both", {"0", "1"}), ("twice", {"1"})])
def test_copies_of_a_model_serve_one_queue(server, copies, gpus, runner):
    with server.gpu.counting() as counts:
        in_parallel(lambda caller: check_products(server, f"{copies}-{runner}", 1 + caller % 4, caller), 100)
    assert counts.kernels_by_gpu.keys() == gpus


@pytest.mark.parametrize(("name", "kernels"), [("across-gpus", {"0": 1, "1": 1}), ("from-the-cpu", {"1": 1})])
def test_each_placed_node_runs_on_its_own_device(server, name, kernels):
    check_products(server, name)  # a first request may do more than a warm one
    with server.gpu.counting() as counts:
        check_products(server, name)
    assert counts.kernels_by_gpu == kernels
    in_parallel(lambda caller: check_products(server, name, 1 + caller % 4, caller), 60)


def test_the_metrics_give_each_gpus_memory(server):
    used = [server.metric("jitney_gpu_memory_used_bytes", gpu_uuid=f"GPU-standin-{gpu}") for gpu in (0, 1)]
    assert used == server.gpu.counts().device_bytes
    assert 0 < used[0] < used[1]
