"""ResizeNormalize, BatchedNms and SparseMatMul as nodes of a graph: attributes, shapes, errors and threads."""

import re

import numpy as np
import pytest
from onnx import helper
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, RuntimeException

import jitney_ops
from benchmarks.gpu import kernel_batched_nms, kernel_resize_normalize, kernel_sparse_matmul
from benchmarks.gpu.kernel_case import open_session

RNG = np.random.default_rng(0)
PICTURES = kernel_resize_normalize.pack([RNG.integers(0, 256, (150, 160, 3), np.uint8) for _ in range(3)])
SPARSE_ROWS = np.array([[0, 200], [100, 200], [50, 9]]), RNG.integers(0, 5, 300), RNG.random(300, np.float32)
# Each is large enough to be split between threads.
CASES = {
    "ResizeNormalize": kernel_resize_normalize.make_case(*PICTURES, height=5, width=7),
    "BatchedNms": kernel_batched_nms.make_case(
        RNG.random((3, 900, 4), np.float32), RNG.random((3, 900, 80), np.float32), score_threshold=0.99
    ),
    "SparseMatMul": kernel_sparse_matmul.make_case(*SPARSE_ROWS, RNG.random((5, 700), np.float32)),
}
REQUIRED = {
    "ResizeNormalize": {"height": 5, "width": 7},
    "BatchedNms": {"iou_threshold": 0.5, "score_threshold": 0.99},
    "SparseMatMul": {},
}


def bare_model(op, shapes=None, **attributes):
    """The op with only its required attributes and `attributes`. Its inputs have `shapes`, or unknown ranks."""
    case = CASES[op]
    node = helper.make_node(
        op, case.node.input, case.node.output, domain=jitney_ops.DOMAIN, **REQUIRED[op] | attributes
    )
    model = case.model([node])
    for value in model.graph.input:
        element_type, shape = value.type.tensor_type.elem_type, (shapes or {}).get(value.name)
        value.CopyFrom(helper.make_tensor_value_info(value.name, element_type, shape))
    for value in model.graph.output:
        value.ClearField("type")
    return model


@pytest.mark.parametrize("op", CASES)
def test_the_kernels_defaults_are_the_builders_on_several_threads(provider, op):
    CASES[op].check(open_session(bare_model(op), provider, threads=2).run(None, CASES[op].inputs))


@pytest.mark.parametrize(
    ("op", "name", "value", "requirement"),
    [
        ("ResizeNormalize", "height", None, "given"),
        ("ResizeNormalize", "height", 0, "1 to 16384, got 0"),
        ("ResizeNormalize", "width", -5, "1 to 16384, got -5"),
        ("ResizeNormalize", "width", 7.0, "an integer"),
        ("ResizeNormalize", "shortest_edge", 1 << 40, "0 to 16384"),
        ("ResizeNormalize", "fit", "zoom", '"stretch", "crop", "letterbox" or "center", got "zoom"'),
        ("ResizeNormalize", "layout", "CHW" * 40, '"NCHW" or "NHWC"'),
        ("ResizeNormalize", "mean", [1.0, 2.0], "3 floats"),
        ("ResizeNormalize", "mean", [1, 2, 3], "3 floats"),
        ("ResizeNormalize", "mean", [1.0, np.nan, 3.0], "finite"),
        ("ResizeNormalize", "std", [1.0, 0.0, 1.0], "finite and not zero"),
        ("ResizeNormalize", "fill", 256.0, "0 to 255"),
        ("BatchedNms", "iou_threshold", None, "given"),
        ("BatchedNms", "iou_threshold", 1, "a float"),
        ("BatchedNms", "iou_threshold", 1.5, "0 to 1, got 1.5"),
        ("BatchedNms", "score_threshold", np.nan, "a number, got NaN"),
        ("BatchedNms", "max_detections", 0, "1 to 1048576, got 0"),
        ("BatchedNms", "box_format", "xywh", '"corners" or "center", got "xywh"'),
    ],
)
def test_a_bad_attribute_is_refused_at_load(provider, op, name, value, requirement):
    with pytest.raises(RuntimeException, match=re.escape(f'{op}: attribute "{name}" must be {requirement}')):
        open_session(bare_model(op, **{name: value}), provider)


