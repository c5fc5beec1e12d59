"""Finds the lookups whose indices a graph computes from a request, such as a text's positions."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, get_args

from onnx import GraphProto, NodeProto, TensorProto, numpy_helper

from jitney_runtime.core.signature import Signature
from jitney_runtime.graph.files import Graph
from jitney_runtime.graph.indices import LOOKUPS, direct_indices
from jitney_runtime.graph.nodes import attribute, constants, nodes_on_values, reached_by
from jitney_runtime.graph.sketch import Sketch, is_light

# What a lookup's indices are:
#   index   places on one axis of the table
#   tuple   places on several axes, listed along their own last axis
#   length  the shape of a batch of texts, each of which reads the table from its start
#   slice   where a slice ends. The op itself would stop at the table's end, and a later one might fail
Kind = Literal["index", "tuple", "length", "slice"]

# The operands that give the size of an op's result.
_SIZES = {"ConstantOfShape": slice(0, 1), "Expand": slice(1, 2), "Range": slice(0, 3), "Tile": slice(1, 2)}


@dataclass(frozen=True)
class Lookup:
    node: NodeProto
    kind: Kind
    indices: str
    table: str
    axis: int = 0


@dataclass(frozen=True)
class Arithmetic:
    """What leads up to a lookup."""

    graph: Graph  # gives the indices, then the size of the table's axis, or for a tuple its whole shape
    reads_values: bool  # if not, the inputs' shapes decide both
    is_sized_by_values: bool  # so a small request could make it slow


def find_lookups(
    graph: Graph, signature: Signature, kinds: Collection[Kind] = get_args(Kind)
) -> list[tuple[Lookup, Arithmetic | None]]:
    """Only the main graph counts, since a branch may never run. Indices that come out of a layer are left out.

    A lookup has no arithmetic if a request's values lead to its indices, and a size that it needs stays unknown.
    """
    source = graph.proto.graph
    fixed, direct = constants(source), direct_indices(source, signature)
    from_values = reached_by(source, signature.inputs)
    from_layers = reached_by(source, [name for node in source.node if not is_light(node) for name in node.output])
    distinct: dict[object, Lookup] = {}
    for lookup in _lookups(source, fixed):
        has_index_range = lookup.kind == "index" and lookup.indices in direct and lookup.table in fixed
        is_constant = lookup.indices in fixed and lookup.table not in from_values
        is_from_a_layer = lookup.kind != "length" and lookup.indices in from_layers
        if lookup.kind in kinds and not (has_index_range or is_constant or is_from_a_layer):
            # Each layer may look the same indices up in a table of the same size.
            table = tuple(fixed[lookup.table].dims) if lookup.table in fixed else lookup.table
            distinct.setdefault((lookup.kind, lookup.indices, table, lookup.axis), lookup)
    if not distinct:
        return []
    sketch = Sketch(graph, signature)
    if not all(_to_compare(sketch, lookup) for lookup in distinct.values()):
        sketch = Sketch(graph, signature, symbolic=True)
    found: list[tuple[Lookup, Arithmetic | None]] = []
    for lookup in distinct.values():
        tensors = _to_compare(sketch, lookup)
        if tensors is None and lookup.indices in from_values:
            found.append((lookup, None))
        elif tensors and (part := sketch.cut_out(tensors)).proto.graph.input:
            found.append((lookup, _arithmetic(part)))
    return found


def picking_along(graph: GraphProto, signature: Signature, padded: Collection[str]) -> NodeProto | None:
    """A node by which a request picks places out of what the padded inputs become, and so could pick the filler."""
    from_padded = reached_by(graph, padded)
    from_others = reached_by(graph, {spec.name for spec in signature.required} - set(padded)) - from_padded
    picks = from_others | direct_indices(graph, signature).keys()
    for node in graph.node:
        is_picking = node.op_type in ("Gather", "GatherElements", "GatherND", "Slice")
        if is_picking and node.input[0] in from_padded and not picks.isdisjoint(node.input[1:]):
            return node
    return None


def _lookups(graph: GraphProto, fixed: Mapping[str, TensorProto]) -> Iterator[Lookup]:
    for node in graph.node:
        given = {position: name for position, name in enumerate(node.input) if name}
        for indices, table in LOOKUPS.get(node.op_type, []):
            if indices in given and table in given:
                yield Lookup(node, "index", given[indices], given[table], attribute(node, "axis", 0))
        if node.op_type in ("GatherND", "ScatterND"):
            yield Lookup(node, "tuple", given[1], given[0], attribute(node, "batch_dims", 0))
        if node.op_type == "EmbedLayerNormalization" and 8 not in given:
            yield Lookup(node, "length", given[0], given[3])
        if node.op_type == "Slice" and given[0] in fixed and 2 in given:
            yield Lookup(node, "slice", given[2], given[0], _first_value(fixed.get(given.get(3, ""))))


def _to_compare(sketch: Sketch, lookup: Lookup) -> list[str] | None:
    """The sketch's tensors for the indices and for the table's size, if it has both."""
    indices = sketch.shape_of(lookup.indices) if lookup.kind == "length" else lookup.indices
    if not indices or not sketch.has(indices):
        return None
    sizes = sketch.shape_of(lookup.table) if lookup.kind == "tuple" else sketch.size_of(lookup.table, lookup.axis)
    return [indices, sizes] if sizes else None


def _first_value(tensor: TensorProto | None) -> int:
    if tensor is None or tensor.data_location == TensorProto.EXTERNAL:
        return 0
    return int(numpy_helper.to_array(tensor).flat[0])


def _arithmetic(graph: Graph) -> Arithmetic:
    nodes = nodes_on_values(graph.proto.graph)
    reached = {value.name for value in graph.proto.graph.input} | {name for node in nodes for name in node.output}
    sizes = [name for node in nodes if node.op_type in _SIZES for name in node.input[_SIZES[node.op_type]]]
    return Arithmetic(graph, bool(nodes), not reached.isdisjoint(sizes))
