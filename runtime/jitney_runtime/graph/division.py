"""Guards integer division. The smallest integer divided by -1 traps in the CPU, and would end the whole server."""

import onnx
from onnx import NodeProto, TensorProto, helper

from jitney_runtime.graph.inference import infer_values
from jitney_runtime.graph.nodes import subgraphs


def guard_division(model: onnx.ModelProto) -> bool:
    """Where a request's values reach a divisor in the main graph, divide by 1 in place of -1, and negate."""
    graph = model.graph
    from_values = {value.name for value in graph.input} - {tensor.name for tensor in graph.initializer}
    exposed = []
    for position, node in enumerate(graph.node):
        if node.op_type in ("Div", "Mod") and node.input[1] in from_values:
            exposed.append(position)
        if node.op_type not in ("Shape", "Size") and (subgraphs(node) or not from_values.isdisjoint(node.input)):
            from_values.update(node.output)
    types = {name: value.type.tensor_type.elem_type for name, value in (infer_values(model) if exposed else {}).items()}
    guarded = [at for at in exposed if types.get(graph.node[at].output[0]) in (TensorProto.INT32, TensorProto.INT64)]
    for position in reversed(guarded):
        replacement = _guarded(graph.node[position], types[graph.node[position].output[0]])
        del graph.node[position]
        for node in reversed(replacement):
            graph.node.insert(position, node)
    return bool(guarded)


def _guarded(node: NodeProto, kind: int) -> list[NodeProto]:
    nodes: list[NodeProto] = []

    def add(op: str, *inputs: str, **attributes: object) -> str:
        nodes.append(helper.make_node(op, inputs, [f"{node.output[0]}/guard{len(nodes)}"], **attributes))  # type: ignore[arg-type]
        return str(nodes[-1].output[0])

    (dividend, divisor), minus_one = node.input, add("Constant", value=helper.make_tensor("", kind, [], [-1]))
    is_minus_one = add("Cast", add("Equal", divisor, minus_one), to=kind)
    two_or_zero = add("Add", is_minus_one, is_minus_one)
    result = add(node.op_type, dividend, add("Add", divisor, two_or_zero))
    nodes[-1].name = node.name
    nodes[-1].attribute.extend(node.attribute)
    # A remainder is 0 either way.
    nodes.append(helper.make_node("Sub", [result, add("Mul", result, two_or_zero)], node.output))
    return nodes
