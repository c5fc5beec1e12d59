"""INT8 with a scale for each token, against FP32 and against whole numbers in NumPy."""

import numpy as np
import pytest
from onnx import numpy_helper

from jitney_runtime.graph.int8 import quantise_by_token, quantise_weights
from tests.support.encoders import bert
from tests.support.engines import Watched, loaded, together
from tests.support.graphs import graph, noise, solo
from tests.support.task_models import encoder, token_inputs, with_files

BY_TOKEN = "with a scale for each token"
INT8 = {"precision": "int8"}


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def product(weights, shape="[]", opset=18):
    model = graph(f"(float{shape} x) => (float[] y) {{ y = MatMul(x, w) }}", opset, w=weights)
    assert quantise_by_token(model) == 1
    run = solo(model)
    return lambda x: run({"x": x})["y"]


@pytest.mark.parametrize("terms", [1, 2, 7, 64, 391, 1536])
def test_the_largest_levels_do_not_saturate(terms):
    # Every level is 255, against columns that are all at their limit, alternate, or have one large weight in a pair.
    patterns = [[1], [-1], [1, -1], [1, 0], [0, -1], [1, 0.01], [1, 1, -1], [0.5, 1, 1, 0.5]]
    weights = np.hstack([np.array([np.resize(each, terms) for each in patterns], "f4").T, noise(terms, 25)])
    levels, steps, _ = quantise_weights(weights)
    assert np.abs(levels * steps - weights).max() < np.abs(weights).max() / 126
    for rows in (1, 9):  # onnxruntime has a kernel for each
        found = product(weights)(np.full((rows, terms), 255, "f4"))
        np.testing.assert_allclose(found, np.tile(255 * levels.sum(0) * steps, (rows, 1)), rtol=1e-6)


@pytest.mark.parametrize("shape", [(70,), (1, 70), (5, 70), (2, 3, 70), (2, 1, 3, 70), (0, 70), (2, 0, 70), (4000, 70)])
@pytest.mark.parametrize("opset", [7, 11])
def test_any_shape_and_opset(open_engine, shape, opset):
    weights, x = noise(70, 33), noise(*shape)
    axes = [f"a{axis}" for axis in range(len(shape) - 1)]
    model = graph(f"(float[{', '.join([*axes, '70'])}] x) => (float[] y) {{ y = MatMul(x, w) }}", opset, w=weights)
    engine = open_engine(model, INT8 | {"batching": {"enabled": False}, "threads": 2})
    (answer,) = together(engine, [{"x": x}])
    assert (BY_TOKEN in engine.description.precision.scheme, answer["y"].shape) == (opset >= 10, (x @ weights).shape)
    np.testing.assert_allclose(answer["y"], x @ weights, atol=0.5)


def test_each_row_keeps_its_own_size_and_its_own_nan():
    weights = noise(40, 9)
    weights[:, 4] = 0
    rows = noise(12, 40) * np.array([1, 1e-30, 1e30, 1, 1, 0, 1, 1, 1, 1, 1e-44, 1], "f4")[:, None]
    rows[3], rows[4] = abs(rows[3]), -abs(rows[4])
    rows[6, 39], rows[7, 0], rows[8, 17], rows[9, 8] = np.nan, -np.nan, np.inf, -np.inf
    run = product(weights)
    found = run(rows)
    np.testing.assert_array_equal(found, [run(row) for row in rows])
    for row in (0, 1, 2, 3, 4, 11):
        assert error(found[row], rows[row].astype("f8") @ weights) < 0.03
    assert (np.isnan(found[6:10]).all(), found[5].any(), found[:6, 4].any()) == (True, False, False)
    assert np.abs(found[10]).max() < 1e-35


