"""Writes the `placed` example: five layers with random weights, which its model.yaml spreads over three devices."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

FOLDER = Path(__file__).parent / "repository" / "placed"
WIDTH = 8
LAYERS = {
    "fc1": ["x"],
    "fc2": ["fc1"],
    "fc3": ["fc1"],
    "fc4": ["fc2", "fc3"],
    "fc5": ["fc2", "fc3"],
    "out": ["fc4", "fc5"],
}


def main() -> None:
    random, nodes, weights = np.random.default_rng(0), [], []
    for name, sources in LAYERS.items():
        shape = (3 if sources == ["x"] else WIDTH * len(sources), 4 if name == "out" else WIDTH)
        weights.append(numpy_helper.from_array(random.standard_normal(shape, np.float32) / 2, f"{name}_weights"))
        nodes += [
            helper.make_node("Concat", sources, [f"{name}_input"], f"{name}/join", axis=1),
            helper.make_node("MatMul", [f"{name}_input", f"{name}_weights"], [f"{name}_sum"], f"{name}/product"),
            helper.make_node("Softmax" if name == "out" else "Tanh", [f"{name}_sum"], [name], f"{name}/activation"),
        ]
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 3])
    out = helper.make_tensor_value_info("out", TensorProto.FLOAT, ["batch", 4])
    graph = helper.make_graph(nodes, "placed", [x], [out], weights)
    FOLDER.mkdir(parents=True, exist_ok=True)
    onnx.save(
        helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)]), FOLDER / "model.onnx"
    )


if __name__ == "__main__":
    main()
