"""Writes the `pooling` example: jitney's MaskedPool op on its own, turning token vectors into one unit vector."""

from pathlib import Path

import onnx
from onnx import TensorProto, helper

import jitney_ops

FOLDER = Path(__file__).parent / "repository" / "pooling"


def main() -> None:
    graph = helper.make_graph(
        [jitney_ops.masked_pool("hidden", "mask", "embedding", normalize=True)],
        "pooling",
        [
            helper.make_tensor_value_info("hidden", TensorProto.FLOAT, ["batch", "tokens", 4]),
            helper.make_tensor_value_info("mask", TensorProto.INT64, ["batch", "tokens"]),
        ],
        [helper.make_tensor_value_info("embedding", TensorProto.FLOAT, ["batch", 4])],
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17), jitney_ops.OPSET])
    FOLDER.mkdir(parents=True, exist_ok=True)
    onnx.save(model, FOLDER / "model.onnx")


if __name__ == "__main__":
    main()
