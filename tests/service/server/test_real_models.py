"""Models that other people exported, under 64 clients, against onnxruntime run alone on the untouched file."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download

from tests.support.graphs import assert_same, solo
from tests.support.outside import data
from tests.support.servers import body_of, run_jitney, serving

CLIENTS = 64


def floats(random, *shape):
    return random.random(shape, np.float32)


def gpt2_step(random):
    new, past = random.integers(1, 3), random.integers(0, 2) * 3
    return {
        "input_ids": random.integers(0, 1000, (1, new), np.int32),
        "position_ids": np.arange(past, past + new, dtype=np.int32)[None],
        "attention_mask": np.ones((1, past + new), np.int32),
    } | {f"past_{layer}": floats(random, 2, 1, 4, past, 8) for layer in range(5)}


def silero_chunk(random):
    rate, samples = (16000, 512) if random.random() < 0.7 else (8000, 256)
    return {"input": floats(random, 1, samples) - 0.5, "state": floats(random, 2, 1, 128), "sr": np.array(rate)}


def sentence(random):
    ids = random.integers(0, 30522, (1, int(random.lognormal(np.log(14), 0.6)) + 2))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


# Whether each must be batched, and how to make a request for it.
MODELS = {
    "cntk_mnist8": (True, lambda random: {"Input3": floats(random, 1, 1, 28, 28) * 255}),
    "go_0_dim_output": (False, lambda random: {"x": (floats(random, 2, 8) > 0.8).astype("f4")}),
    "lightgbm_zipmap": (True, lambda random: {"input": floats(random, 1, 2) * 8}),
    "logreg_iris": (True, lambda random: {"float_input": floats(random, 3, 2) * 8}),
    "ort_vectorizer": (
        False,
        lambda random: {"string_input": random.choice(["This document", "the FIRST one"], 2).astype("O")},
    ),
    "rten_mnist_external": (True, lambda random: {"input": floats(random, 1, 1, 28, 28)}),
    "silero_vad": (True, silero_chunk),
    "tiny_gpt2_past": (True, gpt2_step),
    "triton_initializer_input": (
        False,
        lambda random: {name: floats(random, 5, 5) for name in ["INPUT", "INITIALIZER"][: random.integers(1, 3)]},
    ),
    "triton_simple_string": (
        True,
        lambda random: {name: random.integers(0, 99, (1, 16)).astype(str).astype("O") for name in ("INPUT0", "INPUT1")},
    ),
    "ultraface_rfb320": (True, lambda random: {"input": floats(random, 1, 3, 240, 320) * 2 - 1}),
}


def reference(path):
    model = onnx.load(path)
    for node in model.graph.node:
        if node.op_type == "StringNormalizer":  # its default locale may not be installed
            node.attribute.append(onnx.helper.make_attribute("locale", "C.UTF-8"))
    run = solo(model)
    return lambda inputs: {
        name: np.array([list(row.values()) for row in value], np.float32) if isinstance(value, list) else value
        for name, value in run(inputs).items()
    }


def check_under_load(server, name, path, make_request, must_batch):
    random = np.random.default_rng(0)
    requests = [make_request(random) for _ in range(2 * CLIENTS)]
    with ThreadPoolExecutor(CLIENTS) as clients:
        answers = list(clients.map(lambda inputs: server.infer(name, inputs, binary=True), requests))
    alone = reference(path)
    for inputs, answer in zip(requests, answers, strict=True):
        assert_same(answer, alone(inputs))
    if must_batch:
        assert server.stats(name)["execution_count"] < len(requests)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A short delay makes requests meet however quick the model is, and changes nothing else."""
    folder = shutil.copytree(data("models"), tmp_path_factory.mktemp("real") / "models", copy_function=shutil.copyfile)
    for name in MODELS:
        (folder / name).chmod(0o755)
        (folder / name / "model.yaml").write_text("batching: {max_delay_ms: 20}")
    return folder


@pytest.fixture(scope="module")
def server(models, lane):
    with serving(models, *lane) as started:
        yield started


@pytest.mark.parametrize("name", MODELS)
def test_each_caller_gets_onnxruntimes_answer(server, models, name):
    must_batch, make_request = MODELS[name]
    check_under_load(server, name, next((models / name).glob("*.onnx")), make_request, must_batch)


def test_a_string_that_is_no_number_fails_its_sender_alone(server):
    def call(index):
        numbers = np.full((1, 16), "secret" if index == 5 else str(index), object)
        return server.post("triton_simple_string", body_of({"INPUT0": numbers, "INPUT1": numbers}))

    with ThreadPoolExecutor(8) as clients:
        replies = list(clients.map(call, range(8)))
    assert replies.pop(5).status == 400
    assert [reply.outputs["OUTPUT0"][0, 0] for reply in replies] == ["0", "2", "4", "6", "8", "12", "14"]


def test_concurrent_silero_streams_each_get_their_solo_answers(tmp_path, lane):
    path = data("models/silero_vad/silero_vad.onnx")
    (tmp_path / "vad").mkdir()
    (tmp_path / "vad" / "model.onnx").symlink_to(path)
    (tmp_path / "vad" / "model.yaml").write_text("sequence: {state: {state: stateN}}\nbatching: {max_delay_ms: 5}")
    streams = np.random.default_rng(0).standard_normal((CLIENTS, 6, 1, 512), np.float32) / 4
    rate = {"sr": np.array(16000)}

    def listen(index):
        marks = [{"sequence_start": step == 0, "sequence_end": step == 5} for step in range(6)]
        return [
            server.infer("vad", {"input": chunk} | rate, sequence_id=index + 1, **mark)
            for chunk, mark in zip(streams[index], marks, strict=True)
        ]

    with serving(tmp_path / "vad", *lane) as server, ThreadPoolExecutor(CLIENTS) as clients:
        heard = list(clients.map(listen, range(CLIENTS)))
        assert server.stats("vad")["execution_count"] < CLIENTS * 6
        assert server.metric("jitney_open_sequences") == 0
    alone = solo(path)
    for stream, answers in zip(streams, heard, strict=True):
        state = np.zeros((2, 1, 128), np.float32)
        for chunk, answer in zip(stream, answers, strict=True):
            expected = alone({"input": chunk, "state": state} | rate)
            assert_same(answer, expected)
            state = expected["stateN"]


@pytest.mark.slow
def test_minilm_is_proved_padded_and_right_under_load(lane):
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    with serving(path, *lane) as server:
        assert "proved" in server.stdout
        assert "pads right" in server.stdout
        check_under_load(server, "model", path, sentence, must_batch=True)


@pytest.mark.slow
def test_dynamically_quantised_minilm_is_refused_batching_by_node():
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    batching = json.loads(run_jitney("inspect", path, "--json", "--device", "cpu").stdout)["models"][0]["batching"]
    assert batching["verdict"] == "not batched"
    assert batching["reason"].startswith('DynamicQuantizeLinear node "/embeddings/')
