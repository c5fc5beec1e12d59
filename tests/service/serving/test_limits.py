"""Slow, endless and large requests cost other callers nothing."""

import gzip
import json
import threading
import time

import numpy as np
import pytest

from tests.support.servers import body_of, post_bytes, serving, wait_for
from tests.support.traffic import added

MAX_BODY = 2**20
REQUEST = post_bytes("m", body_of({"x": np.zeros((1, 4), "f4")}))


@pytest.fixture(scope="module")
def server(models, lane):
    flags = ("--max-upload-seconds", 1.5, "--max-total-body-bytes", 100_000, "--max-body-bytes", MAX_BODY)
    with serving(models / "m", models / "busy", *flags, *lane) as started:
        yield started
        assert not [line for line in started.logs() if line["level"] == "error"]


def test_a_request_that_trickles_in_times_out_but_an_idle_or_waiting_caller_does_not(server):
    silent, in_head, in_body, idle = server.connect(), server.connect(), server.connect(), server.connect()
    waiting = server.connect().send(post_bytes("busy", body_of({"steps": np.array(2_500_000)})) + REQUEST[:-5])
    assert idle.send(REQUEST).receive().status == 200
    in_body.send(REQUEST[:-20])
    for at in range(4):
        in_head.send(REQUEST[at : at + 1])
        in_body.send(REQUEST[at - 20 : at - 19])
        time.sleep(0.2)
    assert in_head.receive().refuses("limit of 1.5 s", 408) and in_body.receive().refuses("limit of 1.5 s", 408)
    assert silent.reader.read() == b""
    assert waiting.receive().status == idle.send(REQUEST).receive().status == 200
    wait_for(lambda: server.metric("jitney_body_bytes") == 0)


@pytest.mark.parametrize("cut", [0, 10, 70])
def test_an_offer_of_http2_is_ignored(server, cut):
    request = post_bytes("m", body_of({"x": np.zeros((1, 4), "f4")}), "Connection: Upgrade", "Upgrade: h2c")
    connection = server.connect().send(request[: len(request) - cut])
    time.sleep(0.05)
    connection.send(request[len(request) - cut :] + request + REQUEST)
    assert [connection.receive().outputs["y"].tolist() for _ in range(3)] == [[[1] * 4]] * 3


@pytest.mark.parametrize(
    ("sent", "words"), [(b"hello\r\n\r\n", "not valid HTTP"), (b"CONNECT a:1 HTTP/1.1\r\n\r\n", "not a proxy")]
)
def test_what_is_no_request_gets_an_error_in_json(server, sent, words):
    assert words in server.connect().send(sent).receive().error


def test_endless_headers_are_refused(server):
    connection = server.connect().send(b"GET /v2 HTTP/1.1\r\nX-Long: " + b"a" * 66_000)
    assert connection.receive().refuses("headers are over the limit", 431)


def test_bodies_share_a_budget_and_one_alone_always_fits(server):
    padded = post_bytes("m", REQUEST.partition(b"\r\n\r\n")[2].ljust(60_000))
    first = server.connect().send(padded[:-1])
    wait_for(lambda: server.metric("jitney_body_bytes") == 59_999)
    refused = server.connect().send(padded[:-1])
    assert refused.receive().refuses("100000 bytes in all", 503)
    assert added(server) == 1
    assert first.send(b" ").receive().status == refused.send(b" " + REQUEST).receive().status == 200
    assert server.post("m", body_of({"x": np.zeros((20_000, 4), "f4")})).status == 200
    assert server.metric("jitney_body_bytes") == 0


def test_a_body_may_have_the_limits_size_and_no_more(server):
    body = REQUEST.partition(b"\r\n\r\n")[2]
    assert server.post("m", body.ljust(MAX_BODY)).status == 200
    head = post_bytes("m", body.ljust(MAX_BODY + 1))[: -MAX_BODY - 1]
    assert server.connect().send(head).receive().refuses(f"the limit is {MAX_BODY}", 413)


def test_a_compressed_body_counts_against_the_budget_at_its_full_size(server):
    body = REQUEST.partition(b"\r\n\r\n")[2].ljust(60_000)
    first = server.connect().send(post_bytes("m", body)[:-1])
    wait_for(lambda: server.metric("jitney_body_bytes") == 59_999)
    assert server.post("m", gzip.compress(body), {"Content-Encoding": "gzip"}).refuses("100000 bytes in all", 503)
    assert first.send(b" ").receive().status == 200


def test_a_body_leaves_the_budget_once_decoded_and_a_caller_who_hangs_up_is_logged(server):
    body = json.dumps(body_of({"steps": np.array(1_500_000)})).encode().ljust(90_000)
    caller = server.connect().send(post_bytes("busy", body, "X-Request-Id: gone"))
    wait_for(lambda: server.metric("jitney_running_batches", model="busy"))
    assert server.metric("jitney_body_bytes") == 0
    caller.close()
    (line,) = wait_for(lambda: [line for line in server.logs("request") if line["request_id"] == "gone"])
    assert line["status"] == 499


BODIES = {
    "flat": lambda: b"[%s1]" % (b"0.12345678," * 5_499_999),
    "nested": lambda: b"[%s[1,1,1,1]]" % (b"[0.1234567,0.1234567,0.1234567,0.1234567]," * 1_374_999),
    "with NaN": lambda: b"[%sNaN]" % (b"0.12345678," * 5_499_999),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", BODIES)
def test_health_answers_while_large_json_bodies_are_read(models, lane, kind):
    body = b'{"inputs":[{"name":"x","datatype":"FP32","shape":[1375000,4],"data":%s}]}' % BODIES[kind]()
    # With room for all, so that none has to wait its turn and is refused on a slow machine.
    with serving(models / "any_FP32", "--max-memory-bytes", 2**32, *lane) as server:
        statuses, waits = [], []
        callers = [
            threading.Thread(target=lambda: statuses.append(server.post("any_FP32", body).status)) for _ in range(6)
        ]
        for caller in callers:
            caller.start()
        while any(caller.is_alive() for caller in callers):
            started = time.monotonic()
            assert server.get("/v2/health/live").status == 200
            waits.append(time.monotonic() - started)
            time.sleep(0.02)
    print(f"the slowest of {len(waits)} health checks took {max(waits):.3f} s")
    assert statuses == [200] * 6
    # The goal is 0.5 s. This leaves room for a busy machine, and still fails if a body is read on the loop.
    assert np.median(waits) < 0.5 and max(waits) < 3
