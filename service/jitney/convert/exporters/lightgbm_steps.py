"""LightGBM's models as steps of a table's graph, read from the text that LightGBM saves."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import lightgbm
import numpy as np

from .boosters import LightGBMBooster
from .features import FP64, Feature
from .lightgbm_categories import named_categories
from .samples import Array, Refusal
from .table_graph import Graph, Prediction, converts
from .trees import Tree, add_trees

Section = dict[str, str]

# LightGBM reads anything this small as zero.
_TINY = np.float64(np.float32(1e-35))
# The bits of a node's "decision_type".
_CATEGORICAL, _GAPS_LEFT, _ZERO_IS_GAP, _NAN_IS_GAP = 1, 2, 4, 8
_PLAIN = ("custom", "fair", "huber", "lambdarank", "mape", "quantile", "rank_xendcg", "regression", "regression_l1")


@converts(lightgbm.LGBMModel)
def _estimator(graph: Graph, model: Any, features: list[Feature]) -> Prediction:
    if model.get_params().get("pred_early_stop"):
        raise Refusal("pred_early_stop has no converter; turn it off with set_params")
    is_classifier = isinstance(model, lightgbm.LGBMClassifier)
    if is_classifier and callable(model.objective):
        raise Refusal("with a custom objective it gives neither labels nor probabilities; convert its booster_")
    prediction = _predicted(graph, model.booster_, features)
    if is_classifier and prediction.width == 1:
        both = graph.concat([graph.op("Sub", 1, prediction.scores), prediction.scores])
        return replace(prediction, scores=both, width=2)
    return prediction


@converts(LightGBMBooster)
def _bare(graph: Graph, model: Any, features: list[Feature]) -> Prediction:
    return _predicted(graph, model.booster, features)


def _predicted(graph: Graph, booster: Any, features: list[Feature]) -> Prediction:
    text = booster.model_to_string()  # up to the best iteration, as it predicts
    header, *saved = map(_section, re.split(r"\nTree=\d+\n", text.partition("\nend of trees\n")[0]))
    if any(each.get("is_linear") == "1" for each in saved):
        raise Refusal("linear_tree=True has no converter; fit it without")
    width = int(header["num_tree_per_iteration"])
    features = list(features)
    named = named_categories(header, text, booster.pandas_categorical or [])
    for position, categories in named.items():
        features[position] = graph.codes(features[position], categories, as_category=True)
    scale = width / len(saved) if "average_output" in header else 1
    trees = [_tree(each, number % width, scale) for number, each in enumerate(saved)]
    _read_as_nodes_do(graph, features, trees, saved, set(named))
    margins = add_trees(graph, features, trees, width=width, precision=FP64)
    scores = _linked(graph, margins, *header.get("objective", "custom").split())
    # A forest's raw scores are sums, though it predicts from their mean.
    return Prediction(scores, width, margins=graph.op("Div", margins, scale))


def _section(text: str) -> Section:
    return {key: value for key, _, value in (line.partition("=") for line in text.split("\n"))}


def _numbers(section: Section, key: str, dtype: type = np.int64) -> Array:
    return np.array(section.get(key, "").split(), dtype)


def _linked(graph: Graph, margins: str, objective: str, *settings: str) -> str:
    if objective in ("binary", "multiclassova", "cross_entropy"):
        slope = next((each.partition(":")[2] for each in settings if each.startswith("sigmoid:")), "1")
        return graph.op("Sigmoid", graph.op("Mul", margins, np.float64(slope)))
    if objective == "multiclass":
        return graph.softmax(margins)
    if objective in ("poisson", "gamma", "tweedie"):
        return graph.op("Exp", margins)
    if objective == "cross_entropy_lambda":
        return graph.op("Log", graph.op("Add", graph.op("Exp", margins), np.float64(1)))
    if objective not in _PLAIN:
        raise Refusal(f'its objective, "{objective}", has no converter')
    return graph.op("Mul", margins, graph.op("Abs", margins)) if "sqrt" in settings else margins


def _tree(saved: Section, target: int, scale: float) -> Tree:
    """LightGBM numbers branches from 0 up, and leaves from -1 down. Here the leaves follow the branches."""
    leaves = _numbers(saved, "leaf_value", np.float64)
    kinds, thresholds = _numbers(saved, "decision_type"), _numbers(saved, "threshold", np.float64)
    left, right = (_numbers(saved, side) for side in ("left_child", "right_child"))
    left, right = (np.where(side < 0, len(kinds) + ~side, side) for side in (left, right))
    bounds, words = _numbers(saved, "cat_boundaries"), _numbers(saved, "cat_threshold").astype("<u4")
    categories: dict[int, Sequence[int]] = {}
    for node in np.flatnonzero(kinds & _CATEGORICAL).tolist():
        start, end = bounds[int(thresholds[node]) :][:2]
        categories[node] = np.flatnonzero(np.unpackbits(words[start:end].view(np.uint8), bitorder="little")).tolist()
    # A feature that had no gaps in training reads NaN as zero.
    gaps_left = np.where(kinds & (_ZERO_IS_GAP | _NAN_IS_GAP), kinds & _GAPS_LEFT > 0, thresholds >= 0)
    gaps_left &= kinds & _CATEGORICAL == 0
    # So that all which it reads as zero goes where zero does.
    past_zero = np.where(thresholds < 0, np.nextafter(-_TINY, -1), _TINY)
    thresholds = np.where(np.abs(thresholds) <= _TINY, past_zero, thresholds)

    def with_leaves(branches: Array, filler: int = 0) -> Array:
        return np.pad(branches, (0, len(leaves)), constant_values=filler)

    return Tree(
        with_leaves(left, -1),
        with_leaves(right, -1),
        with_leaves(_numbers(saved, "split_feature")),
        with_leaves(thresholds),
        with_leaves(gaps_left),
        np.pad(leaves * scale, (len(kinds), 0)),
        target,
        categories,
    )


def _read_as_nodes_do(
    graph: Graph, features: list[Feature], trees: list[Tree], saved: list[Section], whole_already: set[int]
) -> None:
    """Points each node that cuts off a fraction, or takes zero for a gap, at a new feature in which that is done."""

    def whole(x: str) -> str:
        return graph.op("Mul", graph.op("Sign", x), graph.op("Floor", graph.op("Abs", x)))

    def without_zeros(x: str) -> str:
        return graph.op("Where", graph.op("LessOrEqual", graph.op("Abs", x), _TINY), np.float64("nan"), x)

    readings = {
        _CATEGORICAL: (whole, lambda x, _: np.trunc(x)),
        _ZERO_IS_GAP: (without_zeros, lambda x, _: np.where(np.abs(x) <= _TINY, np.nan, x)),
    }
    places: dict[tuple[int, int], int] = {}
    for tree, section in zip(trees, saved, strict=True):
        kinds = _numbers(section, "decision_type")
        for node in np.flatnonzero(kinds & (_CATEGORICAL | _ZERO_IS_GAP)):
            position, reading = tree.feature[node], kinds[node] & _CATEGORICAL or _ZERO_IS_GAP
            if reading == _CATEGORICAL and position in whole_already:
                continue
            if (position, reading) not in places:
                places[position, reading] = len(features)
                features += graph.mapped([features[position]], *readings[reading])
            tree.feature[node] = places[position, reading]