@pytest.mark.parametrize("name", ["fit", "filter", "layout", "channels", "dtype"])
def test_the_resize_builder_refuses_an_unknown_choice(name):
    with pytest.raises(ValueError, match=f'{name} must be .* got "int8"'):
        jitney_ops.resize_normalize("pixels", "pictures", "batch", height=1, width=1, **{name: "int8"})


@pytest.mark.parametrize("outputs", ["kept", ["boxes", "scores"]])
def test_the_nms_builder_needs_four_outputs(outputs):
    with pytest.raises(ValueError, match="outputs must name"):
        jitney_ops.batched_nms("boxes", "scores", outputs, iou_threshold=0.5, score_threshold=0)


@pytest.mark.parametrize(
    ("op", "name", "shape", "message"),
    [
        ("ResizeNormalize", "pixels", (2, 3), "pixels must have shape [bytes], got [2, 3]"),
        ("ResizeNormalize", "pictures", (3,), "pictures must have shape [rows, 3], got [3]"),
        ("ResizeNormalize", "pictures", (3, 2), "pictures must have shape [rows, 3], got [3, 2]"),
        ("BatchedNms", "boxes", (3, 900, 5), "boxes must have shape [rows, boxes, 4], got [3, 900, 5]"),
        ("BatchedNms", "scores", (3, 80, 900), "need scores of shape [3, 900, classes], got [3, 80, 900]"),
        ("BatchedNms", "scores", (), "need scores of shape [3, 900, classes], got []"),
        ("SparseMatMul", "spans", (4,), "spans must have shape [rows, 2], got [4]"),
        ("SparseMatMul", "indices", (1, 300), "indices must have shape [entries], got [1, 300]"),
        ("SparseMatMul", "values", (299,), "values must have the shape of indices, [300], got [299]"),
        ("SparseMatMul", "weights", (5,), "weights must have shape [depth, width], got [5]"),
    ],
)
def test_bad_shapes_are_named(provider, op, name, shape, message):
    inputs = CASES[op].inputs
    with pytest.raises(InvalidArgument, match=re.escape(message)):
        open_session(bare_model(op), provider).run(None, inputs | {name: np.ones(shape, inputs[name].dtype)})


@pytest.mark.parametrize(
    ("op", "shapes", "attributes", "inferred"),
    [
        ("ResizeNormalize", {"pictures": ["n", 3]}, {}, [("float", ["n", 3, 5, 7])]),
        ("ResizeNormalize", {"pictures": [2, 3]}, {"layout": "NHWC", "fp16": 1}, [("float16", [2, 5, 7, 3])]),
        ("SparseMatMul", {"spans": ["n", 2], "weights": [5, 700]}, {}, [("float", ["n", 700])]),
        (
            "BatchedNms",
            {"boxes": ["n", "b", 4]},
            {"max_detections": 9},
            [("float", ["n", 9, 4]), ("float", ["n", 9]), ("int64", ["n", 9]), ("int64", ["n"])],
        ),
    ],
)
def test_output_types_and_shapes_are_inferred(op, shapes, attributes, inferred):
    outputs = open_session(bare_model(op, shapes, **attributes)).get_outputs()
    assert [(output.type, output.shape) for output in outputs] == [(f"tensor({t})", shape) for t, shape in inferred]


def test_fp16_pictures_feed_another_node(provider):
    case = kernel_resize_normalize.make_case(*PICTURES, "float16", height=5, width=7)
    nodes = [
        jitney_ops.resize_normalize(
            "pixels", "pictures", "negated", height=5, width=7, std=(-1, -1, -1), dtype="float16"
        ),
        helper.make_node("Neg", ["negated"], ["batch"]),
    ]
    case.check(open_session(case.model(nodes), provider).run(None, case.inputs))


def test_sparse_values_may_be_left_out_by_an_empty_name(provider):
    case = kernel_sparse_matmul.make_case(*SPARSE_ROWS[:2], None, np.eye(5, dtype=np.float32))
    case.node.input.append("")
    case.check(open_session(case.model(), provider).run(None, case.inputs))
