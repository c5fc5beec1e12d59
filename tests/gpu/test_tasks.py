"""Each task, from its route to its kernels and back. Every value is zero here, so the answers show only their form."""

import numpy as np
import pytest

from tests.gpu.models import in_parallel
from tests.support.graphs import graph, noise
from tests.support.task_models import (
    b64,
    colour_classifier,
    detector,
    encoder,
    file_of,
    photo,
    picture_echo,
    text_scorer,
    with_files,
)

TEXTS = ["a shared taxi", "good", "what is a jitney " * 5]
PICTURES = [b64(file_of(photo(40, 30))), b64(file_of(photo(17, 90), "JPEG"))]
SPARSE_ROWS = [{"indices": [3, 999], "values": [0.5, -2]}, {"indices": []}, {"indices": [7, 7, 1]}]
SETUPS = {
    "plain": {"runner": "plain"},
    "default": {},
    "fp16-graphs": {"precision": "fp16", "cuda_graphs": True},
}


@pytest.fixture(scope="module", params=SETUPS)
def setup(request):
    return request.param


@pytest.fixture(scope="module")
def server(serve, setup, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    config = SETUPS[setup] | {"batching": {"max_rows": 4}}
    positions = {"max_position_embeddings": 64}
    moods = {"id2label": {"0": "sad", "1": "calm", "2": "glad"}}
    boxes = detector(scores=np.full((4, 3), 0.1), boxes=np.full((4, 4), 0.5))
    clicks = graph("(float[N, 1000] x) => (float[N, 3] y) { y = MatMul(x, w) }", w=noise(1000, 3))
    with_files(folder / "embed", encoder(), config, about=positions)
    with_files(folder / "rerank", text_scorer(1), config, about=positions)
    with_files(folder / "moods", text_scorer(3), config, about=positions | moods)
    with_files(folder / "colours", colour_classifier(), config, labels=["red", "green", "blue"])
    with_files(folder / "detect", boxes, config, labels=["cat", "dog", "bird"])
    with_files(folder / "pictures", picture_echo(), config | {"image": {"fit": "stretch"}})
    with_files(folder / "sparse", clicks, config | {"sparse": "x"})
    with serve(folder, wait_ms=1) as started:
        yield started


def answered(response):
    assert response.status == 200, response.body
    return response.json()


def embed(server, texts):
    reply = answered(server.request("POST", "/v1/embeddings", {"model": "embed", "input": texts}))
    return np.array([each["embedding"] for each in reply["data"]])


def assert_ran_as_set_up(counts, setup):
    assert counts.kernels > 0
    assert (counts.graph_launches > 0) == (setup == "fp16-graphs"), counts


def test_embed(server, setup):
    with server.gpu.counting() as counts:
        assert embed(server, TEXTS).shape == (3, 8)
    assert counts.kernels_named("jitney::mean_kernel") > 0
    assert_ran_as_set_up(counts, setup)


def test_rerank(server, setup):
    with server.gpu.counting() as counts:
        ranking = answered(server.request("POST", "/rerank", {"model": "rerank", "query": "a taxi", "texts": TEXTS}))
    assert sorted(each["index"] for each in ranking) == [0, 1, 2]
    assert_ran_as_set_up(counts, setup)


def test_classify_text(server, setup):
    with server.gpu.counting() as counts:
        predictions = server.predict("moods", TEXTS).predictions
    assert [{each["label"] for each in row} for row in predictions] == [{"sad", "calm", "glad"}] * 3
    assert_ran_as_set_up(counts, setup)


def test_classify_image(server, setup):
    with server.gpu.counting() as counts:
        predictions = server.predict("colours", PICTURES).predictions
    assert [{each["label"] for each in row} for row in predictions] == [{"red", "green", "blue"}] * 2
    assert counts.kernels_named("jitney::resize_kernel") > 0
    assert_ran_as_set_up(counts, setup)


def test_detect(server, setup):
    with server.gpu.counting() as counts:
        assert server.predict("detect", PICTURES).predictions == [[], []]
    assert counts.kernels_named("jitney::resize_kernel") == counts.kernels_named("jitney::detect_kernel") > 0
    assert_ran_as_set_up(counts, setup)


def test_pictures(server, setup):
    with server.gpu.counting() as counts:
        assert np.shape(server.predict("pictures", PICTURES).predictions) == (2, 3, 8, 12)
    assert counts.kernels_named("jitney::resize_kernel") > 0
    assert_ran_as_set_up(counts, setup)


def test_sparse_rows(server, setup):
    with server.gpu.counting() as counts:
        assert np.shape(server.predict("sparse", SPARSE_ROWS).predictions) == (3, 3)
    assert counts.kernels_named("jitney::multiply_kernel") > 0
    assert counts.kernels_named("cublas") == 0
    assert_ran_as_set_up(counts, setup)


def test_the_tasks_share_a_gpu_under_concurrent_callers_of_any_size(server):
    def call(caller):
        rows = 1 + caller % 5
        if caller % 3 == 0:
            return len(embed(server, ["a taxi " * (caller % 30)] * rows))
        if caller % 3 == 1:
            return len(server.predict("colours", [b64(file_of(photo(20 + caller, 30)))] * rows).predictions)
        return len(server.predict("sparse", [{"indices": list(range(caller))}] * rows).predictions)

    assert in_parallel(call, 90) == [1 + caller % 5 for caller in range(90)]
