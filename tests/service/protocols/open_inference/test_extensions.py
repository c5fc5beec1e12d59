import gzip
import json
import zlib

import numpy as np
import pytest

from tests.support.graphs import noise
from tests.support.servers import binary_body, body_of, raw_bytes, tensor

A, B = np.array([[5, 7]], np.float32), np.array([[1, 2]], np.float32)


def test_metadata(server):
    assert server.get("/v2").json()["name"] == "jitney"
    assert server.get("/v2/health/live").status == server.get("/v2/health/ready").status == 200
    for path in ("/v2/models/mlp", "/v2/models/mlp/versions/1"):
        assert server.get(f"{path}/ready").status == 200
        assert server.get(path).json() == {
            "name": "mlp",
            "versions": ["1"],
            "platform": "onnxruntime_onnx",
            "inputs": [{"name": "x", "datatype": "FP32", "shape": [-1, 4]}],
            "outputs": [{"name": "y", "datatype": "FP32", "shape": [-1, 3]}],
        }


def test_a_reply_names_its_model_and_repeats_the_id(server):
    reply = server.request("POST", "/v2/models/echo/versions/1/infer", body_of({"x": noise(1, 4)}, id="é\n")).json()
    assert (reply["model_name"], reply["model_version"], reply["id"]) == ("echo", "1", "é\n")


def test_an_awkward_name_is_reachable_and_valid_in_metrics(server):
    assert server.post("my modèle-v1.0", body_of({"x": noise(1, 4)})).json()["model_name"] == "my modèle-v1.0"
    assert server.metric("jitney_requests_total", model="my modèle-v1.0", outcome="success") == 1


def test_config_is_tritons(server):
    from google.protobuf import json_format
    from tritonclient.grpc.model_config_pb2 import ModelConfig

    batched, alone = (
        json_format.Parse(server.get(f"/v2/models/{name}/config").body, ModelConfig()) for name in ("mlp", "busy")
    )
    assert batched.max_batch_size > 1
    assert (list(batched.input[0].dims), batched.HasField("dynamic_batching")) == ([4], True)
    assert (alone.max_batch_size, alone.WhichOneof("scheduling_choice")) == (0, None)


def test_statistics_count_rows_runs_and_requests(server):
    before = server.stats("pair")
    server.infer("pair", {"a": noise(3, 2), "b": noise(3, 2)})
    server.post("pair", {})
    after = server.stats("pair")
    assert [after[key] - before[key] for key in ("inference_count", "execution_count")] == [3, 1]
    for key in ("success", "fail", "queue", "compute_input", "compute_infer", "compute_output"):
        assert after["inference_stats"][key]["count"] == before["inference_stats"][key]["count"] + 1
        assert after["inference_stats"][key]["ns"] > before["inference_stats"][key]["ns"]
    assert 3 in [each["batch_size"] for each in after["batch_stats"]]
    assert after in server.get("/v2/models/stats").json()["model_stats"]


def test_each_output_comes_in_the_order_and_form_asked_for(server):
    inputs = [tensor("a", A), {"name": "b", "shape": [1, 2], "datatype": "FP32", "parameters": {"binary_data_size": 8}}]
    wanted = [{"name": "gap", "parameters": {"binary_data": False}}, {"name": "sum"}]
    envelope = {"inputs": inputs, "outputs": wanted, "parameters": {"binary_data_output": True}}
    response = server.post("pair", *binary_body(envelope, raw_bytes(B)))
    assert [(each["name"], "data" in each) for each in response.json()["outputs"]] == [("gap", True), ("sum", False)]
    assert {name: array.tolist() for name, array in response.outputs.items()} == {"gap": [[4, 5]], "sum": [[6, 9]]}
    assert list(server.post("pair", body_of({"a": A, "b": B}, outputs=[{"name": "gap"}])).outputs) == ["gap"]


def test_a_raw_body_is_the_only_input(server):
    raw = {"Inference-Header-Content-Length": "0"}
    assert (server.post("echo", noise(3, 4).tobytes(), raw).outputs["y"] == noise(3, 4)).all()
    assert server.post("text", "naïve".encode(), raw).outputs["y"].tolist() == ["naïve"]
    assert "needs 16 bytes, got 17" in server.post("echo", bytes(17), raw).error
    assert "1 input" in server.post("pair", bytes(8), raw).error


@pytest.mark.parametrize(
    ("model", "scores", "count", "expected"),
    [
        (
            "echo",
            np.array([[1, 3, 3, 2], [np.nan, -1, 0, 0.5]], "f4"),
            2,
            [["3.0:1:b", "3.0:2:c"], ["0.5:3:d", "0.0:2:c"]],
        ),
        ("any_UINT8", np.array([0, 255, 7], "u1"), 9, ["255:1", "7:2", "0:0"]),
        ("echo", np.zeros((0, 4), "f4"), 2, []),
    ],
)
def test_classification(server, model, scores, count, expected):
    wanted = [{"name": "y", "parameters": {"classification": count}}]
    assert server.post(model, body_of({"x": scores}, outputs=wanted)).outputs["y"].tolist() == expected


@pytest.mark.parametrize(("name", "module"), [("gzip", gzip), ("deflate", zlib)])
def test_compression_both_ways(server, name, module):
    body = json.dumps(body_of({"x": noise(1, 4)})).encode()
    plain = server.post("mlp", body).body
    assert server.post("mlp", module.compress(body), {"Content-Encoding": name.upper()}).body == plain
    response = server.post("mlp", body, {"Accept-Encoding": name})
    assert (response.headers["Content-Encoding"], module.decompress(response.body)) == (name, plain)


@pytest.mark.parametrize(
    ("accepted", "chosen"),
    [("gzip, deflate, br", "gzip"), ("gzip;q=0.2, deflate;q=0.85", "deflate"), ("gzip;q=0.0", None), ("br", None)],
)
def test_the_preferred_encoding_is_chosen(server, accepted, chosen):
    response = server.post("echo", body_of({"x": noise(100, 4)}), {"Accept-Encoding": accepted})
    assert response.headers["Content-Encoding"] == chosen


def test_the_api_document_has_the_real_schema_and_examples_that_work(server):
    assert server.get("/docs").status == 200
    document = server.get("/openapi.json").json()
    content = document["paths"]["/v2/models/{model}/infer"]["post"]["requestBody"]["content"]["application/json"]
    schemas = document["components"]["schemas"]
    assert schemas[content["schema"]["$ref"].rpartition("/")[2]]["required"] == ["inputs"]
    assert schemas["InputTensor"]["required"] == ["name", "shape", "datatype"]
    assert {"mlp", "lookup", "text"} <= content["examples"].keys()
    for model, example in content["examples"].items():
        assert server.post(model, example["value"]).status == 200, model
