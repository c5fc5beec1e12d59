"""model.yaml's keys for running a model hold for its task's graph too."""

import numpy as np
import pytest

from tests.support.engines import Watched, loaded, together
from tests.support.graphs import graph, noise
from tests.support.task_models import encoder, with_files


@pytest.fixture
def open_task(tmp_path):
    engines = []

    def open_one(model, config):
        with_files(tmp_path / "m", model, config)
        engines.append(loaded(tmp_path).entry("m", None).ready_engine())
        return engines[0]

    yield open_one
    engines[0].close()


def embeddings(engine, *texts):
    reader = engine.description.task.reader
    requests = [reader.tensors(tokens) for tokens in reader.tokenize(texts, None)]
    return [next(iter(answer.values()))[0] for answer in together(engine, requests, for_task=True)]


def test_threads_and_runner(open_task):
    runner = open_task(encoder(), {"threads": 3, "runner": "bucketed"}).task_batcher.runner
    assert runner._plain.session.get_session_options().intra_op_num_threads == 3
    assert runner.buckets > 10


def test_padding_to_a_fixed_length(open_task):
    engine = open_task(encoder(), {"padding": {"values": {"input_ids": 0, "attention_mask": 0}, "length": 12}})
    runner = Watched(engine, of_task=True)
    embeddings(engine, "a taxi", "a shared taxi")
    assert runner.shapes("input_ids") == [(2, 12)]


def test_filler_stays_out_of_the_pooling_of_a_model_with_no_mask(open_task):
    model = graph("(int64[N, S] input_ids) => (float[N, S, 8] y) { y = Gather(table, input_ids) }", table=noise(50, 8))
    engine = open_task(model, {"padding": {"values": {"input_ids": 9}, "length": 12}, "text": {"normalize": False}})
    runner = Watched(engine, of_task=True)
    np.testing.assert_allclose(embeddings(engine, "a taxi")[0], noise(50, 8)[[2, 4, 6, 3]].mean(0), atol=1e-6)
    assert runner.shapes("input_ids") == [(1, 12)]


def test_a_model_with_no_mask_batches_texts_of_one_length(open_task):
    model = graph("(int64[N, S] input_ids) => (float[N, S, 8] y) { y = Gather(table, input_ids) }", table=noise(50, 8))
    engine = open_task(model, {"text": {"normalize": False}})
    runner = Watched(engine, of_task=True)
    expected = noise(50, 8)[[[2, 4, 6, 3], [2, 4, 7, 3]]].mean(1)
    np.testing.assert_allclose(embeddings(engine, "a taxi", "a bird"), expected, atol=1e-6)
    assert runner.shapes("input_ids") == [(2, 4)]
