"""The Dockerfile, built and run. JITNEY_TEST_GPU_IMAGE=1 adds the GPU target, which needs no GPU here."""

import json
import os
import re

import pytest

from tests.deploy.load import INFER, SEVEN
from tests.deploy.programs import attempt, fetch, free_port
from tests.support.graphs import graph, save
from tests.support.outside import ROOT

pytestmark = [pytest.mark.deploy, pytest.mark.timeout(2400)]

TARGETS = ["cpu", "gpu"] if os.environ.get("JITNEY_TEST_GPU_IMAGE") else ["cpu"]


@pytest.fixture(scope="module", params=TARGETS)
def target(request):
    return request.param


@pytest.fixture(scope="module")
def built(target, builder, request):
    return request.getfixturevalue("image") if target == "cpu" else builder.build(target)


@pytest.fixture
def address():
    """The container shares this machine's network, so it must not listen on every address."""
    return {"JITNEY_HOST": "127.0.0.1", "JITNEY_PORT": free_port()}


def url_of(address):
    return "http://{JITNEY_HOST}:{JITNEY_PORT}".format(**address)


def packages_in(image):
    names = [path.name.removesuffix(".dist-info") for path in image.root.glob("opt/jitney/lib/*/*/*.dist-info")]
    return dict(name.lower().split("-") for name in names)


def test_hadolint_finds_nothing():
    checked = attempt("hadolint", "--failure-threshold=style", ROOT / "Dockerfile")
    assert (checked.returncode, checked.stdout) == (0, "")


@pytest.mark.parametrize("variables", [{}, {"JITNEY_WORKERS": "2"}], ids=["default", "workers"])
def test_with_no_arguments_it_serves_the_examples_unprivileged_and_stops_cleanly(built, address, variables):
    assert "JITNEY_HOST=0.0.0.0" in built.config["Env"]
    kind, *health_check = built.config["Healthcheck"]["Test"]
    assert (kind, built.attempt(*health_check, env=address).returncode) == ("CMD", 1)

    with built.running(*built.config["Entrypoint"], *built.config["Cmd"], env=address | variables) as container:
        container.wait_until(lambda: fetch(f"{url_of(address)}/v2/health/ready")[0] == 200)
        assert built.attempt(*health_check, env=address).returncode == 0
        assert json.loads(fetch(url_of(address) + INFER, SEVEN)[1])["outputs"][0]["data"][0].endswith(":7:seven")
        assert set(container.main_process().uids()) == {10001}
        container.main_process().terminate()
        assert container.wait(30) == 0


def test_the_health_check_fails_while_a_model_is_unavailable(built, address, shared_folder):
    save(shared_folder / "good", graph("(float[N] x) => (float[N] y) { y = Relu(x) }"))
    (shared_folder / "bad.onnx").touch()
    with built.running("jitney", "serve", "/models", env=address, volumes=[f"{shared_folder}:/models:ro"]) as container:
        container.wait_until(lambda: fetch(f"{url_of(address)}/v2/models/good/ready")[0] == 200)
        checked = built.attempt(*built.config["Healthcheck"]["Test"][1:], env=address)
        assert (checked.returncode, "bad" in checked.stdout) == (1, True)


def test_the_sagemaker_target_serves_its_model_given_only_the_word_serve(built, address, shared_folder):
    # It has the same files as the cpu target, which saves a build.
    (entry_point,) = re.findall(r"AS sagemaker\n.*?^ENTRYPOINT (.*?)$", (ROOT / "Dockerfile").read_text(), re.S | re.M)
    save(shared_folder / "model", graph("(float[N, 2] x) => (float[N, 2] y) { y = Neg(x) }"))
    volumes = [f"{shared_folder / 'model'}:/opt/ml/model:ro"]
    with built.running(*json.loads(entry_point), "serve", env=address, volumes=volumes) as container:
        container.wait_until(lambda: fetch(f"{url_of(address)}/ping")[0] == 200)
        assert json.loads(fetch(f"{url_of(address)}/invocations", b"[1, 2]")[1]) == {"predictions": [[-1, -2]]}
        container.main_process().terminate()
        assert container.wait(30) == 0


def test_a_text_model_has_its_locale(built, address, shared_folder):
    text = '(string[N] x) => (string[N] y) { y = StringNormalizer<case_change_action = "LOWER">(x) }'
    save(shared_folder / "modèle", graph(text))
    body = {"inputs": [{"name": "x", "shape": [1], "datatype": "BYTES", "data": ["ÉTÉ"]}]}
    with built.running("jitney", "serve", "/models", env=address, volumes=[f"{shared_folder}:/models:ro"]) as container:
        container.wait_until(lambda: fetch(f"{url_of(address)}/v2/health/ready")[0] == 200)
        _, answer = fetch(f"{url_of(address)}/v2/models/mod%C3%A8le/infer", json.dumps(body).encode())
        assert json.loads(answer)["outputs"][0]["data"] == ["été"]


def test_what_the_server_imports_only_on_demand_is_whole(built):
    modules = [
        *("grpc", "obstore", "opentelemetry.exporter.otlp.proto.http.trace_exporter", "tokenizers", "PIL.Image"),
        *("onnxruntime.transformers.float16", "onnxruntime.quantization.matmul_nbits_quantizer"),
    ]
    imported = built.attempt("python", "-c", f"import {', '.join(modules)}")
    assert imported.returncode == 0, imported.stderr


def test_it_has_no_compiler_and_no_installer(built):
    tools = re.compile(r"(.*-)?(gcc|g\+\+|cc|c\+\+|cc1|ld|make|cmake|nvcc|pip3?)(-\d+)?")
    assert [path for path in built.root.rglob("bin/*") if tools.fullmatch(path.name)] == []
    assert (built.root / "opt/jitney/bin/jitney").exists()


def test_it_has_no_stand_in_for_cuda(built):
    names = {path.name for folder in ("opt", "usr") for path in (built.root / folder).rglob("*")}
    assert "libjitney_ops.so" in names
    assert not names & {"standin", "libcuda.so.1", "libnvidia-ml.so.1"}


def test_every_package_is_pinned(built):
    pins = (ROOT / "constraints.txt").read_text() + (ROOT / "docker" / "cuda-constraints.txt").read_text()
    pinned = dict(re.findall(r"^(\w+)==(.+)", pins.replace("-", "_"), re.MULTILINE))
    pinned["onnxruntime"] = pinned["onnxruntime_gpu"]
    packages = packages_in(built)
    del packages["jitney"]
    assert packages == {name: pinned.get(name) for name in packages}


def test_each_target_has_its_own_onnxruntime_and_kernels(built, target):
    packages, is_gpu = packages_in(built), target == "gpu"
    assert [name for name in packages if "onnxruntime" in name] == ["onnxruntime_gpu" if is_gpu else "onnxruntime"]
    assert ("nvidia_cudnn_cu13" in packages) == is_gpu
    (library,) = built.root.glob("opt/jitney/lib/*/*/jitney_ops/*.so")
    assert (b".nv_fatbin" in library.read_bytes()) == is_gpu


def test_it_is_small(built, target):
    megabytes = built.size() / 1e6
    print(f"{target}: {megabytes:,.0f} MB")
    assert megabytes < {"cpu": 500, "gpu": 4000}[target]
