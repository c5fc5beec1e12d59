"""TensorFlow Serving's forms, on models with no task."""

import json
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra import numpy as arrays

from tests.support import graphs
from tests.support.graphs import noise, solo


def test_rows_and_columns_give_the_same_answer(server):
    x = noise(3, 4)
    expected = solo(graphs.mlp())({"x": x})["y"]
    for instances in (x.tolist(), [{"x": row} for row in x.tolist()]):
        np.testing.assert_allclose(server.predict("mlp", instances).predictions, expected, atol=1e-5)
    for inputs in (x.tolist(), {"x": x.tolist()}):
        reply = server.request("POST", "/v1/models/mlp/versions/1:predict", {"inputs": inputs, "signature_name": "s"})
        np.testing.assert_allclose(reply.json()["outputs"], expected, atol=1e-5)


@settings(max_examples=40)
@given(array=arrays.arrays(np.int32, arrays.array_shapes(min_dims=0, max_dims=4, max_side=3)))
def test_a_columns_shape_is_read_from_its_nesting(server, array):
    assert server.predict("any_INT32", {"inputs": array.tolist()}).json() == {"outputs": array.tolist()}


def test_records_mix_types_and_inputs_with_no_rows(server):
    records = [{"age": 30, "city": "Zürich", "rate": 2}, {"age": [1.5], "city": [{"b64": "w6k"}], "rate": 10}]
    expected = [{"cost": [60], "place": ["Zürich"]}, {"cost": [15], "place": ["é"]}]
    assert server.predict("columns", records).predictions == expected
    columns = {"age": [[30], [1]], "city": [["a"], ["b"]], "rate": 2}
    assert server.predict("columns", {"inputs": columns}).json()["outputs"] == {
        "cost": [[60], [2]],
        "place": [["a"], ["b"]],
    }


@pytest.mark.parametrize(
    ("model", "instances", "expected"),
    [
        ("echo", [], []),
        ("text", ["a", "b]"], ["a", "b]"]),
        ("ragged", [[1, 2, 3], [2**53 + 1], []], [[1, 2, 3], [2**53 + 1], []]),
        ("any_FP32", [np.nan, "Infinity", 0.1], ["NaN", "Infinity", 0.1]),
        ("any_BF16", [[[1.5]]], [[[1.5]]]),
        ("any_BOOL", [True, False], [True, False]),
        ("scalar", [1, 2], [1, 2]),
        ("single", [[1, 2], [4, 1]], [[0.5, 1], [1, 0.25]]),
        ("offset", [[1, 1], {"x": [1, 1], "by": [2, 3]}], [[11, 21], [3, 4]]),
    ],
)
def test_instances(server, model, instances, expected):
    assert server.predict(model, instances).predictions == expected


def test_an_instance_is_one_row_wherever_the_batch_axis_is(server):
    x = noise(5, 2, 4)
    found = server.predict("recurrent", x.swapaxes(0, 1).tolist()).predictions
    np.testing.assert_allclose(found, solo(graphs.lstm())({"x": x})["y"].swapaxes(0, 1), atol=1e-5)


@pytest.mark.parametrize(
    ("model", "body", "words"),
    [
        ("echo", {}, "either `instances`"),
        ("echo", {"instances": [], "inputs": []}, "either `instances`"),
        ("echo", {"instances": {"x": 1}}, "a list for instances"),
        ("echo", [[1, 2, 3, 4], [1, 2]], 'item 1: input "x": an instance has shape [4], got [2]'),
        ("echo", [[1, 2, [3], 4]], "one length"),
        ("echo", {"inputs": [[1, 2, 3, 4], [1]]}, "one length"),
        ("echo", [{"y": 1}], 'unknown input "y"'),
        ("echo", ["text"], "not a valid FP32"),
        ("echo", {"instances": [], "parameters": {"top_k": 1}}, "top_k does not apply"),
        ("echo", {"instances": [], "parameters": {"topk": 1}}, "topk"),
        ("pair", [[1, 2]], 'keyed by "a", "b"'),
        ("pair", [{"a": [1, 2]}], 'missing input "b"'),
        ("lookup", [[1, 1.5]], "1.5 is not a valid INT64"),
        ("lookup", [[1, 10]], "out of range"),
        ("text", [{"b64": "/w=="}], "UTF-8"),
        ("total", [[1, 2]] * 3, "send them as `inputs`"),
    ],
)
def test_bad_rows_are_refused_with_the_cause(server, model, body, words):
    assert server.predict(model, body).refuses(words)


def test_too_many_instances_are_refused(server):
    assert server.predict("text", ["a,"] * 10_001).refuses("10001 items", 413)
    assert len(server.predict("text", ["a,"] * 10_000).predictions) == 10_000


def test_status(server):
    assert server.get("/v1/models/mlp").json()["model_version_status"][0]["state"] == "AVAILABLE"
    assert "mlp" in server.get("/v1/models").json()["models"]
    assert server.get("/v1/models/absent").status == 404


def test_no_damage_to_a_body_causes_a_server_error(server):
    record = {"age": [1.5], "city": [{"b64": "w6k"}], "rate": 10}
    bodies = [("columns", {"instances": [record] * 2}), ("any_FP32", {"inputs": noise(2, 2, 1).round().tolist()})]
    pieces = [
        b"",
        b"[",
        b"]",
        b"{",
        b'"',
        b",",
        b"\xff",
        b"NaN",
        b"null",
        b"1e999",
        b"[]",
        b"{}",
        b"[[]]",
        b'"\\ud800"',
    ]
    chooser = random.Random(0)
    for model, clean in bodies * 400:
        body = bytearray(json.dumps(clean).encode())
        start = chooser.randrange(len(body))
        body[start : start + chooser.randint(0, 7)] = chooser.choice(pieces)
        assert server.predict(model, bytes(body)).status in (200, 400), body
