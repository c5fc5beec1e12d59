"""Our four ops, launched by onnxruntime's real CUDA provider, both eagerly and from a captured graph."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import jitney_ops
from tests.standin import counting
from tests.support.graphs import noise, solo

DETECTIONS = ["kept", "kept_scores", "classes", "counts"]
# Each op's node, its inputs, and the kernels of one run.
CASES = {
    "MaskedPool": (
        jitney_ops.masked_pool("hidden", "mask", "y", normalize=True),
        {"hidden": noise(2, 5, 8), "mask": np.ones((2, 5), "i8")},
        ["jitney::mean_kernel", "jitney::normalize_kernel"],
    ),
    "ResizeNormalize": (
        jitney_ops.resize_normalize("pixels", "pictures", "y", height=4, width=4),
        {"pixels": np.zeros(6 * 7 * 3, "u1"), "pictures": np.array([[0, 6, 7]])},
        ["jitney::resize_kernel"],
    ),
    "BatchedNms": (
        jitney_ops.batched_nms("boxes", "scores", DETECTIONS, iou_threshold=0.5, score_threshold=0.1),
        {"boxes": noise(2, 9, 4), "scores": noise(2, 9, 3)},
        ["jitney::detect_kernel"],
    ),
    "SparseMatMul": (
        jitney_ops.sparse_matmul("spans", "indices", None, "weights", "y"),
        {"spans": np.array([[0, 2], [2, 1]]), "indices": np.array([1, 4, 9]), "weights": noise(10, 8)},
        ["jitney::multiply_kernel"],
    ),
}


def model_of(node, inputs):
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in inputs.items()
    ]
    graph = helper.make_graph([node], "op", declared, [onnx.ValueInfoProto(name=name) for name in node.output])
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18), jitney_ops.OPSET])


def run_on_cuda(node, inputs, captured):
    """In the child process: a warm run's counts, and its outputs' shapes."""
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(str(jitney_ops.library_path()))
    provider = ("CUDAExecutionProvider", {"enable_cuda_graph": str(int(captured))})
    session = onnxruntime.InferenceSession(model_of(node, inputs).SerializeToString(), options, [provider])
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_ortvalue_input(name, onnxruntime.OrtValue.ortvalue_from_numpy(array, "cuda"))
    for name in node.output:
        binding.bind_output(name, "cuda")
    session.run_with_iobinding(binding)
    with counting() as counts:
        session.run_with_iobinding(binding)
    return {
        "kernels": counts.kernels_by_name,
        "graph launches": counts.graph_launches,
        "shapes": [output.shape() for output in binding.get_outputs()],
    }


@pytest.fixture(scope="module")
def runs(new_standin):
    done = new_standin().run("-m", "tests.gpu.test_ops")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("captured", [False, True], ids=["eager", "captured"])
@pytest.mark.parametrize("op", CASES)
def test_an_op_launches_its_kernels_and_gives_the_cpus_shapes(runs, op, captured):
    node, inputs, kernels = CASES[op]
    assert runs[op][captured] == {
        "kernels": dict.fromkeys(kernels, 1),
        "graph launches": int(captured),
        "shapes": [list(array.shape) for array in solo(model_of(node, inputs))(inputs).values()],
    }


if __name__ == "__main__":
    found = {}
    for op, (node, inputs, _) in CASES.items():
        found[op] = [run_on_cuda(node, inputs, captured) for captured in (False, True)]
    print(json.dumps(found))
