import json
import os
import re
import ssl
import subprocess

import grpc
import httpx
import numpy as np
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from grpc_health.v1 import health_pb2, health_pb2_grpc
from tritonclient.grpc import service_pb2, service_pb2_grpc

import jitney
from tests.support.outside import tool
from tests.support.servers import body_of, post_bytes, run_jitney, serving, wait_for

BODY = body_of({"x": np.zeros((1, 4), "f4")})
KEY = {"Authorization": "Bearer s3cret"}
OPEN = {"/metrics", "/v2/health/live", "/v2/health/ready", "/v2/models/m/ready", "/v2/models/m/versions/1/ready"}
OPEN |= {"/ping", "/health"}


@pytest.fixture(scope="module")
def server(models, lane, tmp_path_factory):
    file = tmp_path_factory.mktemp("keys") / "keys.txt"
    file.write_bytes(b"\xef\xbb\xbfs3cret \r\n\r\n#\r\n# the new one\r\nnext\r\n")
    flags = ("--api-key-file", file, "--grpc-port", 0, "--access-log", *lane)
    with serving(models / "m", *flags, JITNEY_ADMIN_KEY="admin") as started:
        yield started
        assert "s3cret" not in str(started.logs()) + started.stdout


def test_every_route_but_health_and_metrics_needs_the_key(server):
    paths = server.request("GET", "/openapi.json", headers=KEY).json()["paths"]
    routes = [(method.upper(), path.format(model="m", version=1)) for path in paths for method in paths[path]]
    for method, path in [*routes, ("GET", "/docs"), ("GET", "/openapi.json"), ("GET", "/v2/models/ready")]:
        response = server.request(method, path, BODY if method == "POST" else None)
        assert response.status == (200 if path in OPEN else 401), path
        assert path in OPEN or response.headers["WWW-Authenticate"] == "Bearer"
    assert server.get("/v2/models/n/ready").error == "the model is not ready"


@pytest.mark.parametrize(
    ("header", "status"),
    [
        ("Bearer s3cret", 200),
        ("bearer  next", 200),
        ("Bearer admin", 200),
        ("Bearer S3CRET", 401),
        ("s3cret", 401),
        ("Bearer #", 401),
        ("Bearer", 401),
    ],
)
def test_each_request_on_a_connection_is_judged_by_its_own_key(server, header, status):
    connection = server.connect()
    for line, expected in [("Bearer s3cret", 200), (header, status), (header, status), ("Bearer é", 401)]:
        assert connection.send(post_bytes("m", BODY, f"Authorization: {line}")).receive().status == expected


@pytest.mark.parametrize("length", [100, 10**7])
def test_the_refusal_comes_before_the_body(server, length):
    head = f"POST /v2/models/m/infer HTTP/1.1\r\nHost: x\r\nContent-Length: {length}\r\n\r\n"
    assert server.connect().send(head.encode()).receive().refuses("needs the API key", 401)


def test_the_api_key_does_not_grant_the_admin_routes(server):
    assert server.admin("unload", "m", key="s3cret").refuses("needs the admin key", 403)
    assert server.admin("load", "m").status == 200


def test_every_grpc_call_but_health_needs_the_key(server):
    def code(method, key):
        # No message is ever sent, so any answer but a timeout came before one was read.
        silence = iter(lambda: wait_for(lambda: done), True)
        call = channel.stream_stream(f"/inference.GRPCInferenceService/{method}")
        return call(silence, timeout=10, metadata=[("authorization", f"Bearer {key}")]).code().name

    guarded = "ServerMetadata ModelMetadata ModelInfer ModelStreamInfer ModelConfig ModelStatistics RepositoryIndex"
    admin, done = ["RepositoryModelLoad", "RepositoryModelUnload"], False
    with grpc.insecure_channel(server.grpc) as channel:
        assert {code(method, "wrong") for method in [*guarded.split(), *admin]} == {"UNAUTHENTICATED"}
        assert {code(method, "s3cret") for method in admin} == {"PERMISSION_DENIED"}
        done, stub = True, service_pb2_grpc.GRPCInferenceServiceStub(channel)
        assert stub.ServerReady(service_pb2.ServerReadyRequest()).ready
        assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == 1
        assert stub.ServerMetadata(
            service_pb2.ServerMetadataRequest(), metadata=[("authorization", "Bearer next")]
        ).name


def test_a_mounted_application_is_guarded_too(models):
    outer = FastAPI()
    outer.mount("/ml", jitney.create_app(models / "m", device="cpu", api_key="s3cret"))
    with TestClient(outer) as client:
        statuses = [client.post("/ml/v2/models/m/infer", json=BODY, headers=each).status_code for each in ({}, KEY)]
        assert (statuses, client.get("/ml/v2/health/ready").status_code) == ([401, 200], 200)


def test_both_protocols_speak_tls(models, certificate, lane):
    cert, key = certificate
    with serving(models / "m", "--tls-cert-file", cert, "--tls-key-file", key, "--grpc-port", 0, *lane) as server:
        with httpx.Client(base_url=server.url, verify=ssl.create_default_context(cafile=cert)) as client:
            assert [client.post("/v2/models/m/infer", json=BODY).status_code for _ in range(2)] == [200, 200]
        with grpc.secure_channel(server.grpc, grpc.ssl_channel_credentials(cert.read_bytes())) as channel:
            assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == 1
        with grpc.insecure_channel(server.grpc) as channel, pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
            health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert server.url.startswith("https://")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--api-key", " "], "must hold a key"),
        (["--api-key", "key # old"], "no spaces"),
        (["--api-key-file", "/dev/null"], "must hold a key"),
        (["--api-key", "a", "--admin-key", "a"], "must differ"),
        (["--tls-key-file", "key"], "needs both"),
        (["--tls-key-file", "/dev/null", "--tls-cert-file", "/dev/null"], "in PEM"),
    ],
)
def test_a_bad_key_or_certificate_stops_the_start(flags, words):
    result = run_jitney("serve", "--port", 0, *flags)
    assert (result.returncode, bool(re.search(f"^jitney: .*{words}", result.stderr))) == (1, True), result.stderr


@pytest.mark.parametrize(
    ("address", "has_key", "warns"), [("0.0.0.0", 0, 1), ("::", 1, 0), ("127.0.0.1", 0, 0), ("::1", 0, 0)]
)
def test_listening_beyond_loopback_with_no_key_is_warned_of(caplog, address, has_key, warns):
    from jitney.server.ports import warn_if_open
    from jitney.serving.keys import Keys
    from jitney.settings import Settings

    warn_if_open(address, Keys(Settings(api_key="k" if has_key else None)))
    assert caplog.text.count("--api-key") == warns


def test_inspects_curl_line_has_the_key_and_the_scheme_of_the_environment(models, certificate):
    environment = {"JITNEY_API_KEY": "s3cret", "JITNEY_DEVICE": "cpu", "CURL_CA_BUNDLE": str(certificate[0])}
    environment |= {"JITNEY_TLS_CERT_FILE": str(certificate[0]), "JITNEY_TLS_KEY_FILE": str(certificate[1])}
    tool("curl")
    with serving(models / "m", **environment) as server:
        printed = run_jitney("inspect", models / "m", "--port", server.port, **environment).stdout
        reply = subprocess.check_output(printed.splitlines()[-1], shell=True, env=os.environ | environment)
    assert (json.loads(reply)["model_name"], "s3cret" in printed) == ("m", False)
