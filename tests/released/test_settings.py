"""What the server's settings do, as flags and as environment variables."""

import json
import shutil
import socket
import ssl
import subprocess
from urllib.parse import urlsplit

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from .helpers import ANSWER, MODELS, PICTURE, REQUEST, TEXT, assert_kept, bearer, serving, wait_for
from .stand_ins import collector

INFER = "/v2/models/plain/infer"
API_KEY, ADMIN_KEY = "callers", "operators"


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key.pem"
    command = f"openssl req -x509 {key} -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -out cert.pem"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder / "cert.pem", folder / "key.pem"


@pytest.fixture(scope="module")
def traces():
    with collector() as found:
        yield found


@pytest.fixture(scope="module", params=["flags", "variables"])
def server(request, tmp_path_factory, certificate, traces):
    home = tmp_path_factory.mktemp("settings")
    for name in ("plain", "classify-image", "external"):
        shutil.copytree(MODELS / name, home / "models" / name)
    (home / "api-keys").write_text(f"# a comment\nolder\n{API_KEY}\n")
    (home / "admin-keys").write_text(f"{ADMIN_KEY}\n")
    settings = {
        "host": "127.0.0.1",
        "port": 0,
        "grpc-port": 0,
        "tls-cert-file": certificate[0],
        "tls-key-file": certificate[1],
        "watch-seconds": 0.05,
        "cache-folder": home / "cache",
        "report-folder": home / "reports",
        "otlp-endpoint": traces.url,
        "device": "cpu",
        "threads": 1,
        "drain-seconds": 30,
        "shutdown-seconds": 5,
        "max-body-bytes": 1000,
        "max-total-body-bytes": 10_000,
        "max-upload-seconds": 1,
        "max-json-depth": 6,
        "max-instances": 2,
        "max-picture-megapixels": 0.00001,
        "max-queue-requests": 8,
        "max-queue-rows": 64,
        "max-queue-bytes": 2**20,
        "max-queue-seconds": 0.5,
        "max-run-seconds": 200.5,
        "memory-reserve-bytes": 0,
    }
    variables = {"OTEL_SERVICE_NAME": request.param, "OTEL_BSP_SCHEDULE_DELAY": "50"}
    if request.param == "flags":
        settings |= {"api-key-file": home / "api-keys", "admin-key-file": home / "admin-keys"}
        flags = ["--watch", "--no-fast-lane", "--access-log", "--triton-metrics"]
        flags += [f"--{name}={value}" for name, value in settings.items()]
        variables["JITNEY_MAX_INSTANCES"] = "100"  # the flag wins
    else:
        settings |= {"api-key": API_KEY, "admin-key": ADMIN_KEY, "api-key-file": ""}  # an empty one is unset
        settings |= {"watch": "true", "fast-lane": "true", "access-log": "1", "triton-metrics": "on"}
        flags = []
        variables |= {f"JITNEY_{name.upper().replace('-', '_')}": str(value) for name, value in settings.items()}
    trust = ssl.create_default_context(cafile=certificate[0])
    with serving(home, home / "models", *flags, variables=variables, verify=trust) as started:
        started.http.headers.update(bearer(API_KEY))
        started.service_name, started.trust = request.param, trust
        yield started


def test_tls_access_log_and_triton_metrics(server):
    assert server.url.startswith("https://127.0.0.1:")
    assert server.logged(message="listening")["grpc_port"] > 0
    reply = server.http.post(INFER, json=REQUEST)
    assert reply.json()["outputs"][0]["data"] == ANSWER
    assert server.logged(request_id=reply.headers["x-request-id"])["status"] == 200
    assert "nv_inference_count" in server.http.get("/metrics").text


def test_keys(server):
    http, wrong, load = server.http, bearer("wrong"), "/v2/repository/models/external/load"
    refused = http.post(INFER, json=REQUEST, headers=wrong)
    assert (refused.status_code, refused.headers["www-authenticate"]) == (401, "Bearer")
    assert http.get("/v2", headers=wrong).status_code == 401
    for path in ("/metrics", "/v2/health/live", "/v2/health/ready", "/v2/models/plain/ready"):
        assert http.get(path, headers=wrong).status_code == 200
    assert http.post(load).status_code == 403
    assert http.post(load, headers=bearer(ADMIN_KEY)).status_code == 200


