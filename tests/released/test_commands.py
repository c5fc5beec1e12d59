"""The commands, their flags and defaults, and what they print for programs to read."""

import json
import re
import shutil

import pytest

from .helpers import MODELS, NUMBER, REQUEST, TEXT, Including, assert_kept, run
from .stand_ins import store

# Each flag, and the default that --help states. None: it states none that is the same on every machine.
FLAGS = {
    "serve": {
        "--host": "127.0.0.1",
        "--port": 8000,
        "--grpc-port": None,
        "--api-key": None,
        "--api-key-file": None,
        "--admin-key": None,
        "--admin-key-file": None,
        "--tls-cert-file": None,
        "--tls-key-file": None,
        "--watch": "false",
        "--no-watch": None,
        "--watch-seconds": 2,
        "--cache-folder": None,
        "--otlp-endpoint": None,
        "--triton-metrics": "false",
        "--no-triton-metrics": None,
        "--device": "auto",
        "--threads": None,
        "--drain-seconds": 1,
        "--shutdown-seconds": 25,
        "--fast-lane": "true",
        "--no-fast-lane": None,
        "--access-log": "false",
        "--no-access-log": None,
        "--max-body-bytes": 64 * 2**20,
        "--max-total-body-bytes": 512 * 2**20,
        "--max-upload-seconds": 60,
        "--max-json-depth": 64,
        "--max-instances": 10_000,
        "--max-picture-megapixels": 100,
        "--max-queue-requests": 4096,
        "--max-queue-rows": 65_536,
        "--max-queue-bytes": 2**30,
        "--max-queue-seconds": 3,
        "--max-run-seconds": 300,
        "--memory-reserve-bytes": 64 * 2**20,
        "--report-folder": None,
    },
    "inspect": {
        "--json": None,
        "--request": None,
        "--host": "127.0.0.1",
        "--port": 8000,
        "--device": "auto",
        "--threads": None,
    },
    "bench": {
        "--concurrency": "1,2,4,...,128",
        "--rate": None,
        "--seconds": 3,
        "--input": None,
        "--binary": None,
        "--api-key": None,
        "--json": None,
        "--plot": None,
    },
    "convert": {"--example": None, "--with": None},
}


def defaults_in(help_text):
    defaults = {}
    for entry in re.split(r"\n {1,6}(?=-)", help_text)[1:]:
        names = re.split(r"\s{2,}", entry)[0]
        stated = re.search(r"default:\s+\(?([^\s)\]]+)", entry)
        for flag in re.findall(r"--[a-z-]+", names):
            defaults[flag] = stated[1].lower() if stated else None
    return defaults


@pytest.mark.parametrize("command", FLAGS)
def test_flags_and_defaults(tmp_path, command):
    found = defaults_in(run(tmp_path, command, "--help").stdout)
    assert FLAGS[command].keys() <= found.keys()
    for flag, default in FLAGS[command].items():
        if isinstance(default, str):
            assert found[flag] == default, flag
        elif default is not None:
            assert float(found[flag]) == default, flag


def test_version(tmp_path):
    assert re.match(r"jitney \d+\.\d+", run(tmp_path, "--version").stdout)


def test_doctor(tmp_path):
    assert "onnxruntime" in run(tmp_path, "doctor").stdout


def test_serve_exits_if_no_model_loads(tmp_path):
    (tmp_path / "broken.onnx").write_bytes(b"not a model")
    log = run(tmp_path, "serve", "broken.onnx", "--port=0", status=1).stderr
    lines = [json.loads(line) for line in log.splitlines() if line.startswith("{")]
    failure = {"level": "error", "message": "model unavailable", "model": "broken", "version": "1", "error": TEXT}
    assert_kept(lines, Including([failure]))


