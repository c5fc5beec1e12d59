"""What a new user does first. The slow tests install what is committed, from scratch."""

import json
import os
import socket
import subprocess
import sys

import httpx
import pytest

from tests.support.docs import blocks, curl_lines, run_curl, steps, text_of
from tests.support.outside import ROOT
from tests.support.servers import serving, wait_for

pytestmark = pytest.mark.timeout(1500)


def bundled_example():
    """The README's command that serves it, the one that calls it, and the answer."""
    ((script, answer),) = [step for step in steps(text_of("README.md")) if "seven.json" in step[0]]
    return *script.splitlines(), answer


def check_readme_prediction(port, cwd=ROOT):
    _, call, answer = bundled_example()
    found, shown = json.loads(run_curl(call, port, cwd)), json.loads(answer)
    found_score, found_class = found["outputs"][0].pop("data")[0].split(":", 1)
    shown_score, shown_class = shown["outputs"][0].pop("data")[0].split(":", 1)
    assert (found, found_class, float(found_score)) == (shown, shown_class, pytest.approx(float(shown_score), abs=1e-4))
    assert found_class == "7:seven"


def test_the_readmes_request_gets_the_readmes_answer():
    with serving() as server:
        check_readme_prediction(server.port)
        (line,) = curl_lines("docs/tasks/predict.md")
        assert json.loads(run_curl(line, server.port))["predictions"][0] == pytest.approx([0.6, 0.8, 0, 0])


def test_the_python_examples_run():
    for example in blocks("docs/python.md", "python"):
        subprocess.run(
            [sys.executable, "-c", example], cwd=ROOT, check=True, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}
        )


@pytest.mark.slow
def test_the_readmes_command_serves_from_a_fresh_clone(clone):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]

    def is_ready():
        assert make.poll() is None
        try:
            return httpx.get(f"http://127.0.0.1:{port}/v2/health/ready", trust_env=False).is_success
        except httpx.ConnectError:
            return False

    command = bundled_example()[0].split()
    make = subprocess.Popen(command, cwd=clone, env=os.environ | {"JITNEY_PORT": str(port), "MAKEFLAGS": ""})
    try:
        wait_for(is_ready, 1200)
        check_readme_prediction(port, clone)
    finally:
        make.terminate()
        make.wait(60)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git URL"])
def test_an_installed_jitney_serves_the_examples_with_no_checkout(clone, tmp_path, source, request):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    pip, target = [tmp_path / "venv/bin/pip", "--quiet"], f"git+file://{clone}"
    if source == "wheel":
        target = request.getfixturevalue("wheel")
    subprocess.run([*pip, "install", target], check=True)
    clone.rename(tmp_path / "gone")
    with serving(command=[tmp_path / "venv/bin/jitney"], cwd=tmp_path) as server:
        assert server.get("/v2/health/ready").status == 200
        check_readme_prediction(server.port)
    site = next((tmp_path / "venv/lib").glob("*/site-packages"))
    assert not [name for name in ("service", "runtime", "models", "tests") if (site / name).exists()]
    assert [path.name.split("-")[0] for path in site.glob("onnxruntime*.dist-info")] in (
        ["onnxruntime_gpu"],
        ["onnxruntime"],
    )
