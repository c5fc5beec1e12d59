"""Both runners, on the CPU and, in `make gpu-check`, on a GPU."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from jitney_runtime import InvalidRequestError, LoadError
from jitney_runtime.audit.buckets import bucket_sizes
from jitney_runtime.devices.bucketed import BucketedRunner
from tests.support import graphs
from tests.support.encoders import bert, tokens
from tests.support.engines import Watched, together
from tests.support.graphs import assert_same, graph, noise, save, solo
from tests.support.servers import serving
from tests.support.task_models import colour_classifier, file_of, photo

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
SETUPS = [
    *(("cpu", {"runner": runner}) for runner in ("plain", "bucketed")),
    *(
        pytest.param("cuda", config, marks=pytest.mark.gpu)
        for config in ({"runner": "plain"}, {}, {"cuda_graphs": True})
    ),
]
MODELS = {
    "mlp": (graphs.mlp(), lambda rows: {"x": noise(rows, 4, seed=rows)}),
    "resnet": (graphs.resnet(), lambda rows: {"x": noise(rows, 3, 6, 6, seed=rows)}),
    "rows on axis 1": (
        graph("(float[2, N, 4] x) => (float[4, 2, N] y) { r = Relu(x)  y = Transpose<perm = [2, 0, 1]>(r) }"),
        lambda rows: {"x": noise(2, rows, 4)},
    ),
    "our own op": (
        graph("(float[N, 3, 8] x, int64[N, 3] keep) => (float[N, 8] y) { y = ai.jitney.MaskedPool(x, keep) }"),
        lambda rows: {"x": noise(rows, 3, 8), "keep": (noise(rows, 3) > 0).astype("i8")},
    ),
}


@pytest.mark.parametrize(("device", "config"), SETUPS, ids=str)
@pytest.mark.parametrize("name", MODELS)
def test_every_size_gives_onnxruntimes_answer_in_arrays_that_are_never_reused(open_engine, name, device, config):
    model, make_inputs = MODELS[name]
    engine = open_engine(model, config | {"batching": {"max_rows": 13}}, device)
    runner = engine.batcher.runner
    assert engine.description.device.startswith(device)
    assert isinstance(runner, BucketedRunner) == (config != {"runner": "plain"}), engine.description.notes
    requests = [make_inputs(rows) for rows in [*range(1, 15), *range(13, 0, -1)]]
    with ThreadPoolExecutor(runner.depth) as threads:
        answers = list(threads.map(runner.run, requests))
    for inputs, direct, queued in zip(requests, answers, together(engine, requests), strict=True):
        assert_same(direct, solo(model)(inputs))
        assert_same(queued, solo(model)(inputs))


def test_a_failed_run_leaves_nothing_in_the_buffers(open_engine):
    model = graph("(int64[N] i) => (float[N] y) { at = Add(i, zero)  y = Gather(table, at) }", zero=0, table=noise(9))
    runner = open_engine(model, {"runner": "bucketed"}).batcher.runner
    for _ in range(3):
        with pytest.raises(InvalidRequestError):
            runner.run({"i": np.array([0, 1, 2, 99])})
    assert (runner.run({"i": np.array([0, 1, 2])})["y"] == noise(9)[:3]).all()


def test_a_bucket_that_disagrees_with_the_plain_runner_is_refused(open_engine, monkeypatch):
    monkeypatch.setattr("jitney_runtime.devices.device._HostSlot.upload", lambda *_: None)
    with pytest.raises(LoadError, match="in the bucket of"):
        open_engine(graphs.mlp(), {"runner": "bucketed"})


def test_a_model_that_cannot_be_bucketed_says_why(open_engine):
    with pytest.raises(LoadError, match="no other variable axis"):
        open_engine(graphs.echo(shape="[N, S]"), {"runner": "bucketed"})


@pytest.mark.parametrize(("device", "config"), SETUPS[1:2] + SETUPS[3:], ids=str)
def test_buckets_of_lengths_give_each_caller_its_own_answer(open_engine, device, config):
    model, random = bert(), np.random.default_rng(0)
    engine = open_engine(model, config | {"batching": {"max_rows": 6}}, device)
    runner, steps = Watched(engine), engine.batcher.collator.padding.steps
    requests = [tokens(int(random.integers(1, 9)), length, length) for length in range(1, 71)]
    for inputs, answer in zip(requests, together(engine, requests), strict=True):
        assert_same(answer, solo(model)(inputs))
    assert steps[:4] == (16, 32, 48, 64)
    assert {length for _, length in runner.shapes("input_ids") if length <= steps[-1]} == set(steps)

    padded_on_the_left = tokens(2, 21)
    padded_on_the_left["attention_mask"][0, :4] = 0
    assert_same(together(engine, [padded_on_the_left])[0], solo(model)(padded_on_the_left))
    assert runner.shapes("input_ids")[-1] == (2, 21)


@pytest.mark.parametrize(("device", "config"), SETUPS[1:2] + SETUPS[3:], ids=str)
def test_pictures_of_any_size_go_through_buckets_that_they_cannot_overfill(open_engine, monkeypatch, device, config):
    monkeypatch.setattr("jitney_runtime.tasks.image.BUCKET_BYTES", 2**20)
    plain, bucketed = (
        open_engine(colour_classifier(), each | {"batching": {"max_rows": 3}}, device)
        for each in ({"runner": "plain"}, config)
    )
    sides = [(30, 20), (500, 400), (8, 8), (450, 450), (900, 700), (100, 10), (420, 400)]
    requests = plain.description.task.reader.read([file_of(photo(*size, seed=size[0])) for size in sides], 10)
    runner = Watched(bucketed, of_task=True)
    for found, expected in zip(together(bucketed, requests, True), together(plain, requests, True), strict=True):
        assert_same(found, expected)
    assert isinstance(runner.inner, BucketedRunner)
    assert [size for (size,) in runner.shapes(plain.description.task.reader.pixels) if size > 2**20] == [900 * 700 * 3]


def test_bucket_sizes():
    assert [bucket_sizes(rows) for rows in (1, 5, 64)] == [[1], [1, 2, 4, 5], [1, 2, 4, 8, 12, 16, 24, 32, 48, 64]]


@pytest.mark.parametrize("device", DEVICES)
def test_two_models_share_a_device_under_http_load(tmp_path, device):
    save(tmp_path / "mlp", graphs.mlp(), {"runner": "bucketed", "cuda_graphs": True})
    save(tmp_path / "encoder", graphs.transformer())
    calls = [("mlp", graphs.mlp(), {"x": noise(1 + seed % 3, 4, seed=seed)}) for seed in range(32)]
    for length in range(1, 33):
        ids = np.arange(length)[None]
        calls.insert(
            2 * length - 1, ("encoder", graphs.transformer(), {"input_ids": ids, "attention_mask": ids * 0 + 1})
        )
    with serving(tmp_path, device=device) as server, ThreadPoolExecutor(16) as clients:
        assert [line["device"][: len(device)] for line in server.logs("model ready")] == [device] * 2
        answers = list(clients.map(lambda call: server.infer(call[0], call[2]), calls))
    for (_, model, inputs), answer in zip(calls, answers, strict=True):
        assert_same(answer, solo(model)(inputs))


@pytest.mark.parametrize("device", DEVICES)
def test_an_input_that_a_cpu_only_node_reads_is_fresh_in_each_run(open_engine, device):
    model = graph("(float[N, 2] x) => (float[N, 2] y) { y = ai.onnx.ml.Binarizer<threshold = 50.0>(x) }")
    runner = open_engine(model, {"runner": "bucketed"}, device).batcher.runner
    assert [runner.run({"x": np.array([row], "f4")})["y"].tolist() for row in ([99, 0], [0, 99])] == [
        [[1, 0]],
        [[0, 1]],
    ]


@pytest.mark.parametrize("device", DEVICES)
def test_instances_and_stages_on_a_device(open_engine, device):
    name, model = f"{device}:0", graphs.mlp()
    for node in model.graph.node:
        node.name = node.output[0]
    requests = [{"x": noise(1 + seed % 4, 4, seed=seed)} for seed in range(200)]
    for config in ({"device": [name, name]}, {"placement": {"h": name, "r": "cpu", "y": name}}):
        engine = open_engine(model, config | {"batching": {"max_rows": 8}})
        assert name in engine.description.device
        for inputs, answer in zip(requests, together(engine, requests), strict=True):
            assert_same(answer, solo(model)(inputs))


@pytest.mark.gpu
def test_a_gpu_that_runs_out_of_memory_keeps_serving_and_shows_in_the_metrics(tmp_path):
    model = graph("(int64[1] size) => (float y) { big = ConstantOfShape(size)  y = ReduceSum<keepdims = 0>(big) }")
    with serving(save(tmp_path / "m", model), "--report-folder", tmp_path / "reports", device="cuda") as server:
        assert server.predict("m", {"inputs": [2**38]}).refuses("not enough memory", 503)
        assert server.predict("m", {"inputs": [4]}).json() == {"outputs": 0}
        assert json.loads(next((tmp_path / "reports").iterdir()).read_text())["memory"]["gpus"]
        assert b"jitney_gpu_memory_used_bytes{" in server.get("/metrics").body
