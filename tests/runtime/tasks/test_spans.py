"""Entities and answers. tests/service/convert/test_spans.py compares them with Transformers' pipelines."""

import math

import numpy as np
import pytest

from tests.support.servers import serving
from tests.support.span_models import save_answerer, save_tagger
from tests.support.task_models import token_inputs

FIVE, THREE = (math.exp(logit) / (math.exp(logit) + 3) for logit in (5, 3))
ASKED = {"question": "what is jitney", "context": "🚕 a good Shared  taxi"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spans")
    save_tagger(folder / "tags"), save_answerer(folder / "asks")
    save_tagger(folder / "plain", about={"architectures": ["BertForTokenClassification"]})
    save_tagger(folder / "unnamed", about={})
    save_tagger(folder / "named", {"task": "entities", "text": {"truncate": True}}, about={})
    with serving(folder, "--max-instances", 50) as running:
        yield running


def call(server, model, rows, **parameters):
    return server.predict(model, {"instances": rows, "parameters": parameters})


def places(found):
    return [(each["entity_group"], each["start"], each["end"]) for each in found]


def test_entities_have_offsets_in_characters(server):
    found, none = server.predict("tags", ["🚕é a Shared  taxi bird", ""]).predictions
    assert found == [
        {
            "entity_group": "CAB",
            "score": pytest.approx((FIVE + THREE) / 2),
            "word": "shared taxi",
            "start": 5,
            "end": 17,
        },
        {"entity_group": "BIRD", "score": pytest.approx(FIVE), "word": "bird", "start": 18, "end": 22},
    ]
    assert none == []
    for column in ("bird", ["bird"], {"text": ["bird"]}):
        assert places(server.predict("tags", {"inputs": column}).json()["outputs"][0]) == [("BIRD", 0, 4)]


def test_labels_that_were_never_saved_are_transformers_own(server):
    assert places(server.predict("plain", ["bird"]).predictions[0]) == [("LABEL_3", 0, 4)]


def test_parameters_come_in_the_query_too(server):
    query = "?aggregation_strategy=none&ignore_labels=O,B-CAB"
    (found,) = server.predict("tags", ["a shared taxi"], query=query).predictions
    assert found == [
        {"entity": "I-CAB", "index": 3, "score": pytest.approx(THREE), "word": "taxi", "start": 9, "end": 13}
    ]


def test_a_long_text_is_refused_cut_or_read_in_windows(server):
    text = "a " * 9 + "shared taxi " + "a " * 20 + "bird"
    assert server.predict("tags", ["a", text]).refuses("item 1: it has 34 tokens, and the model takes 12; set stride")
    assert places(call(server, "tags", [text], truncate=True).predictions[0]) == [("CAB", 18, 24)]
    assert places(server.predict("named", [text]).predictions[0]) == [("0", 0, 17), ("1", 18, 24)]
    whole, short = call(server, "tags", [text, "bird"], stride=2).predictions
    assert (places(whole), places(short)) == ([("CAB", 18, 29), ("BIRD", 70, 74)], [("BIRD", 0, 4)])


def test_an_answer_is_a_span_of_the_context(server):
    # The softmax is over the context's five tokens and the first special one.
    score = (math.exp(5) / (math.exp(5) + 5)) ** 2
    expected = {"score": pytest.approx(score), "start": 9, "end": 21, "answer": "Shared  taxi"}
    assert server.predict("asks", [ASKED, [*ASKED.values()]]).predictions == [expected] * 2
    assert server.predict("asks", {"inputs": ASKED}).json() == {"outputs": [expected]}
    assert server.predict("asks", {"inputs": ASKED | {"question": ["a", "b"]}}).json() == {"outputs": [expected] * 2}
    (several,) = call(server, "asks", [ASKED], top_k=3).predictions
    assert (len(several), several[0]) == (3, expected)


def test_a_context_counts_once_for_each_question(server):
    inputs = {"question": ["a"] * 50, "context": " " * 2**21 + "taxi"}
    assert server.predict("asks", {"inputs": inputs}).refuses("once for each question", 413)


def test_a_long_context_is_read_to_its_end(server):
    (found,) = server.predict("asks", [ASKED | {"context": "a " * 60 + "shared taxi"}]).predictions
    assert (found["answer"], found["start"]) == ("shared taxi", 120)


@pytest.mark.parametrize(
    ("model", "row", "parameters", "words", "status"),
    [
        ("tags", "a", {"stride": 10}, "must be less than a window's 10 tokens", 400),
        ("tags", "a", {"stride": 1, "aggregation_strategy": "none"}, "stride needs an aggregation_strategy", 400),
        ("tags", "a", {"aggregation_strategy": "best"}, "aggregation_strategy", 400),
        ("tags", "a", {"offset_mapping": []}, "offset_mapping", 400),
        ("tags", "a", {"top_k": 2}, "top_k does not apply", 400),
        ("tags", "a", {"align_to_words": False}, "align_to_words does not apply", 400),
        ("tags", ["a", "b"], {}, "with is_split_into_words a list of words", 400),
        ("tags", "a " * 99, {"stride": 9}, "at least 90 windows, and the limit is 50", 413),
        ("tags", "a" * 500_001, {"stride": 1}, "500001 characters", 413),
        ("asks", "a", {}, '{"question": ..., "context": ...}', 400),
        ("asks", {"question": "a"}, {}, "context", 400),
        ("asks", ASKED | {"context": " "}, {}, "context is empty", 400),
        ("asks", ASKED | {"question": "a " * 12}, {}, "leaves 1 of a window's 16 tokens", 400),
        ("asks", ASKED, {"max_seq_len": 17}, "the model takes 16 tokens", 400),
        ("asks", ASKED, {"top_k": 101}, "the limit is 100", 400),
        ("asks", ASKED, {"stride": 1}, "stride does not apply", 400),
        ("unnamed", "a", {"stride": 1}, "stride does not apply", 400),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refusals(server, model, row, parameters, words, status):
    assert call(server, model, [row], **parameters).refuses(words, status)


@pytest.mark.parametrize("model", ["tags", "asks"])
def test_tensors_are_still_served(server, model):
    inputs = token_inputs("a shared taxi")
    outputs = {name: array.tolist() for name, array in server.infer(model, inputs).items()}
    columns = {name: array.tolist() for name, array in inputs.items()}
    (row,) = server.predict(model, [{name: rows[0] for name, rows in columns.items()}]).predictions
    by_columns = server.predict(model, {"inputs": columns}).json()["outputs"]
    if model == "tags":
        assert ([row], by_columns) == (outputs["logits"], outputs["logits"])
        assert np.argmax(row, 1).tolist() == [0, 0, 1, 2, 0]
    else:
        assert ({name: [each] for name, each in row.items()}, by_columns) == (outputs, outputs)
