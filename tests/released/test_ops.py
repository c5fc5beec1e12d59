"""The public names of `jitney_ops`, and the nodes that users' saved graphs hold."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import jitney_ops

from .helpers import assert_kept, assert_signature_kept

SIGNATURES = {
    "library_path": "",
    "has_cuda_kernels": "",
    "masked_pool": 'hidden, mask, output, *, mode="mean", normalize=False',
    "resize_normalize": """pixels, pictures, output, *, height, width, fit="stretch", shortest_edge=0,
        filter="bilinear", mean=(0, 0, 0), std=(1, 1, 1), fill=0, layout="NCHW", channels="RGB", dtype='float32'""",
    "batched_nms": """boxes, scores, outputs, *, iou_threshold, score_threshold, max_detections=100,
        across_classes=False, box_format='corners'""",
    "sparse_matmul": "spans, indices, values, weights, output",
    "letterbox_placement": "picture_height, picture_width, height, width",
}


def saved_node(op, inputs, outputs, **attributes):
    """As a graph saved with the release spells it, whatever the builders write now."""
    return helper.make_node(op, list(inputs), outputs, domain="ai.jitney", **attributes)


def answers(node, inputs):
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in inputs.items()
    ]
    graph = helper.make_graph([node], "one", declared, [helper.make_empty_tensor_value_info(n) for n in node.output])
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.jitney", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.register_custom_ops_library(str(jitney_ops.library_path()))
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return [array.tolist() for array in session.run(None, inputs)]


@pytest.mark.parametrize("name", SIGNATURES)
def test_signatures(name):
    assert_signature_kept(getattr(jitney_ops, name), SIGNATURES[name])


def test_the_library():
    assert jitney_ops.DOMAIN == "ai.jitney"
    assert isinstance(jitney_ops.OPSET, onnx.OperatorSetIdProto)
    assert jitney_ops.OPSET.domain == "ai.jitney"
    assert jitney_ops.library_path().is_file()
    assert isinstance(jitney_ops.has_cuda_kernels(), bool)


def test_letterbox_placement():
    placed = jitney_ops.letterbox_placement(10, 20, 8, 8)
    assert tuple(placed) == (placed.top, placed.left, placed.scaled_height, placed.scaled_width) == (2, 0, 4, 8)


@pytest.mark.parametrize(
    ("attributes", "pooled"),
    [
        ({}, [3, 4]),
        ({"mode": "mean", "normalize": 1}, [0.6, 0.8]),
        ({"mode": "first"}, [6, 0]),
        ({"mode": "last"}, [0, 8]),
    ],
)
def test_masked_pool(attributes, pooled):
    inputs = {"hidden": np.float32([[[6, 0], [0, 8], [9, 9]]]), "mask": np.int64([[1, 1, 0]])}
    built = jitney_ops.masked_pool("hidden", "mask", "y", **attributes)
    for node in (built, saved_node("MaskedPool", inputs, ["y"], **attributes)):
        assert_kept(answers(node, inputs), [[pooled]])


@pytest.mark.parametrize(
    ("attributes", "values"),
    [
        ({"fit": "stretch", "filter": "bicubic"}, [[[10.0, 10.0, 10.0]], [[20.0, 20.0, 20.0]], [[30.0, 30.0, 30.0]]]),
        ({"fit": "letterbox", "fill": 1.0}, [[[1.0, 10.0, 1.0]], [[1.0, 20.0, 1.0]], [[1.0, 30.0, 1.0]]]),
        ({"fit": "center", "layout": "NHWC", "channels": "BGR"}, [[[0, 0, 0], [30.0, 20.0, 10.0], [0, 0, 0]]]),
        (
            {"fit": "crop", "shortest_edge": 1, "mean": [2.0, 2.0, 2.0], "std": [1.0, 2.0, 4.0]},
            [[[-2.0, 8.0, -2.0]], [[-1.0, 9.0, -1.0]], [[-0.5, 7.0, -0.5]]],
        ),
    ],
)
def test_resize_normalize(attributes, values):
    inputs = {"pixels": np.uint8([10, 20, 30]), "pictures": np.int64([[0, 1, 1]])}
    attributes = attributes | {"height": 1, "width": 3}
    built = jitney_ops.resize_normalize("pixels", "pictures", "y", **attributes)
    for node in (built, saved_node("ResizeNormalize", inputs, ["y"], **attributes)):
        assert_kept(answers(node, inputs), [[values]])


def test_resize_normalize_in_fp16():
    inputs = {"pixels": np.uint8([1, 1, 1]), "pictures": np.int64([[0, 1, 1]])}
    attributes = {"height": 1, "width": 1, "std": [3.0, 3.0, 3.0]}
    built = jitney_ops.resize_normalize("pixels", "pictures", "y", dtype="float16", **attributes)
    for node in (built, saved_node("ResizeNormalize", inputs, ["y"], fp16=1, **attributes)):
        assert np.ravel(answers(node, inputs)).tolist() == [float(np.float16(1 / 3))] * 3


@pytest.mark.parametrize(
    ("attributes", "kept"),
    [
        ({"box_format": "corners"}, [[[2, 2, 4, 4], [2, 2, 4, 4]], [0.9, 0.8], [0, 1], 2]),
        ({"box_format": "center", "across_classes": 1}, [[[0, 0, 4, 4], [0, 0, 0, 0]], [0.9, 0], [0, 0], 1]),
    ],
)
def test_batched_nms(attributes, kept):
    inputs = {"boxes": np.float32([[[2, 2, 4, 4], [2, 2, 4, 4]]]), "scores": np.float32([[[0.9, 0.1], [0.85, 0.8]]])}
    attributes = attributes | {"iou_threshold": 0.5, "score_threshold": 0.2, "max_detections": 2}
    outputs = ["kept_boxes", "kept_scores", "classes", "counts"]
    built = jitney_ops.batched_nms("boxes", "scores", outputs, **attributes)
    for node in (built, saved_node("BatchedNms", inputs, outputs, **attributes)):
        assert_kept(answers(node, inputs), [[each] for each in kept])


@pytest.mark.parametrize(("values", "product"), [(None, [4, 6]), ("values", [7, 10])])
def test_sparse_matmul(values, product):
    inputs = {"spans": np.int64([[0, 2]]), "indices": np.int64([1, 0]), "weights": np.float32([[1, 2], [3, 4]])}
    if values:
        inputs[values] = np.float32([2, 1])
    built = jitney_ops.sparse_matmul("spans", "indices", values, "weights", "y")
    for node in (built, saved_node("SparseMatMul", inputs, ["y"])):
        assert answers(node, inputs) == [[product]]
