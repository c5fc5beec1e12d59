"""Each extra alone, on the newest and on the lowest versions that pyproject.toml allows. constraints.txt has no say."""

import datetime
import json
import os
import re
import signal
import subprocess
import sys
import tomllib

import httpx
import joblib
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tritonclient.grpc as triton
from packaging.requirements import Requirement
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from uv import find_uv_bin

from tests.standin import Standin
from tests.support import graphs
from tests.support.graphs import assert_same, noise, plus, save, solo
from tests.support.outside import ROOT
from tests.support.peers import Minio, collecting_spans, stand_in_hub
from tests.support.servers import DTYPES, serving
from tests.support.task_models import colour_classifier, encoder, file_of, photo, token_inputs, with_files
from tests.support.traffic import added

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]

ASK_HEALTH = """
import json, sys, grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

health = health_pb2_grpc.HealthStub(grpc.insecure_channel(sys.argv[1]))
name = health_pb2.HealthCheckResponse.ServingStatus.Name
found = {"Check": name(health.Check(health_pb2.HealthCheckRequest()).status)}
if hasattr(health, "List"):
    statuses = health.List(health_pb2.HealthListRequest()).statuses
    found["List"] = {service: name(each.status) for service, each in statuses.items()}
print(json.dumps(found))
"""


