"""XGBoost's models as steps of a table's graph, read from the JSON that XGBoost saves."""

import json
import re
from itertools import pairwise
from typing import Any

import numpy as np
import xgboost

from .boosters import XGBoostBooster, check_categories
from .features import FP32, FP64, Feature
from .samples import Array, Refusal
from .table_graph import Graph, Prediction, converts
from .trees import Tree, add_trees

# Values that stand for a gap, each of the type in which it is compared.
Gaps = list[np.floating[Any]]

_LOGISTIC = ("binary:logistic", "reg:logistic")
_LOGARITHMIC = ("count:poisson", "reg:gamma", "reg:tweedie", "survival:aft", "survival:cox")
_SOFTMAX = ("multi:softmax", "multi:softprob")
_PLAIN = re.compile(
    r"binary:logitraw|rank:(map|ndcg|pairwise)|reg:(linear|(absolute|pseudohuber|quantile|squared|squaredlog)error)"
)


@converts(xgboost.XGBModel)
def _estimator(graph: Graph, model: Any, features: list[Feature]) -> Prediction:
    booster = model.get_booster()
    if model.feature_types is None:
        check_categories(booster)
    # Unlike a bare booster, an estimator stops at its best iteration.
    best = booster.attr("best_iteration")
    rounds = None if best is None else int(best) + 1
    scores, width, objective = _scores(graph, booster, features, rounds, model.missing)
    if not isinstance(model, xgboost.XGBClassifier):
        return _values(graph, scores, width, objective)
    if width == 1:
        return Prediction(graph.concat([graph.op("Sub", 1, scores), scores]), 2)
    if model.n_classes_ == 2 and objective != "multi:softmax":
        return Prediction(scores, width, labels=_above(graph, scores, 0.5))
    return Prediction(scores, width)


@converts(XGBoostBooster)
def _bare(graph: Graph, model: Any, features: list[Feature]) -> Prediction:
    check_categories(model.booster)
    return _values(graph, *_scores(graph, model.booster, features, None, None))


def _values(graph: Graph, scores: str, width: int, objective: str) -> Prediction:
    if objective == "multi:softmax":
        return Prediction(graph.cast(graph.op("ArgMax", scores, axis=1)), 1)
    return Prediction(scores, width)


def _scores(
    graph: Graph, booster: Any, features: list[Feature], rounds: int | None, missing: float | None
) -> tuple[str, int, str]:
    """The tensor after the objective's link, its width, and the objective."""
    learner = json.loads(booster.save_raw("json"))["learner"]
    objective, sizes = learner["objective"]["name"], learner["learner_model_param"]
    width = max(int(sizes["num_class"]), int(sizes.get("num_target", 1)))
    base = _unlinked(objective, np.broadcast_to(np.array(json.loads(sizes["base_score"]), FP32), width).astype(FP64))
    body = learner["gradient_booster"]
    model = body.get("gbtree", body)["model"]
    features = _with_codes(graph, features, model.get("cats", {}).get("enc", []), booster.feature_names)
    # A sparse matrix leaves its zeros out, and XGBoost takes them for gaps.
    gaps: Gaps = [np.float64(0)] if any(feature.is_sparse for feature in features) else []
    gaps += [] if missing is None or np.isnan(missing) else [np.float32(missing)]
    if body["name"] == "gblinear":
        weights = np.array(model["weights"], FP32).reshape(-1, width)
        margins = _linear(graph, _with_gaps(graph, features, gaps), weights, base[0])  # for every output
    else:
        count = len(model["trees"])
        if rounds is not None and rounds < booster.num_boosted_rounds():
            count = count // booster.num_boosted_rounds() * rounds
        scales = body.get("weight_drop") or model.get("weight_drop") or [1] * count
        trees = [_tree(model["trees"][each], model["tree_info"][each], scales[each]) for each in range(count)]
        if gaps:
            _read_gaps(graph, features, trees, gaps)
        margins = add_trees(graph, features, trees, width=width, base=base, precision=FP32)
        # XGBoost rounds to FP32 after each tree. Under Exp, an error in the margin is a share of the answer.
        size = max(1, np.abs(base).max()) if objective in _LOGARITHMIC else 1
        graph.drift = max(graph.drift, float(2 * np.finfo(FP32).eps * np.sqrt(count / width) * size))
    return _linked(graph, objective, margins), width, objective


def _unlinked(objective: str, base: Array) -> Array:
    if objective in _LOGISTIC:
        return np.asarray(np.log(base / (1 - base)))
    return np.log(base) if objective in _LOGARITHMIC else base


