"""The gRPC methods, called with Triton's own messages so that the field numbers are pinned too."""

import struct

import grpc
import pytest
from google.protobuf.json_format import MessageToDict
from grpc_health.v1 import health_pb2, health_pb2_grpc
from tritonclient.grpc import service_pb2 as messages
from tritonclient.grpc import service_pb2_grpc

from .helpers import ADMIN_KEY, ANSWER, TEXT, Including, assert_kept, wait_for

TENSOR = {"name": "x", "datatype": "FP32", "shape": [1, 2]}


@pytest.fixture(scope="module")
def channel(released_server):
    with grpc.insecure_channel(released_server.grpc_address, [("grpc.enable_http_proxy", 0)]) as opened:
        yield opened


@pytest.fixture
def stub(channel):
    return service_pb2_grpc.GRPCInferenceServiceStub(channel)


def as_data(message):
    """Protobuf writes 64-bit integers as text."""
    return MessageToDict(message, preserving_proto_field_name=True)


def infer_request(model="plain", **fields):
    values = struct.pack("<2f", 1, 2)
    return messages.ModelInferRequest(model_name=model, inputs=[TENSOR], raw_input_contents=[values], **fields)


def code_of(method, request):
    with pytest.raises(grpc.RpcError) as raised:
        method(request)
    return raised.value.code()


def test_health(stub):
    assert stub.ServerLive(messages.ServerLiveRequest()).live
    assert stub.ServerReady(messages.ServerReadyRequest()).ready
    assert stub.ModelReady(messages.ModelReadyRequest(name="plain", version="1")).ready


@pytest.mark.parametrize("service", ["", "live", "inference.GRPCInferenceService"])
def test_standard_health(channel, service):
    health, request = health_pb2_grpc.HealthStub(channel), health_pb2.HealthCheckRequest(service=service)
    assert health.Check(request).status == health_pb2.HealthCheckResponse.SERVING
    changes = health.Watch(request)
    assert next(changes).status == health_pb2.HealthCheckResponse.SERVING
    changes.cancel()


def test_metadata(stub):
    server = {"name": "jitney", "version": TEXT, "extensions": Including(["classification", "sequence"])}
    assert_kept(as_data(stub.ServerMetadata(messages.ServerMetadataRequest())), server)
    model = {
        "name": "plain",
        "versions": ["1"],
        "platform": "onnxruntime_onnx",
        "inputs": [{"name": "x", "datatype": "FP32", "shape": ["-1", "2"]}],
        "outputs": [{"name": "y", "datatype": "FP32", "shape": ["-1", "3"]}],
    }
    assert_kept(as_data(stub.ModelMetadata(messages.ModelMetadataRequest(name="plain"))), model)


def test_config(stub):
    released = {
        "name": "tuned",
        "platform": "onnxruntime_onnx",
        "backend": "onnxruntime",
        "max_batch_size": 4,
        "input": [{"name": "x", "data_type": "TYPE_FP32", "dims": ["2"]}],
        "output": [{"name": "y", "data_type": "TYPE_FP32", "dims": ["3"]}],
        "instance_group": [{"kind": "KIND_CPU", "count": 2}],
        "dynamic_batching": {"max_queue_delay_microseconds": "2000"},
    }
    assert_kept(as_data(stub.ModelConfig(messages.ModelConfigRequest(name="tuned")).config), released)


def test_statistics(stub):
    stub.ModelInfer(infer_request())
    duration = {"count": TEXT, "ns": TEXT}
    released = {
        "name": "plain",
        "version": "1",
        "last_inference": TEXT,
        "inference_count": TEXT,
        "execution_count": TEXT,
        "inference_stats": dict.fromkeys(["success", "queue", "compute_infer"], duration),
        "batch_stats": Including([{"batch_size": "1", "compute_infer": duration}]),
    }
    reply = stub.ModelStatistics(messages.ModelStatisticsRequest(name="plain"))
    assert_kept(as_data(reply), {"model_stats": [released]})


def test_infer(stub):
    typed = messages.ModelInferRequest(
        model_name="plain", model_version="1", id="mine", inputs=[TENSOR | {"contents": {"fp32_contents": [1, 2]}}]
    )
    raw = infer_request(id="mine", outputs=[{"name": "y"}], parameters={"priority": {"uint64_param": 1}})
    output = {"name": "y", "datatype": "FP32", "shape": ["1", "3"]}
    for request in (typed, raw):
        reply = stub.ModelInfer(request)
        assert_kept(as_data(reply), {"model_name": "plain", "model_version": "1", "id": "mine", "outputs": [output]})
        assert reply.raw_output_contents == [struct.pack("<3f", *ANSWER)]


def test_a_stream_goes_on_after_a_failure(stub):
    failed, answered = stub.ModelStreamInfer(iter([infer_request("absent"), infer_request()]))
    assert failed.error_message
    assert answered.infer_response.raw_output_contents == [struct.pack("<3f", *ANSWER)]


def test_error_codes(stub):
    assert code_of(stub.ModelInfer, infer_request("absent")) == grpc.StatusCode.NOT_FOUND
    assert code_of(stub.ModelInfer, infer_request("types")) == grpc.StatusCode.INVALID_ARGUMENT
    load = messages.RepositoryModelLoadRequest(model_name="bare")
    assert code_of(stub.RepositoryModelLoad, load) == grpc.StatusCode.UNAUTHENTICATED


def test_index_unload_and_load(stub):
    def listed():
        index = stub.RepositoryIndex(messages.RepositoryIndexRequest())
        return next(as_data(each) for each in index.models if each.name == "bare")

    key = [("authorization", f"Bearer {ADMIN_KEY}")]
    stub.RepositoryModelUnload(messages.RepositoryModelUnloadRequest(model_name="bare"), metadata=key)
    try:
        wait_for(lambda: listed()["state"] != "UNLOADING")
        assert_kept(listed(), {"version": "1", "state": "UNAVAILABLE", "reason": "unloaded"})
    finally:
        stub.RepositoryModelLoad(messages.RepositoryModelLoadRequest(model_name="bare"), metadata=key)
    assert_kept(listed(), {"version": "1", "state": "READY"})