def run(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Installation:
    def __init__(self, folder, wheel, is_lowest):
        self.folder, self.wheel, self.is_lowest = folder, wheel, is_lowest
        self.python, self.jitney = folder / "bin" / "python", folder / "bin" / "jitney"
        oldest_python = PROJECT["requires-python"].removeprefix(">=")
        run(find_uv_bin(), "venv", "--no-project", "--python", oldest_python if is_lowest else sys.executable, folder)

    def install(self, requirements):
        self.uv("install", requirements, "--requirements")
        run(find_uv_bin(), "pip", "install", "--python", self.python, "--no-deps", self.wheel)

    def uv(self, command, requirements, *flags):
        requirements = "\n".join([*PROJECT["dependencies"], *requirements])
        if self.is_lowest:
            # Left to itself, the resolver passes over a bound that the newest of some other package refuses.
            requirements = re.sub(r">=([\d.]+)", r">=\1,==\1.*", requirements)
        choice = ["--only-binary", ":all:", "--resolution", "lowest-direct" if self.is_lowest else "highest"]
        return run(find_uv_bin(), "pip", command, "--python", self.python, *choice, *flags, "-", input=requirements)

    def serving(self, *arguments, **options):
        return serving(*arguments, command=[self.jitney], **options)


@pytest.fixture(params=["newest", "lowest"])
def installation(request, wheel, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # or each command compiles every library again
    return Installation(tmp_path / "venv", wheel, request.param == "lowest")


@pytest.fixture
def model(tmp_path):
    return save(tmp_path / "m", plus(1))


def test_every_extra_has_a_test_and_every_requirement_a_lower_bound():
    names = EXTRAS.keys() - {"all"}
    assert {name for name in names if f"test_{name}" not in globals()} == set()
    assert Requirement(*EXTRAS["all"]).extras == names - {"cuda"}
    requirements = [*PROJECT["dependencies"], *(each for name in names for each in EXTRAS[name])]
    assert [each for each in requirements if ">=" not in each] == []


def test_no_extra(installation, tmp_path):
    """Touches every dependency."""
    installation.install([])
    models, x = tmp_path / "models", noise(2, 4)
    wide = graphs.graph("(float[N, 4] x) => (float[N, 512] y) { y = MatMul(x, w) }", w=noise(4, 512))
    for precision in ("fp16", "int8"):
        save(models / precision, wide, {"precision": precision, "precision_tolerance": 0.2})
    for datatype in ("BF16", "FP16", "BYTES"):
        save(models / f"echo_{datatype}", graphs.echo(datatype))
    (save(models / "m", plus(1)) / "config.pbtxt").write_text("max_batch_size: 4")
    with_files(models / "colours", colour_classifier(), labels=["red", "green", "blue"])
    assert "--set KEY=VALUE" in run(installation.jitney, "serve", "--help")
    assert "runs on cpu" in run(installation.jitney, "doctor", "--device", "cpu")
    with (
        stand_in_hub(tmp_path) as (hub, *_),
        installation.serving(models, "hf://org/tiny", **hub, JITNEY_SET="threads=1") as server,
    ):
        assert server.get("/v2/health/ready").status == 200, server.stdout
        for precision in ("fp16", "int8"):
            assert_same(server.infer(precision, {"x": x}), solo(wide)({"x": x}), 0.2)
        for datatype, values in [("BF16", x), ("FP16", x), ("BYTES", x.astype(str))]:
            sent = values.astype(DTYPES[datatype])
            for binary in (False, True):
                assert server.infer(f"echo_{datatype}", {"x": sent}, binary)["y"].tolist() == sent.tolist()
        assert (added(server), server.get("/v2/models/m/config").json()["max_batch_size"]) == (1, 4)
        assert server.post("m", {"inputs": [{"name": "x"}]}).status == 400
        embedded = server.request("POST", "/v1/embeddings", {"model": "tiny", "input": "a taxi"}).json()
        mean = solo(encoder())(token_inputs("a taxi"))["hidden"][0].mean(0)
        np.testing.assert_allclose(embedded["data"][0]["embedding"], mean / np.linalg.norm(mean), atol=1e-5)
        upload = {"file": file_of(photo(), "JPEG")}
        classes = httpx.post(f"{server.url}/v1/models/colours:predict", files=upload, trust_env=False).json()
        assert {each["label"] for each in classes["predictions"][0]} == {"red", "green", "blue"}
        assert server.metric("jitney_requests_total", model="m", outcome="success") == 1
        assert "/v1/embeddings" in server.get("/openapi.json").json()["paths"]
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(30) == 0


def test_convert(installation, tmp_path):
    installation.install(EXTRAS["convert"])
    rows, classes = load_iris(return_X_y=True)
    joblib.dump(LogisticRegression(max_iter=1000).fit(rows, classes), tmp_path / "iris.joblib")
    run(installation.jitney, "convert", tmp_path / "iris.joblib", tmp_path / "iris")
    with installation.serving(tmp_path / "iris") as server:
        assert [each["label"] for each in server.predict("iris", rows[[0, -1]].tolist()).predictions] == [0, 2]


def test_cuda(installation, tmp_path):
    # CUDA's own libraries are gigabytes, so they are only resolved, and the stand-in takes their place.
    resolved = installation.uv("compile", EXTRAS["cuda"])
    assert all(name in resolved for name in ("nvidia-cublas", "nvidia-cudnn-cu13"))
    installation.install([each for each in EXTRAS["cuda"] if not Requirement(each).extras])
    # A matrix product is the one kind of kernel that the stand-in computes.
    product, x = graphs.graph("(float[N, 4] x) => (float[N, 3] y) { y = MatMul(x, w) }", w=noise(4, 3)), noise(2, 4)
    standin = Standin(tmp_path / "standin", ops=False, gpus=1)
    with installation.serving(save(tmp_path / "m", product), device="cuda", **standin.environment) as server:
        with standin.counting() as counts:
            assert_same(server.infer("m", {"x": x}), solo(product)({"x": x}))
        assert server.metric("jitney_gpu_memory_used_bytes") > 0
    assert (counts.kernels > 0, standin.violations()) == (True, [])


def test_grpc(installation, model):
    installation.install(EXTRAS["grpc"])
    with installation.serving(model, "--grpc-port", 0) as server:
        x = triton.InferInput("x", [1, 4], "FP32").set_data_from_numpy(np.zeros((1, 4), "f4"))
        client = triton.InferenceServerClient(server.grpc)
        assert client.infer("m", [x]).as_numpy("y").tolist() == [[1] * 4]
        assert client.get_model_config("m").config.name == "m"
        health = json.loads(run(installation.python, "-c", ASK_HEALTH, server.grpc))
    listed = dict.fromkeys(["", "live", "inference.GRPCInferenceService"], "SERVING")
    assert health == ({"Check": "SERVING"} if installation.is_lowest else {"Check": "SERVING", "List": listed})


def test_parquet(installation, model, tmp_path):
    installation.install(EXTRAS["parquet"])
    days = [datetime.date(2024, 2, 29), None]
    pq.write_table(pa.table({"day": days, "x": [[0.0] * 4, None]}), source := tmp_path / "in.parquet")
    command = [installation.jitney, "predict", model, source, tmp_path / "out.parquet", "--keep", "day"]
    done = subprocess.run([*command, "--device", "cpu"], capture_output=True, text=True)
    assert done.returncode == 3, done.stderr
    rows = pq.read_table(tmp_path / "out.parquet").to_pylist()
    assert [(row["day"], row["prediction"]) for row in rows] == [(days[0], [1] * 4), (None, None)]


def test_plot(installation, model, tmp_path):
    installation.install(EXTRAS["plot"])
    flags = ["--concurrency", "1,4", "--seconds", 0.1, "--plot", tmp_path / "plot.svg"]
    run(installation.jitney, "bench", model, *flags, env=os.environ | {"JITNEY_DEVICE": "cpu"})
    assert "4 clients" in (tmp_path / "plot.svg").read_text()


def test_s3(installation, tmp_path_factory):
    installation.install(EXTRAS["s3"])
    minio = Minio(tmp_path_factory.mktemp("minio"))
    minio.start()
    try:
        minio.store.put("models/m/1/model.onnx", plus(1).SerializeToString())
        minio.store.put("files/single.onnx", plus(2).SerializeToString())
        with installation.serving("s3://bucket/models", "s3://bucket/files/single.onnx", **minio.environment) as server:
            assert (added(server), added(server, "single")) == (1, 2)
    finally:
        minio.stop()


def test_tracing(installation, model):
    installation.install(EXTRAS["tracing"])
    with collecting_spans() as (address, spans), installation.serving(model, "--otlp-endpoint", address) as server:
        assert added(server) == 1
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(30) == 0
    assert {span.name for span in spans} >= {"infer", "decode", "queue", "run", "encode"}
