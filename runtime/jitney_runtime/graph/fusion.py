"""Fuses a transformer's nodes into few kernels. Patterns are matched loosely, so check what it gives."""

from collections import Counter

from onnx import GraphProto, helper

from jitney_runtime.graph.attention import CONTRIB, fuse_attention
from jitney_runtime.graph.files import Graph
from jitney_runtime.graph.nodes import name_nodes, sort_nodes
from jitney_runtime.graph.tools import using_tools, working_copy


def may_fuse(graph: GraphProto) -> bool:
    """Whether it has a part of some pattern: a normalisation, a GELU, or an attention's two products."""
    ops = Counter(node.op_type for node in graph.node)
    return any(ops[op] for op in ("LayerNormalization", "Sqrt", "Erf", "Gelu")) or (
        ops["Softmax"] > 0 and ops["MatMul"] >= 5
    )


def fuse(graph: Graph, with_attention: bool) -> tuple[Graph, Counter[str]]:
    """The fused graph, and how many of each fused op it has gained."""
    with using_tools("fusing failed"):
        from onnxruntime.transformers import optimizer
        from onnxruntime.transformers.fusion_options import FusionOptions

        model = working_copy(graph)
        model.ir_version = max(model.ir_version, 4)  # before 4, every initializer had to be an input
        if all(opset.domain != CONTRIB for opset in model.opset_import):
            model.opset_import.append(helper.make_opsetid(CONTRIB, 1))
        if with_attention:
            fuse_attention(model.graph)
            name_nodes(model.graph)
        options = FusionOptions("bert")
        options.enable_attention = False
        options.use_raw_attention_mask()
        model = optimizer.optimize_by_fusion(model, "bert", optimization_options=options).model
    # The tool drops an input that nothing reads any more, and callers will still send it.
    weights = {tensor.name for tensor in graph.proto.graph.initializer}
    del model.graph.input[:], model.graph.output[:]
    model.graph.input.extend(value for value in graph.proto.graph.input if value.name not in weights)
    model.graph.output.extend(graph.proto.graph.output)
    sort_nodes(model.graph)
    name_nodes(model.graph)
    return Graph(model, graph.path, rewritten=True), _fused_ops(model.graph) - _fused_ops(graph.proto.graph)


def _fused_ops(graph: GraphProto) -> Counter[str]:
    return Counter(node.op_type for node in graph.node if node.domain == CONTRIB or "Normalization" in node.op_type)
