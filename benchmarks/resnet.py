"""ResNet-50 v1.5 as PyTorch exports it, with batch normalisation folded in.

The weights are random, which costs the same to run and needs no download or framework.
"""

import math

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

CLASSES = 1000
STAGES = [(64, 3), (128, 4), (256, 6), (512, 3)]  # width, blocks


class ResNet50:
    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.nodes: list[NodeProto] = []
        self.weights: list[TensorProto] = []
        value, channels = self.node("Relu", self.conv("x", 3, 64, kernel=7, stride=2)), 64
        value = self.node("MaxPool", value, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for stage, (width, blocks) in enumerate(STAGES):
            for block in range(blocks):
                value, channels = self.bottleneck(value, channels, width, 2 if stage and not block else 1), 4 * width
        pooled = self.node("Flatten", self.node("GlobalAveragePool", value))
        self.node("Gemm", pooled, *self.layer(CLASSES, channels), transB=1)
        self.nodes[-1].output[0] = "y"

    def bottleneck(self, value: str, channels: int, width: int, stride: int) -> str:
        inner = self.node("Relu", self.conv(value, channels, width))
        inner = self.node("Relu", self.conv(inner, width, width, kernel=3, stride=stride))
        shortcut = value if channels == 4 * width else self.conv(value, channels, 4 * width, stride=stride)
        return self.node("Relu", self.node("Add", self.conv(inner, width, 4 * width), shortcut))

    def conv(self, value: str, channels: int, filters: int, kernel: int = 1, stride: int = 1) -> str:
        layer = self.layer(filters, channels, kernel, kernel)
        return self.node("Conv", value, *layer, strides=[stride] * 2, pads=[kernel // 2] * 4)

    def layer(self, *shape: int) -> list[str]:
        """A weight and a bias, scaled so that values stay near 1 all the way through."""
        weight = self.rng.standard_normal(shape, np.float32) / math.sqrt(math.prod(shape[1:]))
        for array in (weight, self.rng.standard_normal(shape[0], np.float32) / 10):
            self.weights.append(numpy_helper.from_array(array, f"weight{len(self.weights)}"))
        return [each.name for each in self.weights[-2:]]

    def node(self, op: str, *inputs: str, **attributes: int | list[int]) -> str:
        output = f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [output], None, None, None, None, **attributes))
        return output
