"""What happens on and to a socket: pipelining, hanging up, overload and shutdown."""

import json
import signal
import time

import numpy as np
import pytest

from tests.support import graphs
from tests.support.graphs import noise, save
from tests.support.servers import body_of, post_bytes, serving, wait_for


def echo_request(value, *headers):
    return post_bytes("echo", body_of({"x": np.full((1, 4), value, np.float32)}), *headers)


def busy_request(steps, **parameters):
    return post_bytes("busy", body_of({"steps": np.array(steps)}, parameters=parameters))


def occupy(server, steps=1_500_000):
    connection = server.connect().send(busy_request(steps))
    wait_for(lambda: server.metric("jitney_running_batches", model="busy") == 1)
    return connection


def test_pipelined_requests_are_answered_in_order(server):
    health = b"GET /v2/health/live HTTP/1.1\r\nHost: test\r\n\r\n"
    requests = [busy_request(20_000), echo_request(1), post_bytes("echo", b"{"), health, echo_request(2)]
    connection = server.connect()
    for _ in range(2):
        connection.send(b"".join(requests))
        replies = [connection.receive() for _ in requests]
        assert [reply.status for reply in replies] == [200, 200, 400, 200, 200]
        assert [replies[index].outputs["y"].flat[0] for index in (0, 1, 4)] == [20_000, 1, 2]


def test_a_request_may_arrive_a_byte_at_a_time(server):
    connection = server.connect()
    for byte in echo_request(3) * 2:
        connection.send(bytes([byte]))
    assert [connection.receive().outputs["y"][0, 0] for _ in range(2)] == [3, 3]


def test_chunked_bodies_and_expect_continue(server):
    body = json.dumps(body_of({"x": noise(1, 4)})).encode()
    assert server.post("echo", iter([body[:9], body[9:]])).body == server.post("echo", body).body
    head, _, body = echo_request(5, "Expect: 100-continue").partition(b"\r\n\r\n")
    connection = server.connect().send(head + b"\r\n\r\n")
    assert connection.receive().status == 100
    assert connection.send(body).receive().outputs["y"][0, 0] == 5


@pytest.mark.parametrize(
    "request_bytes", [echo_request(1, "Connection: close"), echo_request(1).replace(b"1.1", b"1.0", 1)]
)
def test_a_connection_closes_when_asked(server, request_bytes):
    connection = server.connect().send(request_bytes)
    assert connection.receive().status == 200
    assert connection.reader.read() == b""


def test_a_client_that_reads_late_gets_every_answer(server):
    connection = server.connect()
    for value in range(20):
        connection.send(post_bytes("spread", body_of({"x": np.full((1, 1), value, np.float32)})))
        time.sleep(0.01)
    assert [connection.receive().json()["outputs"][0]["data"][-1] for _ in range(20)] == list(range(20))


def test_work_for_callers_who_hung_up_is_dropped(server):
    runs = server.stats("busy")["execution_count"]
    cancelled = server.metric("jitney_requests_total", model="busy", outcome="cancelled")
    mid_run = occupy(server)
    queued = [server.connect().send(busy_request(10**9)) for _ in range(50)]
    mid_upload = server.connect().send(busy_request(10**9)[:-5])
    wait_for(lambda: server.metric("jitney_queue_requests", model="busy") == 50)
    for connection in (*queued, mid_upload, mid_run):
        connection.close()
    assert server.connect().send(busy_request(7)).receive().outputs["y"] == 7
    assert server.stats("busy")["execution_count"] == runs + 2
    assert server.metric("jitney_requests_total", model="busy", outcome="cancelled") == cancelled + 52
    for gauge in ("queue_requests", "queue_rows", "queue_bytes", "running_batches"):
        assert server.metric(f"jitney_{gauge}", model="busy") == 0


def test_a_timeout_is_answered_while_the_model_is_still_busy(server):
    running = occupy(server)
    response = server.connect().send(busy_request(1, timeout=20_000)).receive()
    assert (response.status, response.headers["Retry-After"], "timeout" in response.error) == (503, "1", True)
    assert server.metric("jitney_running_batches", model="busy") == 1
    assert running.receive().status == 200


@pytest.fixture(scope="module")
def busy_model(tmp_path_factory):
    return save(tmp_path_factory.mktemp("busy") / "busy", graphs.busy())


def test_limits_are_settings_and_a_full_queue_says_when_to_retry(busy_model, lane):
    with serving(busy_model, "--max-queue-rows", 2, *lane, JITNEY_MAX_BODY_BYTES="200") as server:
        # First, since a front may take a queue for full a moment after it has emptied.
        assert server.post("busy", b" " * 201).status == server.post("busy", iter([b" " * 150] * 2)).status == 413
        admitted = [occupy(server), server.connect().send(busy_request(1)), server.connect().send(busy_request(2))]
        wait_for(lambda: server.metric("jitney_queue_rows") == 2)
        refused = server.connect().send(busy_request(3)).receive()
        assert (refused.status, refused.headers["Retry-After"], "queue is full" in refused.error) == (503, "1", True)
        assert [connection.receive().status for connection in admitted] == [200] * 3


def test_sigterm_fails_readiness_keeps_serving_finishes_its_work_and_exits_zero(busy_model, lane):
    with serving(busy_model, "--drain-seconds", 1, *lane) as server:
        idle = server.connect()
        assert idle.send(busy_request(1)).receive().status == 200
        running = occupy(server, 3_000_000)
        server.process.send_signal(signal.SIGTERM)
        wait_for(lambda: server.get("/v2/health/ready").status == 503)
        late = server.connect().send(busy_request(5))
        assert (running.receive().outputs["y"], late.receive().outputs["y"]) == (3_000_000, 5)
        assert server.process.wait(30) == 0
        assert idle.reader.read() == b""


def test_a_run_that_never_ends_does_not_hold_up_shutdown(busy_model, lane):
    with serving(busy_model, "--drain-seconds", 0, "--shutdown-seconds", 0.2, *lane) as server:
        running = occupy(server, 10**12)
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(30) == 0
        running.close()


def test_a_repeated_request_is_still_read_and_checked_each_time(server):
    def send(data, extra=""):
        body = f'{{{extra}"inputs": [{{"name": "x", "shape": [1, 4], "datatype": "FP32", "data": {data}}}]}}'
        return connection.send(post_bytes("echo", body.encode())).receive()

    connection = server.connect()
    for value in (1, 2, 3):
        assert send(f"[{value}, 0, 0, 0]").outputs["y"][0, 0] == value
        assert [send(data).status for data in ("[1, 0, 0   ]", "[1,0,0,null]", "[1,0,0,1e39]")] == [400] * 3
        assert send("[9, 0, 0, 0]", f'"data": [{value}, 0, 0, 0], ').outputs["y"][0, 0] == 9
    empty = post_bytes("echo", b"")
    assert connection.send(empty).receive().status == 400
    connection.send(empty[:-4])
    time.sleep(0.02)
    assert connection.send(empty[-4:]).receive().status == 400
    whole = echo_request(4)
    for pieces in ([whole], [whole + whole[:20], whole[20:]], [whole[:-3], whole[-3:]], [whole + b"\r\n"], [whole]):
        for piece in pieces:
            connection.send(piece)
            time.sleep(0.02)
        for _ in range(b"".join(pieces).count(b"POST")):
            assert connection.receive().outputs["y"][0, 0] == 4
