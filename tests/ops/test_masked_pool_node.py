"""MaskedPool as a node of an onnxruntime graph: attributes, shapes, errors and threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, InvalidGraph, RuntimeException

import jitney_ops
from benchmarks.gpu.kernel_case import open_session
from benchmarks.gpu.kernel_masked_pool import make_case


def pool_model(shape=None, element_type=TensorProto.FLOAT, **attributes):
    node = helper.make_node("MaskedPool", ["hidden", "mask"], ["pooled"], domain=jitney_ops.DOMAIN, **attributes)
    inputs = [
        helper.make_tensor_value_info("hidden", element_type, shape),
        helper.make_tensor_value_info("mask", TensorProto.INT64, None),
    ]
    graph = helper.make_graph([node], "pool", inputs, [helper.make_empty_tensor_value_info("pooled")])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17), jitney_ops.OPSET], ir_version=10)


def random_case(shape, dtype=np.float32, mode="mean", normalize=True):
    rng = np.random.default_rng(0)
    mask = rng.integers(0, 2, shape[:2])
    mask[:, shape[1] // 2] = 1
    return make_case(rng.standard_normal(shape).astype(dtype), mask, mode, normalize)


def test_the_default_is_a_plain_mean(provider):
    case = random_case((2, 5, 4), normalize=False)
    case.check(open_session(pool_model(), provider).run(None, case.inputs))


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"mode": "max"}, 'attribute "mode" must be "mean", "first" or "last", got "max"'),
        ({"mode": 1}, 'attribute "mode" must be a string'),
        ({"normalize": 2}, 'attribute "normalize" must be 0 or 1, got 2'),
        ({"normalize": 1.0}, 'attribute "normalize" must be an integer'),
        ({"normalize": "yes"}, 'attribute "normalize" must be an integer'),
        ({"normalize": [1]}, 'attribute "normalize" must be an integer'),
    ],
)
def test_a_bad_attribute_is_refused_at_load(provider, attributes, message):
    with pytest.raises(RuntimeException, match=f"MaskedPool: {message}"):
        open_session(pool_model(**attributes), provider)


def test_the_builder_refuses_an_unknown_mode():
    with pytest.raises(ValueError, match='got "max"'):
        jitney_ops.masked_pool("hidden", "mask", "pooled", mode="max")


def test_another_element_type_is_refused_at_load():
    with pytest.raises(InvalidGraph, match=r"tensor\(double\).*MaskedPool"):
        open_session(pool_model(element_type=TensorProto.DOUBLE))


@pytest.mark.parametrize(
    ("hidden", "mask", "message"),
    [
        ((2, 3), (2, 3), "hidden must have shape [rows, tokens, width], got [2, 3]"),
        ((), (2, 3), "hidden must have shape [rows, tokens, width], got []"),
        ((2, 3, 4), (2, 4), "hidden of shape [2, 3, 4] needs a mask of shape [2, 3], got [2, 4]"),
        ((2, 3, 4), (1, 3), "needs a mask of shape [2, 3], got [1, 3]"),
        ((2, 3, 4), (2, 3, 1), "needs a mask of shape [2, 3], got [2, 3, 1]"),
    ],
)
def test_bad_shapes_are_named(provider, hidden, mask, message):
    session = open_session(pool_model(), provider)
    with pytest.raises(InvalidArgument) as error:
        session.run(None, {"hidden": np.ones(hidden, np.float32), "mask": np.ones(mask, np.int64)})
    assert message in str(error.value)


@pytest.mark.parametrize(("element_type", "name"), [(TensorProto.FLOAT, "float"), (TensorProto.FLOAT16, "float16")])
@pytest.mark.parametrize(
    ("shape", "inferred"), [([2, 3, 4], [2, 4]), (["batch", "tokens", 384], ["batch", 384]), (None, [])]
)
def test_the_output_type_and_shape_are_inferred(element_type, name, shape, inferred):
    (output,) = open_session(pool_model(shape, element_type)).get_outputs()
    assert (output.type, output.shape) == (f"tensor({name})", inferred)


def test_unnamed_axes_stay_free_and_distinct():
    rows, width = open_session(pool_model([None, None, None])).get_outputs()[0].shape
    assert isinstance(rows, str)
    assert isinstance(width, str)
    assert rows != width


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_runs_in_order_between_other_nodes(provider, dtype):
    """On CUDA, a launch on any stream but onnxruntime's would race with its neighbours."""
    case = random_case((64, 128, 384), dtype)
    nodes = [
        helper.make_node("Neg", ["hidden"], ["negated"]),
        jitney_ops.masked_pool("negated", "mask", "negated_pool", normalize=True),
        helper.make_node("Neg", ["negated_pool"], ["pooled"]),
    ]
    case.check(open_session(case.model(nodes), provider).run(None, case.inputs))


def test_concurrent_runs_of_a_session_with_several_threads(provider):
    cases = [random_case((rows, 100, 600)) for rows in (1, 7, 16)]
    session = open_session(cases[0].model(), provider, threads=2)
    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(lambda case: session.run(None, case.inputs), cases * 4))
    for case, answer in zip(cases * 4, answers, strict=True):
        case.check(answer)


@pytest.mark.parametrize("width", [4, 4096], ids=["portable", "f16c"])
def test_fp16_conversions_are_exact(provider, width):
    """Every value paired with itself comes back, and paired with the next it rounds a tie to even."""
    values = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    pairs = np.tile(values, 2), np.concatenate([values, np.roll(values, 1)])
    hidden = np.stack([side.reshape(-1, width) for side in pairs], axis=1)
    session = open_session(pool_model(element_type=TensorProto.FLOAT16), provider)
    (pooled,) = session.run(None, {"hidden": hidden, "mask": np.ones(hidden.shape[:2], np.int64)})
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(pooled, hidden.astype(np.float64).mean(axis=1).astype(np.float16))


@pytest.mark.parametrize("mode", ["mean", "first", "last"])
def test_the_benchmarks_stock_graph_computes_the_same(mode):
    case = random_case((3, 9, 8), mode=mode)
    case.check(case.rivals["cpu"].prepare(case)())