def _linked(graph: Graph, objective: str, margins: str) -> str:
    if objective in _LOGISTIC:
        return graph.op("Sigmoid", margins)
    if objective in _LOGARITHMIC:
        return graph.op("Exp", margins)
    if objective in _SOFTMAX:
        return graph.softmax(margins)
    if objective == "binary:hinge":
        return _above(graph, margins, 0)
    if not _PLAIN.fullmatch(objective):
        raise Refusal(f'its objective, "{objective}", has no converter')
    return margins


def _above(graph: Graph, values: str, bound: float) -> str:
    return graph.cast(graph.op("Greater", values, bound))


def _with_codes(
    graph: Graph, features: list[Feature], encodings: list[dict[str, Any]], names: list[str] | None
) -> list[Feature]:
    features = list(features)
    for position, stored in enumerate(encodings):
        if stored["values"]:
            categories = _categories(stored, names[position] if names else position)
            features[position] = graph.codes(features[position], categories, as_category=True)
    return features


def _categories(stored: dict[str, Any], column: object) -> list[Any]:
    if "offsets" not in stored:
        return list(stored["values"])
    text = bytes(value % 256 for value in stored["values"])
    if not text.isascii():
        # It counts characters where it should count bytes.
        raise Refusal(
            f'the column "{column}" has categories with letters outside ASCII, whose names XGBoost cuts short as it '
            "stores them; encode the column in a pipeline, with OrdinalEncoder or OneHotEncoder"
        )
    return [text[start:end].decode() for start, end in pairwise(stored["offsets"])]


def _read_gaps(graph: Graph, features: list[Feature], trees: list[Tree], gaps: Gaps) -> None:
    """Makes the trees read each of `gaps` as NaN. One-hot features stay as they are, which spares making them."""
    used = set()
    for tree in trees:
        for node in np.flatnonzero(tree.left >= 0).tolist():
            if not features[tree.feature[node]].indicates or node in tree.categories:
                used.add(int(tree.feature[node]))
                continue
            sides = (tree.gaps_left[node] if value in gaps else value <= tree.threshold[node] for value in (0, 1))
            tree.left[node], tree.right[node] = [tree.left[node] if each else tree.right[node] for each in sides]
            tree.threshold[node] = 0.5
    positions = sorted(used)
    if positions:
        changed = _with_gaps(graph, [features[position] for position in positions], gaps)
        for position, feature in zip(positions, changed, strict=True):
            features[position] = feature


def _with_gaps(graph: Graph, features: list[Feature], gaps: Gaps) -> list[Feature]:
    def build(values: str) -> str:
        for gap in gaps:
            values = graph.op("Where", graph.op("Equal", graph.cast(values, gap.dtype), np.array(gap)), np.nan, values)
        return values

    def twin(values: Array, _: int) -> Array:
        for gap in gaps:
            values = np.where(values.astype(gap.dtype) == gap, np.nan, values)
        return values

    return graph.mapped(features, build, twin)


def _linear(graph: Graph, features: list[Feature], weights: Array, base: float) -> str:
    """The last row of `weights` is the bias. XGBoost adds the terms in order in FP32, which can lose several digits."""
    values = graph.matrix(features, FP32)
    values = graph.op("Where", graph.op("IsNaN", values), np.float32(0), values)
    values = graph.op("Pad", values, np.array([0, 1, 0, 0]), np.float32(1))
    weights = np.vstack([weights[-1] + np.float32(base), weights[:-1]])
    terms = graph.op("Mul", graph.op("Unsqueeze", values, np.array([2])), weights)
    return graph.cast(graph.op("Gather", graph.op("CumSum", terms, np.array(1)), np.array(len(features)), axis=1))


def _tree(saved: dict[str, Any], target: int, weight: float) -> Tree:
    left, right = np.array(saved["left_children"]), np.array(saved["right_children"])
    gaps_left = np.array(saved["default_left"], bool)
    conditions = np.array(saved["split_conditions"], FP32)
    values = conditions
    if (width := int(saved["tree_param"]["size_leaf_vector"])) > 1:
        # A leaf's "right child" is its place among the leaves.
        places = np.where(left < 0, right, 0) if "leaf_weights" in saved else np.arange(len(left))
        values = np.array(saved.get("leaf_weights", saved["base_weights"]), FP32).reshape(-1, width)[places]
    categories = {}
    for index, node in enumerate(saved.get("categories_nodes", [])):
        if left[node] < 0:
            continue  # pruned
        start = saved["categories_segments"][index]
        categories[node] = saved["categories"][start : start + saved["categories_sizes"][index]]
        # XGBoost lists the categories that go right.
        left[node], right[node], gaps_left[node] = right[node], left[node], not gaps_left[node]
    features = np.where(left < 0, 0, saved["split_indices"])
    thresholds = np.nextafter(conditions, np.float32("-inf"))  # XGBoost compares by <
    return Tree(left, right, features, thresholds, gaps_left, values.astype(FP64) * weight, target, categories)
