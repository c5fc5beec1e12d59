"""Any library's trees as one ONNX node, which takes the same branch as the source for every FP64 value."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from onnx import numpy_helper

from .features import FP32, FP64, Feature
from .samples import Array, Refusal
from .table_graph import Graph

# As a share of a threshold, how far a feature that is not exact may be from the source's.
SLACK = 1e-12
# The op answers in FP32. Values this many times larger than their spread are summed as distances from their middle.
LARGEST_OFFSET = 100


@dataclass(frozen=True)
class Tree:
    """Arrays by node. The root is node 0."""

    left: Array  # -1 at a leaf
    right: Array
    feature: Array
    threshold: Array  # a value up to and including this goes left
    gaps_left: Array
    values: Array  # [nodes] or [nodes, k]: what a leaf adds to the outputs, from `target` on
    target: int = 0
    categories: dict[int, Sequence[int]] = field(default_factory=dict)  # for these nodes, the codes that go left


def add_trees(
    graph: Graph, features: Sequence[Feature], trees: Sequence[Tree], width: int, base: Any = 0.0, precision: Any = FP64
) -> str:
    """`base` plus the leaves that each row reaches, as [N, width]. The source compares its features in `precision`."""
    features = [graph.number(each) for each in features]
    trees = [_in_fp64(tree, precision) for tree in trees]
    graph.forests.append((features, trees))

    # A split on a one-hot feature asks about the category's code, so the wide matrix is never made.
    read = [each.indicates[0] if each.indicates else each for each in features]
    used = np.unique(np.concatenate([tree.feature[tree.left >= 0] for tree in trees])).tolist() or [0]
    starts, total = {}, 0
    for feature in (read[index] for index in used):
        if step := graph.rounded.get(feature.tensor):
            raise Refusal(
                f"it branches on values from {step}, which converts only in FP32, and so could change a branch"
            )
        if feature.tensor not in starts:
            starts[feature.tensor] = total
            total += feature.width
    positions = np.array([starts.get(each.tensor, 0) + each.index for each in read])
    codes = np.array([each.indicates[1] if each.indicates else -1 for each in features])
    nodes = [_nodes(_on_codes(tree, codes), positions) for tree in _with_slack(features, trees)]

    base = np.broadcast_to(np.asarray(base, FP64).ravel(), width)
    offset = _offset(trees, base)
    summed = graph.op(
        "TreeEnsembleRegressor",
        graph.concat(list(starts)),
        domain="ai.onnx.ml",
        n_targets=width,
        base_values_as_tensor=numpy_helper.from_array(base - offset),
        **_node_attributes(nodes),
        **_leaf_attributes(trees),
    )
    return graph.op("Add", graph.cast(summed), offset) if offset.any() else graph.cast(summed)


def count_below(graph: Graph, feature: Feature, edges: Array, is_strict: bool = False) -> str:
    """How many of the sorted `edges` each value has reached, or with `is_strict` passed. It is a binary search."""
    spans, rows = [(0, len(edges))], []
    if not is_strict:
        # The slack sends a value on a threshold to the left, and here that one goes right.
        edges = np.nextafter(
            edges - (0 if feature.is_exact or not len(edges) else 2 * SLACK * magnitudes(edges)), -np.inf
        )
    for low, high in spans:
        middle = (low + high) // 2
        if low == high:
            rows.append((-1, 0.0, low))
            continue
        rows.append((len(spans), edges[middle], 0))
        spans += [(low, middle), (middle + 1, high)]
    left, threshold, values = map(np.array, zip(*rows, strict=True))
    tree = Tree(left, left + 1, np.zeros_like(left), threshold, np.zeros(len(left), bool), values)
    return add_trees(graph, [feature], [tree], 1)


def _in_fp64(tree: Tree, precision: Any) -> Tree:
    """Where the source rounds to FP32 first, each threshold becomes the largest FP64 value that still goes left."""
    threshold = np.asarray(tree.threshold, FP64)
    if precision == FP32:
        with np.errstate(over="ignore", invalid="ignore"):
            below = threshold.astype(FP32)
            below = np.where(below > threshold, np.nextafter(below, FP32.type(-np.inf)), below)
            middle = (below.astype(FP64) + np.nextafter(below, FP32.type(np.inf))) / 2
            threshold = np.where(middle.astype(FP32) == below, middle, np.nextafter(middle, -np.inf))
    left = np.asarray(tree.left, np.int64)
    return replace(
        tree,
        left=left,
        right=np.asarray(tree.right, np.int64),
        feature=np.where(left < 0, 0, tree.feature).astype(np.int64),
        threshold=np.where(left < 0, 0, threshold),
        gaps_left=np.asarray(tree.gaps_left, bool),
        values=np.asarray(tree.values, FP64).reshape(len(left), -1),
    )


def magnitudes(thresholds: Array) -> Array:
    """A threshold near zero is usually a difference of larger terms, whose rounding it carries."""
    sizes = np.abs(np.nan_to_num(thresholds, posinf=0, neginf=0))
    return np.asarray(sizes + np.median(sizes) + 1e-9)


def _with_slack(features: Sequence[Feature], trees: list[Tree]) -> list[Tree]:
    """Where a feature's last bits may differ from the source's, moves each threshold clear of a value that sits on it.

    That is a value from the training data, which goes left, or a short decimal, about which the source is asked.
    """
    thresholds = np.concatenate([tree.threshold for tree in trees])
    read = np.concatenate([np.where(tree.left < 0, -1, tree.feature) for tree in trees])
    for index in np.unique(read[read >= 0]).tolist():
        if (feature := features[index]).is_exact:
            continue
        own, places = np.unique(thresholds[read == index], return_inverse=True)
        slack = SLACK * magnitudes(own)
        if feature.column and not feature.column.categories:
            beside = feature.values(np.array([float(f"{each:.10g}") for each in feature.last_within(own)]))
            slack = np.where((own < beside) & (beside < own + 2 * slack), -slack, slack)
        thresholds[read == index] = (own + slack)[places]
    parts = np.split(thresholds, np.cumsum([len(tree.left) for tree in trees])[:-1])
    return [replace(tree, threshold=part) for tree, part in zip(trees, parts, strict=True)]


def _on_codes(tree: Tree, codes: Array) -> Tree:
    """Each split on a one-hot feature, as a split on the code that it indicates."""
    left, right, categories = tree.left.copy(), tree.right.copy(), dict(tree.categories)
    for node in np.flatnonzero((tree.left >= 0) & (codes[tree.feature] >= 0)).tolist():
        off, on = (
            tree.left[node] if goes_left(tree, node, np.array(value)) else tree.right[node] for value in (0.0, 1.0)
        )
        left[node], right[node], categories[node] = on, off, [codes[tree.feature[node]]]
    return replace(
        tree, left=left, right=right, categories=categories, gaps_left=tree.gaps_left & (codes[tree.feature] < 0)
    )


def goes_left(tree: Tree, node: int, values: Array) -> Array:
    if node in tree.categories:
        chosen = np.isin(np.floor(values), tree.categories[node])
    else:
        chosen = values <= tree.threshold[node]
    return np.where(np.isnan(values), tree.gaps_left[node], chosen)


def _nodes(tree: Tree, positions: Array) -> Array:
    """A row for each node: left, right, position, threshold, and whether a gap goes left.

    A set of categories becomes a chain of thresholds, two for each run of codes. onnxruntime is fastest when all nodes
    compare alike, and lets them share a child as long as at most one has it on the right.
    """
    nodes = np.column_stack([tree.left, tree.right, positions[tree.feature], tree.threshold, tree.gaps_left])
    added: list[list[float]] = []
    for node, codes in tree.categories.items():
        inside, outside, position, _, gaps_inside = nodes[node].tolist()
        members = set(map(int, codes))
        # With no members there is still the gap to route, so the run is an empty one.
        edges = sorted(members ^ {code + 1 for code in members}) or [0, 0]
        chain = []
        for number, edge in enumerate(edges):
            following = len(nodes) + len(added) + number if number + 1 < len(edges) else outside
            below = np.nextafter(edge, -np.inf) if edge else -np.finfo(FP64).tiny
            chain.append([inside if number % 2 else outside, following, position, below, gaps_inside and number == 1])
        nodes[node] = chain[0]
        added += chain[1:]
    return np.vstack([nodes, *added])


def _offset(trees: list[Tree], base: Array) -> Array:
    """The part of each output to add after the op."""
    middle, spread = base.copy(), np.zeros(len(base))
    for tree in trees:
        values = tree.values[tree.left < 0]
        own = slice(tree.target, tree.target + values.shape[1])
        middle[own] += values.mean(axis=0)
        spread[own] += np.ptp(values, axis=0)
    return np.where(np.abs(middle) > LARGEST_OFFSET * spread, middle, 0)


def _node_attributes(nodes: list[Array]) -> dict[str, Any]:
    left, right, position, threshold, gaps_left = np.vstack(nodes).T
    is_leaf = left < 0
    return {
        "nodes_treeids": np.repeat(np.arange(len(nodes)), [len(each) for each in nodes]).tolist(),
        "nodes_nodeids": np.concatenate([np.arange(len(each)) for each in nodes]).tolist(),
        "nodes_modes": np.where(is_leaf, b"LEAF", b"BRANCH_LEQ").tolist(),
        "nodes_truenodeids": np.where(is_leaf, 0, left).astype(int).tolist(),
        "nodes_falsenodeids": np.where(is_leaf, 0, right).astype(int).tolist(),
        "nodes_featureids": np.where(is_leaf, 0, position).astype(int).tolist(),
        "nodes_missing_value_tracks_true": np.where(is_leaf, 0, gaps_left).astype(int).tolist(),
        "nodes_values_as_tensor": numpy_helper.from_array(threshold),
    }


def _leaf_attributes(trees: list[Tree]) -> dict[str, Any]:
    found = []
    for number, tree in enumerate(trees):
        is_needed = (tree.values != 0) | (np.arange(tree.values.shape[1]) == 0)
        node, target = np.nonzero(is_needed & (tree.left < 0)[:, None])
        found.append((np.full(len(node), number), node, tree.target + target, tree.values[node, target]))
    tree_ids, node_ids, targets, weights = map(np.concatenate, zip(*found, strict=True))
    return {
        "target_treeids": tree_ids.tolist(),
        "target_nodeids": node_ids.tolist(),
        "target_ids": targets.tolist(),
        "target_weights_as_tensor": numpy_helper.from_array(weights),
    }