def test_inspect_as_json(tmp_path):
    (tmp_path / "broken.onnx").write_bytes(b"not a model")
    conversion = {"scheme": TEXT, "error": NUMBER, "checked_on": TEXT, "speed_up": NUMBER}
    released = {
        "plain": {
            "version": "1",
            "path": str(MODELS / "plain" / "model.onnx"),
            "device": "cpu",
            "threads": 1,
            "runner": "plain",
            "tf32": False,
            "precision": None,
            "steps": [],
            "inputs": [{"name": "x", "datatype": "FP32", "shape": [-1, 2], "optional": False, "batch_axis": 0}],
            "outputs": [{"name": "y", "datatype": "FP32", "shape": [-1, 3], "optional": False, "batch_axis": 0}],
            "labels": {"y": ["red", "green", "blue"]},
            "batching": {
                "verdict": "proved",
                "reason": TEXT,
                "max_rows": NUMBER,
                "tolerance": NUMBER,
                "padding": None,
                "check_seconds": NUMBER,
            },
            "task": None,
            "notes": Including(),
            "curl": TEXT,
        },
        "tuned": {"device": "cpu:0, cpu:1", "threads": 3, "runner": "bucketed", "batching": {"max_rows": 4}},
        "unbatched": {"runner": "plain", "batching": {"verdict": "not batched"}},
        "mixes-rows": {"batching": {"verdict": "not batched"}},
        "forced": {"batching": {"verdict": "forced"}},
        "placement": {"device": "cpu:0, cpu:1", "steps": [TEXT, TEXT], "batching": {"verdict": "by step"}},
        "fp16": {"precision": conversion | {"precision": "fp16"}},
        "int8-samples": {"precision": conversion | {"precision": "int8"}},
        "embed": {"task": {"name": "embed", "details": Including([TEXT])}, "batching": {"padding": TEXT}},
        "triton": {"device": "cpu, cpu", "threads": 2, "notes": Including([TEXT])},
    }
    paths = [MODELS / name for name in released]
    printed = run(tmp_path, "inspect", *paths, "broken.onnx", "--json", "--device=cpu", "--threads=1", status=1).stdout
    found = {each["name"]: each for each in json.loads(printed)["models"]}
    assert_kept(found, released | {"broken": {"version": "1", "path": TEXT, "error": TEXT}})
    assert "http://127.0.0.1:8000/v2/models/plain/infer" in found["plain"]["curl"]


def test_inspect_as_a_request(tmp_path):
    body = json.loads(run(tmp_path, "inspect", MODELS / "bare.onnx", "--request").stdout)
    assert_kept(body, {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [NUMBER, NUMBER]}]})


def test_inspect_addresses(tmp_path):
    cached, revision = tmp_path / "hf" / "hub" / "models--owner--name", "0" * 40
    shutil.copytree(MODELS / "plain", cached / "snapshots" / revision)
    (cached / "refs").mkdir()
    (cached / "refs" / "v1").write_text(revision)
    with store("prefix/stored/model.onnx", (MODELS / "bare.onnx").read_bytes()) as endpoint:
        variables = {
            "HF_HOME": str(tmp_path / "hf"),
            "HF_HUB_OFFLINE": "1",
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": "name",
            "AWS_SECRET_ACCESS_KEY": "secret",
            "AWS_REGION": "nowhere",
        }
        addresses = ["hf://owner/name@v1/model.onnx", "s3://bucket/prefix"]
        printed = run(tmp_path, "inspect", *addresses, "--host=localhost", "--port=9", variables=variables).stdout
    assert "http://localhost:9/v2/models/name/infer" in printed
    assert "http://localhost:9/v2/models/stored/infer" in printed
    assert (tmp_path / "jitney").is_dir(), "the cache follows XDG_CACHE_HOME"


def test_bench(tmp_path):
    (tmp_path / "input.json").write_text(json.dumps(REQUEST))
    flags = ["--concurrency=1,2", "--seconds=0.1", "--input=input.json", "--binary", "--api-key=key", "--json=out.json"]
    run(tmp_path, "bench", MODELS / "plain", *flags)
    figures = dict.fromkeys(["completed", "requests_per_second", "p50_ms", "p99_ms", "mean_batch_size"], NUMBER)
    step = figures | {"rate": None, "failures": [], "unsent": 0}
    released = {
        "jitney": TEXT,
        "model": "plain",
        "url": TEXT,
        "seconds": 0.1,
        "binary": True,
        "distinct_requests": 1,
        "steps": [step | {"concurrency": 1}, step | {"concurrency": 2}],
    }
    saved = json.loads((tmp_path / "out.json").read_text())
    assert_kept(saved, released)
    assert "generator_limit" in saved["steps"][0]