def test_a_product_a_weight_or_a_bias_with_other_uses_stays_right():
    model = graph(
        """(float[N, 32] x, float[32] sent) => (float[N, 32] a, float[N, 32] y, float[N, 32] z, float[32] first) {
        a = MatMul(x, w)  b = Add(a, bias)  c = MatMul(b, w)  d = Add(bias, c)  e = MatMul(d, v)  y = Add(e, sent)
        f = MatMul(x, v)  z = Add(f, f)  first = Gather(w, zero) }""",
        w=noise(32, 32),
        v=noise(32, 32, seed=1),
        bias=noise(32) * 9,
        sent=noise(32),
        zero=0,
    )
    inputs = {"x": noise(3, 32), "sent": np.full(32, 500, "f4")}
    expected = solo(model)(inputs)
    assert quantise_by_token(model) == 4
    assert all(error(found, expected[name]) < 0.03 for name, found in solo(model)(inputs).items())
    matrices = [numpy_helper.to_array(each).dtype.name for each in model.graph.initializer if len(each.dims) == 2]
    assert sorted(matrices) == ["float32", "int8", "int8"]


def test_an_encoder_is_proved_and_padded_and_ignores_its_batch_mates(open_engine):
    engine = open_engine(bert(), INT8 | {"batching": {"max_rows": 8}})
    description, random = engine.description, np.random.default_rng(0)
    assert (BY_TOKEN in description.precision.scheme, description.verdict) == (True, "proved")
    requests = [{"input_ids": random.integers(0, 20, (1, length))} for length in (9, 10, 11, 10)]
    requests = [each | {"attention_mask": np.ones_like(each["input_ids"])} for each in requests]
    alone = [together(engine, [each])[0] for each in requests]
    runner = Watched(engine)
    for one, other in zip(alone, together(engine, requests), strict=True):
        assert all(error(other[name], array) < 5e-3 for name, array in one.items())
    assert len(runner.runs) < len(requests)


def test_a_task_runs_in_the_models_own_session(tmp_path):
    (engine,) = loaded(with_files(tmp_path / "m", encoder(), INT8)).engines
    inputs = token_inputs("a shared taxi")
    (answer,) = together(engine, [inputs], for_task=True)
    engine.close()
    mean = solo(encoder())(inputs)["hidden"].mean(1)
    assert BY_TOKEN in engine.description.precision.scheme
    assert 1e-5 < error(*answer.values(), mean) < 0.05
    assert engine.task_batcher.runner.session._steps[0][0] is engine.batcher.runner.session


def test_blocks_serve_where_one_scale_would_fail_the_audit(open_engine):
    # Padding reaches only the second block of 128, which counts for nothing but would set a whole row's scale.
    weights = noise(256, 16)
    weights[128:] = 0
    model = graph(
        """(float[N, T, 256] x, int64[N, T] mask) => (float[N, T, 16] y) {
        top = ReduceMax(x, at1)  far = Mul(top, k)  h = Add(x, far)  y = MatMul(h, w) }""",
        at1=[1],
        k=np.repeat([0, 3], 128).astype("f4"),
        w=weights,
    )
    description = open_engine(model, INT8).description
    assert "each token is not used: only equal lengths share a batch" in description.precision.scheme
    assert description.padding is not None


def test_blocks_serve_where_one_scale_is_too_coarse_and_the_reason_is_given(open_engine):
    # The second block of 128 is huge and counts for nothing.
    gains, weights = np.repeat([1, 300], 128).astype("f4"), noise(256, 16)
    weights[128:] = 0
    model = graph("(float[N, 256] x) => (float[N, 16] y) { h = Mul(x, k)  y = MatMul(h, w) }", k=gains, w=weights)
    engine, inputs = open_engine(model, INT8), {"x": noise(2, 256)}
    said = str(engine.description.precision)
    assert all(words in said for words in ("in blocks of 128", "each token is not used", 'output "y" would be off by'))
    assert error(together(engine, [inputs])[0]["y"], solo(model)(inputs)["y"]) < 0.03
    assert BY_TOKEN in open_engine(model, INT8 | {"precision_tolerance": 5}).description.precision.scheme
