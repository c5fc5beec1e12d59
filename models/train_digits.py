"""Trains the `digits` example on scikit-learn's 8x8 handwritten digits, and prints its accuracy on held-out ones."""

import json
import os
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

HERE = Path(__file__).parent
FOLDER = HERE / "repository" / "digits"
LABELS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
DARKEST = 16


def to_onnx(network: MLPClassifier) -> onnx.ModelProto:
    weights = {
        "w1": network.coefs_[0] / DARKEST,  # so that callers send the pixels as they are
        "b1": network.intercepts_[0],
        "w2": network.coefs_[1],
        "b2": network.intercepts_[1],
    }
    graph = helper.make_graph(
        [
            helper.make_node("Gemm", ["pixels", "w1", "b1"], ["hidden"], "fc1"),
            helper.make_node("Relu", ["hidden"], ["active"], "relu"),
            helper.make_node("Gemm", ["active", "w2", "b2"], ["logits"], "fc2"),
            helper.make_node("Softmax", ["logits"], ["probabilities"], "softmax"),
        ],
        "digits",
        [helper.make_tensor_value_info("pixels", TensorProto.FLOAT, ["batch", 64])],
        [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["batch", 10])],
        [numpy_helper.from_array(array.astype(np.float32), name) for name, array in weights.items()],
    )
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])


def main() -> None:
    pixels, digits = load_digits(return_X_y=True)
    train, test, train_digits, test_digits = train_test_split(pixels, digits, stratify=digits, random_state=0)
    network = MLPClassifier((64,), max_iter=1000, random_state=0).fit(train / DARKEST, train_digits)

    FOLDER.mkdir(parents=True, exist_ok=True)
    onnx.save(to_onnx(network), FOLDER / "model.onnx")
    (FOLDER / "labels.txt").write_text("".join(f"{label}\n" for label in LABELS))
    seven = test[test_digits == 7][0].astype(int).tolist()
    request = {
        "inputs": [{"name": "pixels", "shape": [1, 64], "datatype": "FP32", "data": seven}],
        "outputs": [{"name": "probabilities", "parameters": {"classification": 1}}],
    }
    (HERE / "seven.json").write_text(json.dumps(request) + "\n")

    session = onnxruntime.InferenceSession(FOLDER / "model.onnx", providers=["CPUExecutionProvider"])
    right = int((session.run(None, {"pixels": test.astype(np.float32)})[0].argmax(1) == test_digits).sum())
    print(f"{right} of {len(test)} held-out digits ({right / len(test):.1%})")


if __name__ == "__main__":
    main()
