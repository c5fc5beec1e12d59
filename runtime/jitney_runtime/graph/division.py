"""Guards integer division. The smallest integer divided by -1 traps in the CPU, and would end the whole server.

Where the divisor is -1, the guard negates both operands. That changes no quotient, and the smallest integer's wraps.
"""

import sys
from dataclasses import dataclass, field
from typing import Any

import onnx
from onnx import FunctionProto, GraphProto, NodeProto, TensorProto, helper, numpy_helper

from jitney_runtime.graph.inference import infer_graph, share_types
from jitney_runtime.graph.nodes import all_nodes, constants, inline_functions, subgraphs

_TRAPPING = (TensorProto.INT32, TensorProto.INT64)  # narrower ones are divided as INT32, where they fit
_FIRST_OPSET_WITH_WHERE = 9
# Each element of the result is one of the first operand's.
_SELECTING = ("Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Unsqueeze")


@dataclass
class _Scope:
    """What is known of the tensors that a graph can read, by name."""

    opset: int
    types: dict[str, int] = field(default_factory=dict)
    never_minus_one: set[str] = field(default_factory=set)  # constants
    sizes: set[str] = field(default_factory=set)  # never negative
    products: set[str] = field(default_factory=set)  # sizes, and their sums and products in INT64

    def without(self, names: set[str]) -> "_Scope":
        types = {name: kind for name, kind in self.types.items() if name not in names}
        return _Scope(self.opset, types, self.never_minus_one - names, self.sizes - names, self.products - names)

    def note_constant(self, name: str, tensor: TensorProto) -> None:
        if tensor.data_type in _TRAPPING and tensor.data_location != TensorProto.EXTERNAL:
            values = numpy_helper.to_array(tensor)
            if (values != -1).all():
                self.never_minus_one.add(name)
            if (values >= 0).all():
                self.sizes.add(name)
                self.products.add(name)

    def note_node(self, node: NodeProto) -> None:
        share_types(node, self.opset, self.types)
        op = node.op_type
        is_int64 = any(self.types.get(name) == TensorProto.INT64 for name in node.output)
        sources = node.input[:1] if op in (*_SELECTING, "ReduceProd") else node.input
        is_size = op in ("Shape", "Size")
        keeps_range = op in (*_SELECTING, "Concat", "Div", "Mod") or (op == "Cast" and is_int64)
        grows = op in ("Add", "Mul", "ReduceProd") and is_int64
        if is_size or (keeps_range and self.sizes.issuperset(sources)):
            self.sizes.update(node.output)
        if is_size or ((keeps_range or grows) and self.products.issuperset(sources)):
            self.products.update(node.output)

    def may_trap(self, node: NodeProto) -> bool:
        """A harmless dividend is not enough: onnxruntime turns x * (1 / z) into x / z."""
        divisor, kind = node.input[1], self.types.get(node.output[0])
        if divisor in self.never_minus_one or divisor in self.sizes or self.products.issuperset(node.input):
            return False
        return kind in _TRAPPING or (kind is None and self.opset >= _FIRST_OPSET_WITH_WHERE)


def guard_division(model: onnx.ModelProto) -> bool:
    """Rewrite each Div and Mod that might trap, wherever it is. True if there was one."""
    # A function's types and constants are known only where it is called.
    inlined = inline_functions(model) if any(map(_divides, model.functions)) else model
    is_guarded = False
    if _divides(inlined.graph):
        # Before IR version 4 every weight had to be listed as an input, and onnxruntime keeps those constant.
        has_defaults = inlined.ir_version >= 4
        is_guarded = _guard_graph(inlined.graph, infer_graph(inlined), _Scope(_opset(inlined)), has_defaults)
    for function in inlined.functions:  # those whose opset is not the model's are not inlined
        body = helper.make_graph(function.node, function.name, [], [])
        if _guard_graph(body, body, _Scope(_opset(function))):
            del function.node[:]
            function.node.extend(body.node)
            is_guarded = True
    if is_guarded and inlined is not model:
        model.CopyFrom(inlined)
    return is_guarded


def _opset(owner: onnx.ModelProto | FunctionProto) -> int:
    return max((each.version for each in owner.opset_import if each.domain in ("", "ai.onnx")), default=0)


def _is_division(node: NodeProto) -> bool:
    is_well_formed = len(node.input) == 2 and len(node.output) == 1
    return node.op_type in ("Div", "Mod") and node.domain in ("", "ai.onnx") and is_well_formed


def _divides(body: GraphProto | FunctionProto) -> bool:
    return any(map(_is_division, all_nodes(body)))


def _guard_graph(graph: GraphProto, inferred: GraphProto, outer: _Scope, has_defaults: bool = True) -> bool:
    """`inferred` is the same graph, with types. With `has_defaults`, an input overrides the constant of its name."""
    inputs, fixed = {value.name for value in graph.input}, constants(graph)
    scope = outer.without(inputs | fixed.keys() | {name for node in graph.node for name in node.output})
    for value in (*inferred.input, *inferred.value_info, *inferred.output):
        if value.type.tensor_type.elem_type:
            scope.types[value.name] = value.type.tensor_type.elem_type
    for name, tensor in fixed.items():
        scope.types[name] = tensor.data_type
        if not (has_defaults and name in inputs):
            scope.note_constant(name, tensor)

    is_guarded, exposed = False, []
    for position, (node, twin) in enumerate(zip(graph.node, inferred.node, strict=True)):
        for inner, inner_twin in zip(subgraphs(node), subgraphs(twin), strict=True):
            is_guarded |= _divides(inner) and _guard_graph(inner, inner_twin, scope)
        scope.note_node(node)
        if _is_division(node) and scope.may_trap(node):
            exposed.append(position)
    for position in reversed(exposed):
        replacement = _guarded(graph.node[position], scope.types.get(graph.node[position].output[0]))
        del graph.node[position]
        for node in reversed(replacement):
            graph.node.insert(position, node)
    return is_guarded or bool(exposed)


def _guarded(node: NodeProto, kind: int | None) -> list[NodeProto]:
    nodes: list[NodeProto] = []
    dividend, divisor = node.input

    def add(op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{node.output[0]}/guard{len(nodes)}"
        nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def number(value: float, its_kind: int) -> str:
        return add("Constant", value=helper.make_tensor("", its_kind, [], [value]))

    if kind is None:
        # No constant can have the operands' type. They may be floats, whose answers this leaves exactly as they are.
        plus_one = add("Add", add("Cast", divisor, to=TensorProto.DOUBLE), number(1, TensorProto.DOUBLE))
        # Old opsets have no Equal for floats. After a Not, onnxruntime would swap Where's branches and lose a -0.
        is_minus_one = add("Less", add("Abs", plus_one), number(sys.float_info.min, TensorProto.DOUBLE))

        def flip(tensor: str) -> str:
            return add("Where", is_minus_one, add("Mul", tensor, divisor), tensor)
    else:
        one_or_zero = add("Cast", add("Equal", divisor, number(-1, kind)), to=kind)
        sign = add("Sub", number(1, kind), add("Add", one_or_zero, one_or_zero))

        def flip(tensor: str) -> str:
            return add("Mul", tensor, sign)

    result = add(node.op_type, flip(dividend), flip(divisor))
    nodes[-1].name = node.name
    nodes[-1].attribute.extend(node.attribute)
    if node.op_type == "Mod" and kind is None:  # a float's remainder has a sign, where an integer's is 0
        flip(result)
    nodes[-1].output[0] = node.output[0]
    return nodes