def test_limits_on_a_request(server):
    http, body = server.http, json.dumps(REQUEST)
    assert http.post(INFER, content=body.ljust(1000)).status_code == 200
    assert http.post(INFER, content=body.ljust(1001)).status_code == 413
    assert http.post("/v1/models/plain:predict", json={"instances": [[1, 2]] * 2}).status_code == 200
    assert http.post("/v1/models/plain:predict", json={"instances": [[1, 2]] * 3}).status_code == 413
    assert http.post(INFER, json=REQUEST | {"extra": [[[[[[[[0]]]]]]]]}).status_code == 400
    assert http.post(INFER, json=REQUEST | {"extra": [0]}).status_code == 200
    assert http.post("/v1/models/classify-image:predict", content=PICTURE.read_bytes()).status_code == 413


def test_upload_time(server):
    plain = socket.create_connection(("127.0.0.1", urlsplit(server.url).port), timeout=30)
    with server.trust.wrap_socket(plain, server_hostname="127.0.0.1") as connection:
        connection.sendall(f"POST {INFER} HTTP/1.1\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 408")


def test_cache_folder(server):
    assert (server.home / "cache").is_dir(), "the external weights were not copied there"


def test_watching(server):
    models = server.home / "models"
    shutil.copy(MODELS / "bare.onnx", models / "later.onnx")
    wait_for(lambda: server.http.get("/v2/models/later/ready").is_success)
    (models / "later.onnx").write_bytes(b"not a model")
    assert_kept(server.logged(message="reload failed", model="later"), {"level": "error", "error": TEXT})
    assert server.http.post("/v2/models/later/infer", json=REQUEST).status_code == 200
    (models / "later.onnx").unlink()
    wait_for(lambda: server.http.get("/v2/models/later/ready").status_code == 404)


def test_spans(server, traces):
    trace_id = server.service_name.encode().ljust(16, b"!")
    server.http.post(INFER, json=REQUEST, headers={"traceparent": f"00-{trace_id.hex()}-{'1' * 16}-01"})

    def attributes_by_span():
        found = {}
        for body in list(traces.bodies):
            for sent in ExportTraceServiceRequest.FromString(body).resource_spans:
                service = {each.key: each.value.string_value for each in sent.resource.attributes}
                for span in (span for scope in sent.scope_spans for span in scope.spans if span.trace_id == trace_id):
                    found[span.name] = service | {each.key: each.value.string_value for each in span.attributes}
        return found if "infer" in found else None

    whole = {"service.name": server.service_name, "jitney.version": "1", "jitney.request_id": TEXT}
    released = {
        "infer": whole | {"jitney.model": "plain"},
        "decode": {},
        "queue": {"jitney.model": "plain"},
        "run": {"jitney.model": "plain", "jitney.batch_size": TEXT},
        "encode": {},
    }
    assert_kept(wait_for(attributes_by_span), released)


def test_defaults_and_stopping(tmp_path):
    with serving(tmp_path, MODELS / "plain", "--port=0", "--drain-seconds=2") as server:
        http = server.http
        assert server.url.startswith("http://127.0.0.1:")
        assert server.logged(message="listening").get("grpc_port") is None
        assert "nv_inference_count" not in http.get("/metrics").text
        assert http.post("/v2/repository/models/plain/unload").status_code == 403
        server.process.terminate()
        unready = wait_for(lambda: (reply := http.get("/v2/health/ready")).is_error and reply)
        assert unready.status_code == 503
        assert int(unready.headers["retry-after"]) > 0
        assert http.post(INFER, json=REQUEST).status_code == 200
        assert server.process.wait(60) == 0
        assert not any(line.get("status") == 200 for line in server.log())
