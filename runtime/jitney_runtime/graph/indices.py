"""Finds the inputs that index a table of known size. On CUDA a bad index is not an error: it reads zeros."""

from dataclasses import dataclass

from onnx import GraphProto, NodeProto, TensorProto

from jitney_runtime.core.datatypes import Array
from jitney_runtime.core.errors import InvalidRequestError, quote
from jitney_runtime.core.signature import Signature
from jitney_runtime.graph.nodes import attribute, constants

# Ops whose output holds every value of their first input, unchanged.
_REARRANGERS = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"}
# For each op, pairs of (indices, table) among its operands.
LOOKUPS = {
    "Gather": [(1, 0)],
    "GatherElements": [(1, 0)],
    "ScatterElements": [(1, 0)],
    "EmbedLayerNormalization": [(0, 2), (1, 4), (8, 3)],
}


@dataclass(frozen=True)
class IndexRange:
    lowest: int
    highest: int

    def check(self, name: str, indices: Array) -> None:
        if not indices.size:
            return
        # Python's min and max beat NumPy's on the few dozen ids of a sentence.
        values = indices.ravel().tolist() if indices.size <= 64 else [indices.min(), indices.max()]
        for extreme in (min(values), max(values)):
            if not self.lowest <= extreme <= self.highest:
                raise InvalidRequestError(
                    f"input {quote(name)}: index {extreme} is out of range; "
                    f"the model's table takes {self.lowest} to {self.highest}"
                )


def direct_indices(graph: GraphProto, signature: Signature) -> dict[str, str]:
    """Each tensor that holds an integer input's values unchanged, and that input."""
    sources = {name: name for name, spec in signature.inputs.items() if spec.datatype.is_integer}
    for node in graph.node:
        if node.input and node.input[0] in sources and _keeps_indices(node):
            sources[node.output[0]] = sources[node.input[0]]
    return sources


def find_index_ranges(graph: GraphProto, signature: Signature) -> dict[str, IndexRange]:
    """Only the main graph counts: a lookup inside a branch may never run."""
    shapes = {name: tuple(tensor.dims) for name, tensor in constants(graph).items()}
    shapes |= {name: spec.shape or () for name, spec in signature.inputs.items()}
    sources = direct_indices(graph, signature)
    ranges: dict[str, IndexRange] = {}
    for node in graph.node:
        first = node.input[0] if node.input else ""
        if first in shapes and node.op_type in ("Identity", "Cast", "DequantizeLinear"):
            shapes[node.output[0]] = shapes[first]
        for indices, table in LOOKUPS.get(node.op_type, []):
            if max(indices, table) >= len(node.input) or node.input[indices] not in sources:
                continue
            shape, axis = shapes.get(node.input[table], ()), attribute(node, "axis", 0)
            if -len(shape) <= axis < len(shape) and shape[axis] > 0:
                name = sources[node.input[indices]]
                found = IndexRange(0 if node.op_type == "EmbedLayerNormalization" else -shape[axis], shape[axis] - 1)
                known = ranges.get(name, found)
                ranges[name] = IndexRange(max(known.lowest, found.lowest), min(known.highest, found.highest))
    return ranges


def _keeps_indices(node: NodeProto) -> bool:
    if node.op_type == "Cast":
        return attribute(node, "to") in (TensorProto.INT32, TensorProto.INT64)
    return node.op_type in _REARRANGERS
