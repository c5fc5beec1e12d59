import queue
import signal
import subprocess
import threading

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from grpc_health.v1 import health_pb2, health_pb2_grpc
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException

from tests.support.outside import tool
from tests.support.servers import DATATYPES, DTYPES, body_of, post_bytes, run_jitney, serving, wait_for


@pytest.fixture(scope="module")
def server(models):
    with serving(models, "--grpc-port", 0, "--admin-key", "admin", "--max-body-bytes", 2**23) as started:
        yield started
        assert not [line for line in started.logs() if line["level"] == "error"]


@pytest.fixture(scope="module")
def client(server):
    with triton.InferenceServerClient(server.grpc) as opened:
        yield opened


@pytest.fixture(scope="module")
def stub(server):
    with grpc.insecure_channel(server.grpc) as channel:
        yield service_pb2_grpc.GRPCInferenceServiceStub(channel)


def inputs(**arrays):
    return [
        triton.InferInput(name, array.shape, DATATYPES[array.dtype]).set_data_from_numpy(array)
        for name, array in arrays.items()
    ]


def request_for(datatype, shape=(2,), raw=(), parameters=None, **contents):
    tensor = {"name": "x", "datatype": datatype, "shape": shape, "contents": contents or None}
    return service_pb2.ModelInferRequest(
        model_name=f"any_{datatype}", inputs=[tensor], raw_input_contents=raw, parameters=parameters
    )


@pytest.mark.parametrize("datatype", sorted(DTYPES.keys() - {"BF16", "BYTES"}))
@pytest.mark.parametrize("shape", [(), (0, 4), (2, 3)])
def test_every_type_makes_the_round_trip(client, datatype, shape):
    dtype = DTYPES[datatype]
    x = np.full(shape, True if datatype == "BOOL" else (np.finfo if dtype.kind == "f" else np.iinfo)(dtype).max, dtype)
    y = client.infer(f"any_{datatype}", inputs(x=x)).as_numpy("y")
    assert (y.dtype, y.shape, y.tobytes()) == (x.dtype, x.shape, x.tobytes())


def test_strings_large_tensors_classification_and_ids(client):
    texts = np.array(["é\0x".encode(), b""], object)
    assert client.infer("any_BYTES", inputs(x=texts)).as_numpy("y").tolist() == texts.tolist()
    large = np.arange(1_500_000, dtype="f4")
    assert (client.infer("any_FP32", inputs(x=large), compression_algorithm="gzip").as_numpy("y") == large).all()
    best = [triton.InferRequestedOutput("y", class_count=1)]
    result = client.infer("m", inputs(x=np.float32([[0, 5, 0, 0]])), "1", best, request_id="mine")
    assert (result.as_numpy("y").tolist(), result.get_response().id) == ([[b"6.0:1:b"]], "mine")
    with pytest.raises(InferenceServerException, match="RESOURCE_EXHAUSTED"):
        client.infer("any_FP32", inputs(x=np.zeros(2**22, "f4")), compression_algorithm="gzip")


def test_typed_contents_are_read(stub):
    assert stub.ModelInfer(request_for("INT8", int_contents=[-128, 1])).raw_output_contents == [b"\x80\x01"]
    assert stub.ModelInfer(request_for("BYTES", (1,), bytes_contents=[b"a"])).raw_output_contents == [b"\1\0\0\0a"]


