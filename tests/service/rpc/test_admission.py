"""A gRPC call passes the checks that an HTTP request does, in the same order."""

import contextlib
import threading

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2

from tests.support.servers import body_of, post_bytes, serving, wait_for

MAX_BODY, MAX_TOTAL = 200_000, 100_000
SERVICE = "/inference.GRPCInferenceService"


@pytest.fixture(scope="module")
def server(models):
    limits = ("--max-body-bytes", MAX_BODY, "--max-total-body-bytes", MAX_TOTAL, "--max-queue-requests", 1)
    with serving(models / "any_FP32", models / "busy", "--grpc-port", 0, *limits) as started:
        yield started
        wait_for(lambda: started.metric("jitney_body_bytes") == 0)
        assert not [line for line in started.logs() if line["level"] == "error"]


@pytest.fixture(scope="module")
def channel(server):
    with grpc.insecure_channel(server.grpc) as opened:
        yield opened


def message(values, model="any_FP32"):
    tensor = {"name": "x", "datatype": "FP32", "shape": [values]}
    request = service_pb2.ModelInferRequest(model_name=model, inputs=[tensor], raw_input_contents=[bytes(4 * values)])
    return request.SerializeToString()


def status_of(channel, messages):
    call = channel.stream_unary(f"{SERVICE}/ModelInfer").future(iter(messages), timeout=20)
    return call.code().name, call.details()


def error_on_a_stream(channel, sent):
    (reply,) = channel.stream_stream(f"{SERVICE}/ModelStreamInfer")(iter([sent]), timeout=20)
    return service_pb2.ModelStreamInferResponse.FromString(reply).error_message


@contextlib.contextmanager
def upload_under_way(server, nbytes):
    with contextlib.closing(server.connect()) as connection:
        connection.send(post_bytes("any_FP32", b" " * (nbytes + 1))[:-1])
        wait_for(lambda: server.metric("jitney_body_bytes") == nbytes)
        yield
    wait_for(lambda: server.metric("jitney_body_bytes") == 0)


def test_a_full_queue_refuses_a_message_before_its_tensors_are_read(server, channel):
    wrong = message(1, "busy")
    assert status_of(channel, [wrong])[0] == "INVALID_ARGUMENT"
    running = server.connect().send(post_bytes("busy", body_of({"steps": np.array(1_500_000)})))
    wait_for(lambda: server.metric("jitney_running_batches", model="busy"))
    waiting = server.connect().send(post_bytes("busy", body_of({"steps": np.array(1)})))
    wait_for(lambda: server.metric("jitney_queue_requests", model="busy"))
    refusal = "the queue is full: its limit is 1 requests"
    # With workers, this channel's front hears that the queue is full only once it has sent a request there itself.
    steps = {"name": "steps", "datatype": "INT64", "shape": []}
    right = service_pb2.ModelInferRequest(model_name="busy", inputs=[steps], raw_input_contents=[bytes(8)])
    assert status_of(channel, [right.SerializeToString()]) == ("UNAVAILABLE", refusal)
    assert status_of(channel, [wrong]) == ("UNAVAILABLE", refusal)
    assert error_on_a_stream(channel, wrong) == refusal
    assert (running.receive().status, waiting.receive().status) == (200, 200)
    assert server.metric("jitney_requests_total", model="busy", outcome="overloaded") == 3


def test_a_spent_budget_refuses_a_call_before_its_message_is_sent(server, channel):
    refused = threading.Event()

    def too_late():
        refused.wait(30)
        yield message(1)

    with upload_under_way(server, MAX_TOTAL + 1):
        code, details = status_of(channel, too_late())
        refused.set()
    assert (code, f"{MAX_TOTAL} bytes in all" in details) == ("UNAVAILABLE", True)


def test_a_large_message_counts_against_the_budget(server, channel):
    large = message(20_000)
    with upload_under_way(server, MAX_TOTAL - len(large)):
        assert status_of(channel, [large])[0] == "OK"
    with upload_under_way(server, MAX_TOTAL - len(large) + 1):
        assert status_of(channel, [large])[0] == "UNAVAILABLE"
        assert f"{MAX_TOTAL} bytes in all" in error_on_a_stream(channel, large)
        assert status_of(channel, [message(1)])[0] == "OK"


def test_a_message_may_have_the_size_of_a_body_and_no_more(channel):
    values = 49_000 + (MAX_BODY - len(message(49_000))) // 4
    assert [status_of(channel, [message(count)])[0] for count in (values, values + 1)] == ["OK", "RESOURCE_EXHAUSTED"]
