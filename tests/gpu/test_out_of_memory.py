"""A GPU that runs out of memory, at load and while serving."""

import json

import pytest

from tests.gpu.memory import assert_comes_to_hold
from tests.gpu.models import RUNNERS, change_file, check_products, products
from tests.support.graphs import graph, noise, save
from tests.support.servers import body_of, wait_for

MIB = 2**20


def hungry():
    """Its middle tensor has `length` squared values a row, so no load can have met the largest."""
    return graph(
        """(float[N, L, 1] x) => (float[N, L, 1] y) {
            t = Transpose<perm = [0, 2, 1]>(x)  square = MatMul(x, t)  y = MatMul(square, x)
        }"""
    )


def rows_of(count, length):
    return body_of({"x": noise(count, length, 1)})


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    return tmp_path_factory.mktemp("reports")


@pytest.fixture(scope="module")
def shared_server(serve, tmp_path_factory, reports):
    folder = tmp_path_factory.mktemp("memory")
    for runner, config in RUNNERS.items():
        save(folder / runner, products(), config | {"batching": {"max_rows": 4}})
    for name in ("one-row", "many-rows"):
        save(folder / name, hungry(), {"runner": "plain", "batching": {"max_rows": 16}})
    arguments = ["--admin-key", "admin", "--report-folder", reports, "--memory-reserve-bytes", 0]
    with serve(folder, *arguments) as started:
        yield started


@pytest.fixture
def server(shared_server):
    yield shared_server
    shared_server.gpu.set_memory(None)


def leave_free(server, megabytes):
    server.gpu.set_memory(server.gpu.counts().device_bytes[0] // MIB + megabytes)


def test_a_row_that_does_not_fit_gets_a_503_and_a_report_and_fits_later(server, reports):
    leave_free(server, 0)
    with server.gpu.counting() as counts:
        assert server.post("one-row", rows_of(1, 2**14)).refuses("not enough memory", 503)
    assert counts.failed_allocations > 0
    (report,) = wait_for(lambda: [text for path in reports.iterdir() if (text := path.read_text())])
    assert json.loads(report)["batch"]["shapes"] == [{"x": [1, 2**14, 1]}]
    assert [server.get(f"/v2/health/{probe}").status for probe in ("live", "ready")] == [200, 200]
    server.gpu.set_memory(None)
    assert server.post("one-row", rows_of(1, 2**14)).outputs["y"].shape == (1, 2**14, 1)


def test_a_batch_that_does_not_fit_is_run_in_parts(server):
    leave_free(server, 1100)
    with server.gpu.counting() as counts:
        answer = server.post("many-rows", rows_of(16, 2**13)).outputs["y"]  # 256 MiB a row
    assert (answer.shape, counts.failed_allocations > 0) == ((16, 2**13, 1), True)


@pytest.mark.parametrize("runner", ["bucketed", "graphs"])
def test_fixed_buffers_go_on_serving_with_no_memory_left(server, runner):
    leave_free(server, 0)
    with server.gpu.counting() as counts:
        for rows in range(1, 5):
            assert server.infer(runner, {"x": noise(rows, 4)})["y"].shape == (rows, 3)
    assert counts.failed_allocations == 0


def test_a_model_that_does_not_fit_is_refused_and_the_rest_serve(serve, tmp_path):
    save(tmp_path / "small", products(), {"batching": {"max_rows": 4}})
    save(tmp_path / "large", products(width=2**20))  # 28 MiB
    with serve(tmp_path, "--memory-reserve-bytes", 0, zeros=False, mb=16) as server:
        assert server.post("large", {}).refuses("MiB is free", 503)
        check_products(server, "small")


@pytest.mark.parametrize("runner", RUNNERS)
def test_a_reload_that_runs_out_at_any_point_keeps_the_old_version_and_leaks_nothing(serve, tmp_path, runner):
    # Its weights are tiny, so they pass the check before the load. Each row then needs 4 MiB.
    text = "(float[N, 1024, 1] x) => (float[N, 1024, 1] y) { h = MatMul(x, w)  y = MatMul(h, v) }"
    config = RUNNERS[runner] | {"batching": {"max_rows": 8}}
    save(tmp_path / "m", graph(text, w=noise(1, 1024), v=noise(1024, 1)), config)
    with serve(tmp_path, "--admin-key", "admin", "--memory-reserve-bytes", 0) as server:
        statuses = []
        for megabytes in (2, 6, 12, 24, 48, 96, 4096):
            change_file(tmp_path / "m")
            leave_free(server, megabytes)
            reply = server.admin("load", "m")
            statuses.append(reply.status)
            assert reply.status == 200 or reply.refuses("memory", 400)
            server.gpu.set_memory(None)
            assert server.infer("m", {"x": noise(2, 1024, 1)})["y"].shape == (2, 1024, 1)
            # A check that ran out of memory says nothing about whether the model can be batched.
            assert server.get("/v2/models/m/config").json()["max_batch_size"] > 0, megabytes
        assert (statuses[0], statuses[-1]) == (400, 200)
        assert server.gpu.counts().failed_allocations > 0
        assert server.admin("unload", "m").status == 200
        assert_comes_to_hold(server, (0, 0))
