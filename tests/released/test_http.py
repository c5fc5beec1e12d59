"""The routes, and the answers of every stored model."""

import base64
import gzip
import json
import struct
import zlib

import pytest

from .helpers import (
    ADMIN_KEY,
    ANSWER,
    MODELS,
    NUMBER,
    PICTURE,
    REQUEST,
    TEXT,
    Including,
    assert_kept,
    bearer,
    read_yaml,
    send,
    wait_for,
)

REQUESTS = read_yaml("requests.yaml")
ANSWERS = read_yaml("answers.yaml")
INFER = "/v2/models/plain/infer"
JSON_LENGTH = "Inference-Header-Content-Length"


@pytest.fixture
def http(released_server):
    return released_server.http


@pytest.mark.parametrize("case", ANSWERS)
def test_recorded_answers(released_server, case):
    for request, answer in zip(REQUESTS[case], ANSWERS[case], strict=True):
        assert_kept(send(released_server, request), answer, request.get("tolerance", 1e-3))


def test_server_metadata(http):
    extensions = [
        "binary_tensor_data",
        "classification",
        "model_configuration",
        "model_repository",
        "schedule_policy",
        "sequence",
        "statistics",
    ]
    assert_kept(http.get("/v2").json(), {"name": "jitney", "version": TEXT, "extensions": Including(extensions)})


def test_every_stored_model_is_listed(http):
    names = [path.stem for path in MODELS.iterdir()]
    described = [{"id": name, "object": "model", "created": NUMBER, "owned_by": "jitney"} for name in names]
    released = {"object": "list", "models": Including(names), "data": Including(described)}
    assert_kept(http.get("/v1/models").json(), released)


def test_the_manual_is_served(http):
    assert "text/html" in http.get("/", follow_redirects=True).headers["content-type"]
    assert http.get("/docs").status_code == 200
    assert "post" in http.get("/openapi.json").json()["paths"]["/v2/models/{model}/infer"]


@pytest.mark.parametrize("path", ["stats", "plain/stats", "plain/versions/1/stats"])
def test_statistics(http, path):
    http.post(INFER, json=REQUEST)
    duration = {"count": NUMBER, "ns": NUMBER}
    compute = dict.fromkeys(["compute_input", "compute_infer", "compute_output"], duration)
    released = {
        "name": "plain",
        "version": "1",
        "last_inference": NUMBER,
        "inference_count": NUMBER,
        "execution_count": NUMBER,
        "inference_stats": compute | dict.fromkeys(["success", "fail", "queue", "cache_hit", "cache_miss"], duration),
        "batch_stats": Including([{"batch_size": 1} | compute]),
    }
    assert_kept(http.get(f"/v2/models/{path}").json(), {"model_stats": Including([released])})


def test_index_unload_and_load(http):
    def index(**body):
        return [each for each in http.post("/v2/repository/index", json=body).json() if each["name"] == "bare"]

    assert http.post("/v2/repository/models/bare/unload").status_code == 401
    body = {"parameters": {"unload_dependents": True}}
    assert http.post("/v2/repository/models/bare/unload", json=body, headers=bearer(ADMIN_KEY)).status_code == 200
    try:
        wait_for(lambda: index()[0]["state"] != "UNLOADING")
        assert_kept(index(), [{"version": "1", "state": "UNAVAILABLE", "reason": "unloaded"}])
        assert index(ready=True) == []
        assert http.get("/v2/models/bare/ready").status_code == 404
    finally:
        loaded = http.post("/v2/repository/models/bare/load", headers=bearer(ADMIN_KEY))
    assert loaded.status_code == 200
    assert_kept(index(ready=True), [{"version": "1", "state": "READY", "reason": ""}])


@pytest.mark.parametrize(
    "asking",
    [{"parameters": {"binary_data_output": True}}, {"outputs": [{"name": "y", "parameters": {"binary_data": True}}]}],
)
def test_binary_tensors(http, asking):
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, 2], "parameters": {"binary_data_size": 8}}
    head = json.dumps({"inputs": [tensor]} | asking).encode()
    reply = http.post(INFER, content=head + struct.pack("<2f", 1, 2), headers={JSON_LENGTH: str(len(head))})
    length = int(reply.headers[JSON_LENGTH])
    output = {"name": "y", "datatype": "FP32", "shape": [1, 3], "parameters": {"binary_data_size": 12}}
    assert_kept(json.loads(reply.content[:length]), {"outputs": [output]})
    assert reply.content[length:] == struct.pack("<3f", *ANSWER)


def test_raw_body(http):
    reply = http.post(INFER, content=struct.pack("<2f", 1, 2), headers={JSON_LENGTH: "0"})
    assert reply.content[int(reply.headers[JSON_LENGTH]) :] == struct.pack("<3f", *ANSWER)


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_compression(http, encoding, compress):
    headers = {"Content-Encoding": encoding, "Accept-Encoding": encoding}
    reply = http.post(INFER, content=compress(json.dumps(REQUEST).encode()), headers=headers)
    assert reply.headers["content-encoding"] == encoding
    assert reply.json()["outputs"][0]["data"] == ANSWER


def test_unknown_compression(http):
    assert http.post(INFER, json=REQUEST, headers={"Content-Encoding": "unheard-of"}).status_code == 415


def test_request_id_and_timing_headers(http):
    assert http.post(INFER, json=REQUEST).headers["x-request-id"]
    reply = http.post(INFER, json=REQUEST, headers={"X-Request-Id": "mine", "X-Server-Timing": "1"})
    assert reply.headers["x-request-id"] == "mine"
    for step in ("decode", "queue", "run", "encode", "total"):
        assert f"{step};dur=" in reply.headers["server-timing"]


def test_embeddings_in_base64(http):
    body = {"model": "embed", "input": "A shared taxi", "encoding_format": "base64"}
    encoded = http.post("/v1/embeddings", json=body).json()["data"][0]["embedding"]
    released = ANSWERS["embed"][0]["body"]["data"][0]["embedding"]
    assert_kept(list(struct.unpack("<4f", base64.b64decode(encoded))), released)


def test_pictures_in_a_form_and_in_json(http):
    path, picture = "/v1/models/classify-image:predict", PICTURE.read_bytes()
    released = {"predictions": ANSWERS["classify-image"][0]["body"]["predictions"] * 2}
    assert_kept(http.post(path, files=[("file", picture), ("file", picture)]).json(), released, 1e-3)
    text = base64.b64encode(picture).decode()
    rows = [{"b64": text}, {"b64": f"data:image/png;base64,{text}"}]
    assert_kept(http.post(path, json={"instances": rows}).json(), released, 1e-3)
