"""Attaches nodes before and after a copy of a graph."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import NodeProto, helper, numpy_helper

import jitney_ops
from jitney_runtime.graph.cutting import part_of
from jitney_runtime.graph.files import Graph
from jitney_runtime.graph.inference import without_sizes
from jitney_runtime.graph.nodes import drop_unneeded_nodes, name_nodes

_PREFIX = "jitney/"
# Enough for every standard op that is attached; a graph that names none may declare an older set, or none.
_OLDEST_OPSET = 7


class Editor:
    def __init__(self, graph: Graph) -> None:
        self._path = graph.path
        self._model = onnx.ModelProto()
        self._model.CopyFrom(graph.proto)
        self.graph = self._model.graph
        self._own = {value.name: value for value in (*graph.proto.graph.input, *graph.proto.graph.output)}
        self._own_outputs = [value.name for value in graph.proto.graph.output]
        self._replaced_inputs: list[str] = []
        self._numbers = count()
        self._insert_at = len(self.graph.node)
        versions = [opset.version for opset in self._model.opset_import if opset.domain in ("", "ai.onnx")]
        self._opset = max(versions, default=_OLDEST_OPSET)

    def insert_before(self, position: int | None) -> None:
        """Where the next nodes go: before the node now at `position`, or with None at the end."""
        self._insert_at = len(self.graph.node) if position is None else position

    def new_name(self) -> str:
        return f"{_PREFIX}{next(self._numbers)}"

    def add(self, node: NodeProto) -> str:
        self.graph.node.insert(self._insert_at, node)
        self._insert_at += 1
        return str(node.output[0])

    def op(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        return self.add(helper.make_node(op_type, inputs, [self.new_name()], **attributes))

    def name_as(self, tensor: str, name: str) -> str:
        return self.add(helper.make_node("Identity", [tensor], [name]))

    def constant(self, value: ArrayLike) -> str:
        return self.op("Constant", value=numpy_helper.from_array(np.asarray(value)))

    def slice(self, tensor: str, axis: int, start: int, stop: int) -> str:
        if self._opset < 10:
            return self.op("Slice", tensor, starts=[start], ends=[stop], axes=[axis])
        return self.op("Slice", tensor, *(self.constant([bound]) for bound in (start, stop, axis)))

    def add_input(self, name: str, onnx_type: int, shape: Sequence[int | str | None], prefix: str = _PREFIX) -> str:
        self.graph.input.append(helper.make_tensor_value_info(prefix + name, onnx_type, shape))
        return prefix + name

    def remove_input(self, name: str) -> None:
        self.graph.input.remove(next(value for value in self.graph.input if value.name == name))
        self._replaced_inputs.append(name)

    def keep_outputs(self, types: dict[str, int]) -> None:
        """Make these the only outputs, and drop the nodes that they do not need."""
        declared = {value.name: value for value in self.graph.output}
        outputs = [
            declared.get(name) or helper.make_tensor_value_info(name, kind, None) for name, kind in types.items()
        ]
        del self.graph.output[:]
        self.graph.output.extend(outputs)
        drop_unneeded_nodes(self.graph)

    def finish(self) -> Graph:
        if all(opset.domain != jitney_ops.DOMAIN for opset in self._model.opset_import):
            self._model.opset_import.append(jitney_ops.OPSET)
        name_nodes(self.graph)
        return Graph(self._model, self._path, rewritten=True)

    def parts(self) -> tuple[Graph | None, Graph | None]:
        """What was attached before the graph, and what after it. The graph itself must be unchanged."""
        whole = self.finish()
        types = {name: without_sizes(value) for name, value in self._own.items()}
        added = {value.name: value for value in self.graph.output if value.name not in self._own_outputs}
        before = part_of(whole, types, [], self._replaced_inputs) if self._replaced_inputs else None
        return before, part_of(whole, types | added, self._own_outputs, list(added)) if added else None
