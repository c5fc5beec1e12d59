"""Replaces the first MatMul or Gemm of each input that model.yaml marks sparse."""

import numpy as np
from onnx import NodeProto, TensorProto

import jitney_ops
from jitney_runtime.core.datatypes import BY_ONNX_TYPE, Datatype
from jitney_runtime.core.errors import LoadError, quote, suggest
from jitney_runtime.core.signature import TensorSpec
from jitney_runtime.core.tasks.sparse_rows import SparseInput, SparseReader
from jitney_runtime.core.tasks.task import Task
from jitney_runtime.graph.editor import Editor
from jitney_runtime.graph.nodes import all_nodes, attribute, constants, describe
from jitney_runtime.tasks.context import Context, try_once

_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16)


def open_sparse(context: Context) -> Task:
    editor, inputs = Editor(context.graph), {}
    dense = {spec.name: spec for spec in context.signature.required}
    for name in dict.fromkeys(context.config.sparse):
        if name not in dense:
            raise LoadError(f"the model has no required input {quote(name)}; {suggest(name, dense)}")
        inputs[name] = _make_sparse(editor, dense[name])
    editor.keep_outputs({name: spec.datatype.onnx_type for name, spec in context.signature.outputs.items()})
    engine = context.assemble(editor, *(each.packed for each in inputs.values()))
    try_once(engine)
    details = [f"{name}: indices from 0 to {each.width - 1}, and optional values" for name, each in inputs.items()]
    return Task("sparse rows", SparseReader(inputs), engine, None, details)


def _make_sparse(editor: Editor, spec: TensorSpec) -> SparseInput:
    if len(spec.shape or ()) != 2 or spec.datatype.name not in ("FP32", "FP16"):
        raise LoadError(f"a sparse input is FP32 or FP16 of shape [batch, features], not {spec}")
    weights, products = constants(editor.graph), _products(editor, spec)
    width = 0
    for node in products:
        dims = weights[node.input[1]].dims if node.input[1] in weights else ()
        if len(dims) != 2:
            raise LoadError(f"{describe(node)} does not multiply {quote(spec.name)} by a constant matrix")
        width = dims[attribute(node, "transB", 0)]
    editor.remove_input(spec.name)
    sparse = SparseInput(
        editor.add_input(f"{spec.name}/spans", TensorProto.INT64, ["batch", 2]),
        editor.add_input(f"{spec.name}/indices", TensorProto.INT64, [None]),
        editor.add_input(f"{spec.name}/values", spec.datatype.onnx_type, [None]),
        width,
        spec.datatype,
    )
    for node in products:
        _replace(editor, node, sparse, BY_ONNX_TYPE[weights[node.input[1]].data_type])
    return sparse


def _products(editor: Editor, spec: TensorSpec) -> list[NodeProto]:
    """The nodes that use the input, all of which must be products. Exporters often copy it first."""
    copies, products = {spec.name}, []
    for node in all_nodes(editor.graph):
        if copies.isdisjoint(node.input):
            continue
        is_product = node.op_type in ("MatMul", "Gemm") and not attribute(node, "transA", 0)
        if node.op_type == "Identity" or (node.op_type == "Cast" and attribute(node, "to") in _FLOATS):
            copies.add(node.output[0])
        elif is_product and copies.isdisjoint(node.input[1:]) and node in editor.graph.node:
            products.append(node)
        else:
            raise LoadError(
                f"{describe(node)} needs {quote(spec.name)} dense; only a MatMul or Gemm can take it sparse"
            )
    if not products or not copies.isdisjoint(value.name for value in editor.graph.output):
        raise LoadError(f"{quote(spec.name)} must feed a MatMul or Gemm, and nothing else")
    return products


def _replace(editor: Editor, node: NodeProto, sparse: SparseInput, datatype: Datatype) -> None:
    """`datatype` is the weights', which a lower precision makes differ from the input's."""

    def scaled(tensor: str, factor: float) -> str:
        return tensor if factor == 1 else editor.op("Mul", tensor, editor.constant(np.array(factor, datatype.dtype)))

    result = node.output[0]
    editor.insert_before(next(index for index, each in enumerate(editor.graph.node) if result in each.output))
    # onnxruntime transposes a constant once, at load.
    matrix = editor.op("Transpose", node.input[1]) if attribute(node, "transB", 0) else node.input[1]
    values = editor.op("Cast", sparse.values, to=datatype.onnx_type)
    product = editor.add(jitney_ops.sparse_matmul(sparse.spans, sparse.indices, values, matrix, editor.new_name()))
    product = scaled(product, attribute(node, "alpha", 1))
    if any(node.input[2:]):
        product = editor.op("Add", product, scaled(node.input[2], attribute(node, "beta", 1)))
    node.output[0] = editor.new_name()  # nothing uses this, so the dense product is dropped
    editor.name_as(product, result)