@pytest.mark.parametrize(
    ("message", "words"),
    [
        (request_for("INT8", int_contents=[1, 300]), "300 is out of range for INT8"),
        (request_for("FP32", fp64_contents=[1, 2]), "FP32 goes in fp32_contents"),
        (request_for("FP32", fp32_contents=[1]), 'input "x": shape [2] needs 2 values, got 1'),
        (request_for("FP16", fp32_contents=[1, 2]), "only in raw_input_contents"),
        (request_for("FP32", raw=[bytes(8)], fp32_contents=[1, 2]), "cannot be mixed"),
        (request_for("FP32", raw=[bytes(8)] * 2), "1 inputs, and 2 raw_input_contents"),
        (request_for("FP32", (2**40, 2**40), raw=[bytes(8)]), "got 8"),
        (request_for("FP32", (-1,), raw=[bytes(8)]), ">= 0"),
        (request_for("BYTES", (1,), bytes_contents=[b"\xff"]), "not valid UTF-8"),
        (request_for("FP32", raw=[bytes(8)], parameters={"priority": {"string_param": "1"}}), "priority"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_requests_are_explained(stub, message, words):
    with pytest.raises(grpc.RpcError) as caught:
        stub.ModelInfer(message)
    assert (caught.value.code(), words in caught.value.details()) == (grpc.StatusCode.INVALID_ARGUMENT, True)


def test_errors_are_those_of_http(server, client):
    ids = np.int64([[1, 99]])
    with pytest.raises(InferenceServerException) as caught:
        client.infer("lookup", inputs(ids=ids))
    assert caught.value.message() == server.post("lookup", body_of({"ids": ids})).error
    with pytest.raises(InferenceServerException, match=r'NOT_FOUND.*did you mean "lookup"'):
        client.get_model_metadata("lokup")
    with grpc.insecure_channel(server.grpc) as channel, pytest.raises(grpc.RpcError, match="not valid protobuf"):
        channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")(b"\xff\xff")


def test_metadata_config_statistics_and_the_repository(server, client):
    assert (client.is_server_live(), client.is_server_ready(), client.is_model_ready("m")) == (True,) * 3
    assert not client.is_model_ready("m", "2")
    assert list(client.get_server_metadata().extensions) == server.get("/v2").json()["extensions"]
    assert list(client.get_model_metadata("m").inputs[0].shape) == [-1, 4]
    assert (
        client.get_model_config("m").config.max_batch_size == server.get("/v2/models/m/config").json()["max_batch_size"]
    )
    assert client.get_model_config("counter").config.HasField("sequence_batching")
    client.infer("m", inputs(x=np.zeros((3, 4), "f4")))
    (stats,) = client.get_inference_statistics("m").model_stats
    assert stats.inference_count == server.stats("m")["inference_count"] >= 3
    assert stats.inference_stats.queue.ns == server.stats("m")["inference_stats"]["queue"]["ns"]
    with pytest.raises(InferenceServerException, match="UNAUTHENTICATED"):
        client.unload_model("m")
    client.unload_model("m", headers={"authorization": "Bearer admin"})
    assert "READY" not in [each.state for each in client.get_model_repository_index().models if each.name == "m"]
    client.load_model("m", headers={"authorization": "Bearer admin"})
    assert client.is_model_ready("m")


def test_a_stream_keeps_order_and_outlives_a_bad_request(client):
    results = queue.Queue()
    client.start_stream(lambda result, error: results.put(error or result.as_numpy("y").item()))
    for at in range(50):
        x = np.ones((1, 2 if at == 20 else 1), "f4")
        client.async_stream_infer("counter", inputs(x=x), sequence_id="a", sequence_start=not at, sequence_end=at == 49)
    found = [results.get(timeout=30) for _ in range(50)]
    client.stop_stream()
    assert 'input "x"' in str(found.pop(20))
    assert found == list(range(1, 50))


def test_deadlines_and_cancellation_reach_the_queue_that_http_shares(server, client):
    ran = server.stats("busy")["execution_count"]
    blocker = server.connect().send(post_bytes("busy", body_of({"steps": np.array(3_000_000)})))
    wait_for(lambda: server.metric("jitney_running_batches", model="busy"))
    with pytest.raises(InferenceServerException, match="DEADLINE_EXCEEDED"):
        client.infer("busy", inputs(steps=np.array(1)), client_timeout=0.1)
    wait_for(lambda: server.metric("jitney_queue_requests", model="busy") == 0)
    call = client.async_infer("busy", inputs(steps=np.array(1)), lambda result, error: None)
    wait_for(lambda: server.metric("jitney_queue_requests", model="busy") == 1)
    call.cancel()
    wait_for(lambda: server.metric("jitney_queue_requests", model="busy") == 0)
    assert (blocker.receive().status, server.stats("busy")["execution_count"]) == (200, ran + 1)
    assert server.metric("jitney_body_bytes") == 0


def test_sigterm_fails_health_then_finishes_the_work(models):
    with serving(models / "busy", "--grpc-port", 0) as server, grpc.insecure_channel(server.grpc) as channel:
        health, answers = health_pb2_grpc.HealthStub(channel), []
        watch = health.Watch(health_pb2.HealthCheckRequest())
        assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
        with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
            health.Check(health_pb2.HealthCheckRequest(service="other"))
        client, steps = triton.InferenceServerClient(server.grpc), inputs(steps=np.array(2_000_000))
        caller = threading.Thread(target=lambda: answers.append(client.infer("busy", steps).as_numpy("y")))
        caller.start()
        wait_for(lambda: server.metric("jitney_running_batches"))
        server.process.send_signal(signal.SIGTERM)
        assert next(watch).status == health_pb2.HealthCheckResponse.NOT_SERVING
        caller.join()
        assert (answers, server.process.wait(30)) == ([2_000_000], 0)


def test_a_port_in_use_is_an_error(server, models):
    result = run_jitney("serve", models / "m", "--port", 0, "--grpc-port", server.grpc.rpartition(":")[2])
    assert (result.returncode, "choose another --grpc-port" in result.stderr) == (1, True)


@pytest.mark.slow
@pytest.mark.parametrize("mode", [[], ["--streaming", "--async"]], ids=["unary", "streaming"])
def test_perf_analyzer_runs(server, mode):
    flags = f"-i grpc -u {server.grpc} -m m --concurrency-range 4 -p 500 -s 999".split()
    result = subprocess.run([tool("perf_analyzer"), *flags, *mode], capture_output=True, text=True, timeout=120)
    assert (result.returncode, "infer/sec" in result.stdout) == (0, True), result.stdout + result.stderr
