"""The ceiling holds while one of the server's own processes is slow to read from another."""

import contextlib

import numpy as np
import pytest

from tests.support import mistakes
from tests.support.family import members
from tests.support.mistakes import cpu_seconds, family_of, megabytes
from tests.support.servers import binary_body, body_of, post_bytes, serving, wait_for

pytestmark = pytest.mark.slow

BUDGET_MIB = 128
CALLERS = 20


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return mistakes.save_models(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="module", params=["front and engine", "isolated"])
def sides(request, folder):
    """The server, the process that has the callers, and the one that has the models."""
    flags = ("--workers", 1) if request.param == "front and engine" else ("--workers", 0, "--set", "isolate=true")
    with serving(folder / "spread", folder / "m", "--max-memory-bytes", BUDGET_MIB * 2**20, *flags) as server:
        fronts = members(server, "front") or family_of(server)[:1]
        yield server, fronts, members(server, "engine") or members(server, "isolated")
        assert not [line for line in server.logs() if line["level"] == "error"]


@contextlib.contextmanager
def paused(processes):
    for process in processes:
        process.suspend()
    try:
        yield
    finally:
        for process in processes:
            process.resume()


def wait_until_idle(server):
    readings = []

    def is_idle():
        readings.append(cpu_seconds(server))
        return len(readings) > 30 and readings[-1] - readings[-30] < 0.02

    wait_for(is_idle)


def test_results_do_not_pile_up_for_a_process_that_does_not_read(sides):
    server, fronts, engines = sides
    x = np.arange(100, dtype="f4")[:, None]
    assert server.infer("spread", {"x": x}, binary=True)["y"].nbytes == 40e6
    before = megabytes(server)
    with contextlib.ExitStack() as stack, contextlib.ExitStack() as not_reading:
        with paused(engines):  # until it has been sent every request
            connections = stack.enter_context(mistakes.unread_replies(server, CALLERS))
            wait_until_idle(server)
            not_reading.enter_context(paused(fronts))
        wait_until_idle(server)
        growth = megabytes(server) - before
        not_reading.close()
        replies = [connection.receive() for connection in connections]
    assert growth < 2 * BUDGET_MIB  # the results have 800 MB
    assert {reply.status for reply in replies} == {200, 503}
    for reply in replies:
        assert (reply.outputs["y"] == 1).all() if reply.status == 200 else int(reply.headers["Retry-After"]) >= 1
    assert (server.infer("spread", {"x": x}, binary=True)["y"] == x).all()


def test_requests_of_callers_who_gave_up_do_not_pile_up_either(sides):
    server, _, engines = sides
    x = np.ones((2_500_000, 4), "f4")
    tensor = {"name": "x", "shape": x.shape, "datatype": "FP32", "parameters": {"binary_data_size": x.nbytes}}
    body, headers = binary_body({"inputs": [tensor]}, x.tobytes())
    request = post_bytes("m", body, *(f"{name}: {value}" for name, value in headers.items()))
    before = megabytes(server)
    with paused(engines):
        for _ in range(CALLERS // 2):
            with contextlib.closing(server.connect().send(request)):
                wait_until_idle(server)
        growth = megabytes(server) - before
        small = server.connect().send(post_bytes("m", body_of({"x": x[:1]})))
    assert growth < 2 * BUDGET_MIB  # the requests have 400 MB
    with contextlib.closing(small):
        assert small.receive().outputs["y"].tolist() == [[2] * 4]
