import json
import signal
import socket
import subprocess

import httpx
import numpy as np
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import jitney
from jitney_runtime import LoadError
from tests.support import graphs
from tests.support.graphs import noise, save
from tests.support.outside import ROOT, tool
from tests.support.servers import body_of, run_jitney, serving

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def test_the_bundled_examples_are_served_by_default(lane, tmp_path):
    pixels, digits = load_digits(return_X_y=True)
    _, unseen, _, truth = train_test_split(pixels, digits, stratify=digits, random_state=0)
    with serving(*lane, cwd=tmp_path) as server:
        assert all(word in server.stdout for word in ("digits", "cpu", "pixels: FP32 [-1, 64]", "proved", server.url))
        right = (server.infer("digits", {"pixels": unseen.astype("f4")})["probabilities"].argmax(1) == truth).sum()
        assert f"{right} of {len(truth)}" in (ROOT / "models" / "README.md").read_text()
        hidden = np.array([[[6, 0, 0, 0], [0, 8, 0, 0], [9, 9, 9, 9]]], np.float32)
        pooled = server.infer("pooling", {"hidden": hidden, "mask": np.array([[1, 1, 0]])})["embedding"]
        np.testing.assert_allclose(pooled, [[0.6, 0.8, 0, 0]], atol=1e-6)
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(30) == 0


def test_inspect_prints_curl_lines_that_work(tmp_path):
    tool("curl")
    models = {"it's [bold]$odd": graphs.transformer(), "wide": graphs.echo("FP32", "[N, 5000]")}
    for name, model in models.items():
        save(tmp_path / name, model)
    with serving(tmp_path) as server:
        printed = run_jitney("inspect", tmp_path, "--port", server.port, "--device", "cpu").stdout
        assert all(word in printed for word in (*models, "input_ids: INT64 [-1, -1]", "proved"))
        lines = [line for line in printed.splitlines() if "curl " in line]
        replies = [subprocess.run(line, shell=True, capture_output=True, check=True).stdout for line in lines]
        assert [json.loads(reply)["model_name"] for reply in replies] == list(models)


def test_one_bad_model_leaves_the_rest_serving_and_the_server_unready(tmp_path, lane):
    save(tmp_path / "good", graphs.mlp())
    (tmp_path / "bad.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    with serving(tmp_path, *lane) as server:
        assert server.infer("good", {"x": noise(1, 4)})["y"].shape == (1, 3)
        paths = ("health/live", "health/ready", "models/good/ready", "models/bad/ready")
        assert [server.get(f"/v2/{path}").status for path in paths] == [200, 503, 200, 503]
        refused = server.post("bad", {})
        assert (refused.status, "Git LFS" in refused.error, "Git LFS" in server.stdout) == (503, True, True)
        assert server.metric("jitney_model_state", model="bad", state="unavailable") == 1


@pytest.mark.parametrize(
    ("arguments", "environment", "words"),
    [
        (["serve", "{empty}", "--port", "0"], {}, ["is empty", "no model could be loaded"]),
        (["inspect", "{empty}"], {}, ["is empty"]),
        (["serve", "absent.onnx"], {}, ["absent.onnx does not exist"]),
        (["serve", "--device", "cuda"], NO_GPU, ["cannot use the GPU", "--device cpu"]),
        (["serve", "--device", "tpu"], {}, ["auto, cpu, cuda"]),
        (["serve"], {"JITNEY_PORT": "tcp://here"}, ["JITNEY_PORT"]),
        (["serve", "--port", "{taken}"], {}, ["cannot listen", "--port"]),
    ],
)
def test_a_failure_to_start_exits_with_its_cause(tmp_path, arguments, environment, words):
    (tmp_path / "empty.onnx").touch()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        values = {"empty": tmp_path / "empty.onnx", "taken": taken.getsockname()[1]}
        done = run_jitney(*[each.format(**values) for each in arguments], **NO_GPU | environment)
    assert done.returncode == 1
    assert all(word in done.stdout + done.stderr for word in words), done.stdout + done.stderr
    assert "Traceback" not in done.stderr


def test_doctor_explains_a_machine_without_a_gpu():
    done = run_jitney("doctor", **NO_GPU)
    assert done.returncode == 0
    assert all(word in done.stdout for word in ("usable cores", "runs on cpu", "models will run on the CPU"))


def test_the_app_can_be_mounted_and_wrapped(tmp_path):
    outer = FastAPI()
    outer.mount("/ml", jitney.create_app(save(tmp_path / "echo", graphs.echo()), device="cpu", max_body_bytes=500))

    @outer.middleware("http")
    async def stamp(request, call_next):
        response = await call_next(request)
        response.headers["X-Outer"] = "yes"
        return response

    client = TestClient(outer)
    for _ in range(2):  # this client starts a new event loop for each request
        response = client.post("/ml/v2/models/echo/infer", json=body_of({"x": np.ones((1, 4), "f4")}))
        assert (response.json()["outputs"][0]["data"], response.headers["X-Outer"]) == ([1] * 4, "yes")
    assert (
        client.post("/ml/v2/models/echo/infer", content=b" " * 501).status_code == httpx.codes.REQUEST_ENTITY_TOO_LARGE
    )


def test_create_app_refuses_what_it_cannot_honour(tmp_path):
    (tmp_path / "empty.onnx").touch()
    with pytest.raises(LoadError, match="is empty"):
        jitney.create_app(tmp_path / "empty.onnx", device="cpu")
    with pytest.raises(ValueError, match="max_bodies"):
        jitney.create_app(max_bodies=3)
