import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from tests.support.graphs import assert_same, noise
from tests.support.servers import DATATYPES, DTYPES, body_of

both_forms = pytest.mark.parametrize("binary", [False, True], ids=["json", "binary"])
EDGES = {
    "BOOL": [True, False],
    "FP16": [65504, -65504, 6e-8, 0.1],
    "FP32": [555557.5, 3.4028235e38, 1e-45, -0.0, 0.1],
    "FP64": [1.7976931348623157e308, 5e-324, 0.1],
    "BF16": [3.38e38, 1.0078125, -2.5],
    "BYTES": ["", "a\0b", "naïve 🚕", 'say "NaN", null]', "\\"],
} | {name: [np.iinfo(dtype).min, np.iinfo(dtype).max, 1] for name, dtype in DTYPES.items() if "INT" in name}
EDGES["INT64"].append(2**53 + 1)


def assert_echoed(server, array, binary):
    found = server.infer(f"any_{DATATYPES[array.dtype]}", {"x": array}, binary)["y"]
    assert (found.shape, found.dtype) == (array.shape, array.dtype)
    assert repr(found.tolist()) == repr(array.tolist())


@both_forms
@pytest.mark.parametrize("datatype", DTYPES)
def test_edge_values_scalars_and_empty_tensors_come_back_exactly(server, datatype, binary):
    values = np.array(EDGES[datatype], DTYPES[datatype])
    for array in (values, values[:1].reshape(()), values[:0].reshape(0, 4), values[:0].reshape(2, 0)):
        assert_echoed(server, array, binary)


@settings(max_examples=60)
@given(
    array=arrays.arrays(
        st.sampled_from([dtype for name, dtype in DTYPES.items() if name not in ("BYTES", "BF16")]),
        arrays.array_shapes(min_dims=0, min_side=0, max_side=3),
    )
)
def test_any_tensor_comes_back_exactly_flat_nested_or_binary(server, array):
    assert_echoed(server, array, binary=False)
    assert_echoed(server, array, binary=True)
    body = body_of({"x": array})
    body["inputs"][0]["data"] = array.tolist()
    assert repr(server.post(f"any_{DATATYPES[array.dtype]}", body).outputs["y"].tolist()) == repr(array.tolist())


@pytest.mark.parametrize("datatype", ["FP16", "FP32", "FP64", "BF16"])
def test_non_finite_numbers_are_read_bare_or_quoted_and_written_quoted(server, datatype):
    data = '[NaN, Infinity, -Infinity, "NaN", "Infinity", "-Infinity", 1.5]'
    body = f'{{"id": "NaN", "inputs": [{{"name": "x", "shape": [7], "datatype": "{datatype}", "data": {data}}}]}}'
    reply = server.post(f"any_{datatype}", body).json()
    assert reply["outputs"][0]["data"] == [*["NaN", "Infinity", "-Infinity"] * 2, 1.5]
    assert reply["id"] == "NaN"


@both_forms
def test_large_tensors_cross_the_pieces_that_they_are_read_and_written_in(server, binary):
    values = noise(300, 400)
    values[[0, 150, 299], 7] = [np.nan, np.inf, -np.inf]
    assert_echoed(server, values, binary)


def test_a_small_request_can_have_a_large_answer(server):
    found = server.infer("spread", {"x": np.array([[1], [2]], np.float32)})["y"]
    assert found.shape == (2, 100000)
    assert (found == [[1], [2]]).all()


@pytest.mark.parametrize("data", [list(range(8)), [[0, 1, 2, 3], [4, 5, 6, 7]], [[[0, 1], [2, 3]], [[4, 5], [6, 7.0]]]])
def test_the_last_axes_may_be_flat(server, data):
    body = {"inputs": [{"name": "x", "shape": [2, 2, 2], "datatype": "INT32", "data": data}]}
    assert server.post("any_INT32", body).outputs["y"].ravel().tolist() == list(range(8))


def test_strings_may_be_nested(server):
    body = {"inputs": [{"name": "x", "shape": [2, 1], "datatype": "BYTES", "data": [["a,]"], ["b"]]}]}
    assert server.post("any_BYTES", body).outputs["y"].tolist() == [["a,]"], ["b"]]


def test_bfloat16_and_strings_work_in_one_model(server):
    x, s = np.array([1.5], DTYPES["BF16"]), np.array(["a"], object)
    assert_same(server.infer("mixed", {"x": x, "s": s}), {"y": x, "t": s})


def test_a_declared_scalar_is_not_any_rank(server):
    assert server.get("/v2/models/scalar").json()["inputs"][0]["shape"] == []
    assert server.infer("scalar", {"x": np.array(2, np.float32)})["y"] == 2
    assert "takes shape [], got [1]" in server.post("scalar", body_of({"x": np.ones(1, np.float32)})).error


def test_an_input_with_an_initializer_is_optional(server):
    x = np.ones((1, 2), np.float32)
    assert server.infer("offset", {"x": x})["y"].tolist() == [[11, 21]]
    assert server.infer("offset", {"x": x, "by": x[0]})["y"].tolist() == [[2, 2]]


def test_zipmap_is_served_as_a_tensor_with_its_labels(server):
    assert server.get("/v2/models/zipped").json()["outputs"] == [{"name": "p", "datatype": "FP32", "shape": [-1, 2]}]
    x = np.array([[0, 0], [0, 200]], np.float32)
    assert server.infer("zipped", {"x": x})["p"].tolist() == [[0.5, 0.5], [0, 1]]
    best = server.post("zipped", body_of({"x": x}, outputs=[{"name": "p", "parameters": {"classification": 1}}]))
    assert best.outputs["p"].tolist() == [["0.5:0:cat"], ["1.0:1:dog"]]


def test_a_body_saved_on_windows_gives_the_same_answer(server):
    clean = json.dumps(body_of({"x": noise(2, 4)}), indent=2)
    saved = "\ufeff\r\n" + clean.replace("\n", "\r\n").replace("FP32", "fp32") + "\r\n\r\n"
    assert server.post("mlp", saved.encode()).body == server.post("mlp", clean).body
