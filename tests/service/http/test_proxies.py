"""What proxies, load balancers and their probes need."""

import json
import socket
from urllib.request import ProxyHandler, build_opener

import grpc
import numpy as np
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from jitney import create_app
from jitney.settings import Settings
from tests.support.servers import body_of, post_bytes, serving, wait_for

BODY = body_of({"x": np.zeros((1, 4), "f4")})
KEY = {"Authorization": "Bearer key"}
LIVE = "/inference.GRPCInferenceService/ServerLive"


@pytest.fixture(scope="module")
def server(models):
    flags = ("--root-path", "/ml/a/", "--api-key", "key", "--admin-key", "admin", "--grpc-port", 0)
    with serving(models / "m", *flags) as started:
        yield started
        assert not [line for line in started.logs() if line["level"] == "error"]


@pytest.mark.parametrize("prefix", ["", "/ml/a"])
def test_routes_answer_whether_or_not_the_proxy_strips_the_root_path(server, prefix):
    def get(path):
        return server.request("GET", prefix + path, headers=KEY)

    for body in (BODY, iter([json.dumps(BODY).encode()])):  # one for each lane
        assert server.request("POST", f"{prefix}/v2/models/m/infer", body, KEY).outputs["y"].tolist() == [[1] * 4]
    assert server.request("POST", f"{prefix}/v2/models/m/infer", BODY).status == 401
    assert (server.get(f"{prefix}/v2/health/ready").status, server.get(f"{prefix}/v2").status) == (200, 401)
    assert b"'/ml/a/openapi.json'" in get("/docs").body
    assert get("/openapi.json").json()["servers"] == [{"url": "/ml/a"}]
    assert get("/").headers["Location"] == "/ml/a/docs"
    assert get("/v2/models/m/?a=1").headers["Location"] == "/ml/a/v2/models/m?a=1"
    assert get("/ml/ab/v2").refuses("; /ml/a/docs lists", 404)


def test_create_app_takes_a_root_path_even_one_that_begins_a_route(models):
    app = create_app(models / "m", device="cpu", root_path="/v2")
    outer = FastAPI()
    outer.mount("/inner", app)
    for path in ("/v2/models/m/infer", "/v2/v2/models/m/infer"):
        assert TestClient(app).post(path, json=BODY).json()["outputs"][0]["data"] == [1] * 4
    assert "'/v2/inner/openapi.json'" in TestClient(outer).get("/inner/docs").text
    assert "'/v2/openapi.json'" in TestClient(app, root_path="/v2").get("/v2/docs").text


@pytest.mark.parametrize("path", ["ml", "//host", "/a b", "/a/../b", "/a?b", "https://host/a"])
def test_a_root_path_is_a_plain_path(path):
    with pytest.raises(ValueError, match="such as /ml/models"):
        Settings(root_path=path)


def test_head_is_get_without_the_body(server):
    connection = server.connect()
    statuses = {"/v2/health/live": 200, "/v2/health/ready": 200, "/v2/models/m/ready": 200, "/metrics": 200}
    for path, status in (statuses | {"/v2/models/other/ready": 404, "/v2": 401}).items():
        connection.send(f"HEAD {path} HTTP/1.1\r\nHost: test\r\n\r\n".encode())
        head = list(iter(connection.reader.readline, b"\r\n"))
        assert head[0].startswith(b"HTTP/1.1 %d" % status)
        assert b"content-type: %s\r\n" % server.get(path).headers["Content-Type"].encode() in head


@pytest.mark.parametrize(("model", "key", "status"), [("m", "wrong", 401), ("other", "key", 404)])
def test_a_refused_expectation_closes_the_connection(server, model, key, status):
    request = post_bytes(model, BODY, "Expect: 100-continue", f"Authorization: Bearer {key}")
    connection = server.connect().send(request.partition(b"\r\n\r\n")[0] + b"\r\n\r\n")
    response = connection.receive()
    assert (response.status, response.headers["Connection"], connection.reader.read()) == (status, "close", b"")


@pytest.mark.parametrize("header", ["Expect: 100-continue", "Connection: close"])
def test_a_caller_who_sends_all_of_a_refused_body_still_gets_the_refusal(server, header):
    assert server.connect().send(post_bytes("m", bytes(2**24), header)).receive().status == 401


def test_refusals_on_the_admin_routes_are_counted_once_and_logged(server):
    def counts():
        return [server.metric("jitney_requests_total", model="", outcome=each) for each in ("unauthorized", "invalid")]

    before = counts()
    assert [server.admin("load", "m", key).status for key in ("wrong", "key")] == [401, 403]
    assert [server.admin("unload", "m", body=body).status for body in (b"{", bytes(70_000))] == [400, 413]
    with grpc.insecure_channel(server.grpc) as channel, pytest.raises(grpc.RpcError, match="admin key"):
        channel.unary_unary("/inference.GRPCInferenceService/RepositoryModelLoad")(b"")
    assert np.subtract(counts(), before).tolist() == [3, 2]
    assert {403, 413} <= {line["status"] for line in server.logs("request")}


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="needs IPv6")
@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow), 2])
def test_the_ipv6_wildcard_takes_ipv4_too(models, workers):
    with serving(models / "m", "--host", "::", "--grpc-port", 0, "--workers", workers, "--api-key", "key") as server:
        for host in ("127.0.0.1", "[::1]"):
            with build_opener(ProxyHandler({})).open(f"http://{host}:{server.port}/v2/health/live") as response:
                assert response.status == 200
            with grpc.insecure_channel(
                server.grpc.replace("127.0.0.1", host), [("grpc.enable_http_proxy", 0)]
            ) as channel:
                assert channel.unary_unary(LIVE)(b"", timeout=30) == b"\x08\x01"


def test_an_upload_that_times_out_is_logged_and_counted_as_that(models):
    request = post_bytes("m", BODY)
    chunked = b"POST /v2/models/m/infer HTTP/1.1\r\nHost: test\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{\r\n"
    index = request.replace(b"/v2/models/m/infer", b"/v2/repository/index")
    with serving(models / "m", "--max-upload-seconds", 0.3) as server:
        connections = [server.connect().send(each) for each in (request[:9], request[:-9], chunked, index[:-9])]
        assert [connection.receive().status for connection in connections] == [408] * 4
        wait_for(lambda: len(server.logs("request")) == 4)
        logged = sorted((line["model"], line["status"]) for line in server.logs("request"))
        assert logged == [("", 408), ("", 408), ("m", 408), ("m", 408)]
        assert server.metric("jitney_requests_total", model="m", outcome="invalid") == 2
