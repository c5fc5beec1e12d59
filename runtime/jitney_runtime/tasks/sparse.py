"""Replaces the first MatMul or Gemm of each input that model.yaml marks sparse."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, numpy_helper

import jitney_ops
from jitney_runtime.audit.samples import Packed, Style
from jitney_runtime.core.datatypes import BY_ONNX_TYPE, Datatype, Tensors
from jitney_runtime.core.errors import LoadError, quote, suggest
from jitney_runtime.core.signature import TensorSpec
from jitney_runtime.core.tasks.sparse_rows import SparseInput, SparseReader
from jitney_runtime.graph.editor import Editor
from jitney_runtime.graph.files import Graph
from jitney_runtime.graph.nodes import all_nodes, attribute, constants, describe, set_attribute
from jitney_runtime.tasks.context import Context, Draft

SAMPLE_ENTRIES = 32
BUCKET_ENTRIES = 2**20
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16)


def open_sparse(context: Context) -> Draft:
    editor, inputs = Editor(context.graph), {}
    dense = {spec.name: spec for spec in context.signature.required}
    for name in dict.fromkeys(context.config.sparse):
        if name not in dense:
            raise LoadError(f"the model has no required input {quote(name)}; {suggest(name, dense)}")
        inputs[name] = _make_sparse(editor, dense[name])
    editor.keep_outputs({name: spec.datatype.onnx_type for name, spec in context.signature.outputs.items()})
    attached = context.attach(editor, *map(_packed, inputs.values()), edits_inside=True)
    attached.examined.try_once()
    details = [f"{name}: indices from 0 to {each.width - 1}, and optional values" for name, each in inputs.items()]
    return Draft(SparseReader(inputs), None, details, attached)


def untranspose(graph: Graph, names: Sequence[str]) -> Graph:
    """Stores the first layer's weights as SparseMatMul reads them, so that it and the dense product share them."""
    source = graph.proto.graph
    weights = {tensor.name: tensor for tensor in source.initializer}
    uses = Counter(name for node in all_nodes(source) for name in node.input)
    uses.update(value.name for value in source.input)
    products = []
    with suppress(LoadError):  # the task will say what is wrong
        products = [node for name in dict.fromkeys(names) for node in _products(source, name)]
    for node in products:
        if attribute(node, "transB", 0) and node.input[1] in weights and uses[node.input[1]] == 1:
            tensor = weights[node.input[1]]
            matrix = numpy_helper.to_array(tensor, str(graph.path.parent))
            tensor.CopyFrom(numpy_helper.from_array(matrix.T, tensor.name))
            set_attribute(node, "transB", 0)
            for stale in [value for value in source.value_info if value.name == tensor.name]:
                source.value_info.remove(stale)
            graph = replace(graph, rewritten=True)
    return graph


def _packed(sparse: SparseInput) -> Packed:
    def sample(rows: int, style: Style, random: np.random.Generator) -> Tensors:
        count = rows * SAMPLE_ENTRIES
        scale = {"large": 1e3, "negative": -1e3, "zero": 0, "nan": np.nan}.get(style, 1)
        return {
            sparse.spans: np.array([(row * SAMPLE_ENTRIES, SAMPLE_ENTRIES) for row in range(rows)], np.int64),
            sparse.indices: random.integers(0, sparse.width, count),
            sparse.values: (random.random(count) * scale).astype(sparse.datatype.dtype),
        }

    return Packed(sparse.spans, (sparse.indices, sparse.values), sample, BUCKET_ENTRIES)


def _make_sparse(editor: Editor, spec: TensorSpec) -> SparseInput:
    if len(spec.shape or ()) != 2 or spec.datatype.name not in ("FP32", "FP16"):
        raise LoadError(f"a sparse input is FP32 or FP16 of shape [batch, features], not {spec}")
    weights, products = constants(editor.graph), _products(editor.graph, spec.name)
    width = 0
    for node in products:
        dims = list(weights[node.input[1]].dims) if node.input[1] in weights else []
        if len(dims) != 2:
            raise LoadError(f"{describe(node)} does not multiply {quote(spec.name)} by a constant matrix")
        width = dims[1] if attribute(node, "transB", 0) else dims[0]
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


def _products(graph: GraphProto, name: str) -> list[NodeProto]:
    """The nodes that use the input, all of which must be products. Exporters often copy it first."""
    copies, products = {name}, []
    for node in all_nodes(graph):
        if copies.isdisjoint(node.input):
            continue
        is_product = node.op_type in ("MatMul", "Gemm") and not attribute(node, "transA", 0)
        if node.op_type == "Identity" or (node.op_type == "Cast" and attribute(node, "to") in _FLOATS):
            copies.add(node.output[0])
        elif is_product and copies.isdisjoint(node.input[1:]) and node in graph.node:
            products.append(node)
        else:
            raise LoadError(f"{describe(node)} needs {quote(name)} dense; only a MatMul or Gemm can take it sparse")
    if not products or not copies.isdisjoint(value.name for value in graph.output):
        raise LoadError(f"{quote(name)} must feed a MatMul or Gemm, and nothing else")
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
