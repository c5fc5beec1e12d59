"""scikit-learn's trees, linear models and networks."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn import dummy, ensemble, linear_model, neural_network, tree
from sklearn.base import is_classifier
from sklearn.linear_model._base import LinearClassifierMixin, LinearModel

from .features import FP32, FP64, Feature
from .samples import Array, Refusal
from .sklearn_steps import transformed
from .table_graph import Graph, Prediction, Result, converts
from .trees import Tree, add_trees


def read_tree(fitted: Any, values: Array, target: int = 0) -> Tree:
    nodes = fitted.tree_
    gaps_left = getattr(nodes, "missing_go_to_left", np.zeros(nodes.node_count, bool))
    return Tree(nodes.children_left, nodes.children_right, nodes.feature, nodes.threshold, gaps_left, values, target)


def leaf_values(fitted: Any) -> Array:
    """[nodes, k]: a regressor's values, or the probabilities of each of a classifier's targets in turn."""
    values = fitted.tree_.value
    if not is_classifier(fitted):
        return np.asarray(values[:, :, 0])
    targets = [values[:, target, :count] for target, count in enumerate(np.atleast_1d(fitted.n_classes_))]
    return np.hstack([each / np.where(total := each.sum(axis=1, keepdims=True), total, 1) for each in targets])


def from_margins(graph: Graph, margins: str, width: int, scale: float = 1) -> Prediction:
    """A classifier's probabilities. One margin stands for two classes."""
    scaled = margins if scale == 1 else graph.op("Mul", margins, scale)
    return Prediction(graph.logistic(scaled) if width == 1 else graph.softmax(scaled), max(width, 2), margins=margins)


@converts(tree.BaseDecisionTree, ensemble._forest.ForestClassifier, ensemble._forest.ForestRegressor)
def _forest(graph: Graph, step: Any, features: list[Feature]) -> Result:
    members = getattr(step, "estimators_", [step])
    trees = [read_tree(each, leaf_values(each) / len(members)) for each in members]
    width = trees[0].values.shape[1]
    scores = add_trees(graph, features, trees, width, precision=FP32)
    if not is_classifier(step) or step.n_outputs_ == 1:
        return Prediction(scores, width)
    targets = np.split(np.arange(width), np.cumsum(step.n_classes_)[:-1])
    return Prediction("", 0, parts=[Prediction(graph.take(scores, each.tolist()), len(each)) for each in targets])


@converts(ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor)
def _boosted(graph: Graph, step: Any, features: list[Feature]) -> Result:
    if step.init_ != "zero" and not isinstance(step.init_, dummy.DummyClassifier | dummy.DummyRegressor):
        raise Refusal("its init is a model of its own")
    with warnings.catch_warnings(action="ignore"):
        (base,) = step._raw_predict_init(np.zeros((1, len(features)), FP32))
    trees = [
        read_tree(each, step.learning_rate * leaf_values(each), target)
        for stage in step.estimators_
        for target, each in enumerate(stage)
    ]
    # It takes no gaps, and onnxruntime is faster if no node looks for one.
    trees = [replace(each, gaps_left=np.zeros_like(each.gaps_left)) for each in trees]
    margins = add_trees(graph, features, trees, len(base), base, FP32)
    if not is_classifier(step):
        return Prediction(margins, 1)
    prediction = from_margins(graph, margins, len(base), 2 if step.loss == "exponential" else 1)
    if len(base) > 1:
        return prediction
    # Alone among them, it gives a margin of exactly 0 to the second class.
    choice = graph.op("Squeeze", graph.cast(graph.op("GreaterOrEqual", margins, 0.0), np.int64), np.array([1]))
    return Prediction(prediction.scores, 2, choice, margins=margins)


@converts(ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor)
def _by_histograms(graph: Graph, step: Any, features: list[Feature]) -> Result:
    if getattr(step, "_preprocessor", None) is not None:
        # It numbers the categories, makes a gap of an unknown one, and moves those columns to the front.
        features = transformed(graph, step._preprocessor, features)
    elif step.is_categorical_ is not None:
        raise Refusal("native categories need a model fitted by scikit-learn 1.4 or later")
    trees = [_read_predictor(each, target) for stage in step._predictors for target, each in enumerate(stage)]
    width = step.n_trees_per_iteration_
    margins = add_trees(graph, features, trees, width, step._baseline_prediction)
    if is_classifier(step):
        return from_margins(graph, margins, width)
    return Prediction(_unlinked(graph, margins, step._loss), 1)


def _read_predictor(predictor: Any, target: int) -> Tree:
    nodes = predictor.nodes
    categories: dict[int, Any] = {}
    for node in np.flatnonzero(nodes["is_categorical"] & ~nodes["is_leaf"].astype(bool)).tolist():
        bits = predictor.raw_left_cat_bitsets[nodes["bitset_idx"][node]].astype("<u4")
        categories[node] = np.flatnonzero(np.unpackbits(bits.view(np.uint8), bitorder="little"))
    left = np.where(nodes["is_leaf"], -1, nodes["left"].astype(np.int64))
    fields = (nodes[name] for name in ("right", "feature_idx", "num_threshold", "missing_go_to_left", "value"))
    right, feature, threshold, gaps_left, values = fields
    return Tree(left, right, feature, threshold, gaps_left, values, target, categories)


@converts(ensemble.IsolationForest)
def _isolation(graph: Graph, step: Any, features: list[Feature]) -> Result:
    trees = []
    for index, (member, chosen) in enumerate(zip(step.estimators_, step.estimators_features_, strict=True)):
        found = read_tree(member, step._decision_path_lengths[index] + step._average_path_length_per_tree[index] - 1)
        is_subset = step._max_features != len(features)
        trees.append(replace(found, feature=chosen[np.maximum(found.feature, 0)]) if is_subset else found)
    # Its score is -2 ** (-depth / usual depth), and an outlier's is below the offset.
    usual = len(trees) * ensemble._iforest._average_path_length([step._max_samples])[0]
    is_outlier = graph.op("Less", add_trees(graph, features, trees, 1, precision=FP32), -np.log2(-step.offset_) * usual)
    return Prediction("", 0, outputs={"label": graph.op("Where", is_outlier, np.int64(-1), np.int64(1))})


def _unlinked(graph: Graph, margins: str, loss: Any) -> str:
    return graph.op("Exp", margins) if type(loss.link).__name__ == "LogLink" else margins


def _affine(graph: Graph, x: str, weights: Array, bias: Any) -> str:
    return graph.op("Add", graph.op("MatMul", x, np.asarray(weights, FP64)), np.asarray(bias, FP64))


def _weights(step: Any) -> Array:
    return np.atleast_2d(step.coef_.toarray() if hasattr(step.coef_, "toarray") else step.coef_).T


@converts(
    LinearModel,
    linear_model.SGDRegressor,
    linear_model.PoissonRegressor,
    linear_model.GammaRegressor,
    linear_model.TweedieRegressor,
)
def _linear(graph: Graph, step: Any, features: list[Feature]) -> Result:
    weights = _weights(step)
    values = _affine(graph, graph.matrix(features), weights, step.intercept_)
    return Prediction(
        _unlinked(graph, values, step._base_loss) if hasattr(step, "_base_loss") else values, weights.shape[1]
    )


@converts(LinearClassifierMixin)
def _linear_classifier(graph: Graph, step: Any, features: list[Feature]) -> Result | None:
    if getattr(step, "loss", None) == "modified_huber" or not hasattr(step, "coef_"):
        return None
    weights = _weights(step)
    margins, width = _affine(graph, graph.matrix(features), weights, step.intercept_), weights.shape[1]
    if not hasattr(step, "predict_proba"):
        both = graph.op("Mul", margins, np.array([-1.0, 1.0])) if width == 1 else margins
        return Prediction(both, max(width, 2), margins=margins)
    if width == 1:
        return from_margins(graph, margins, 1, 2 if getattr(step, "multi_class", None) == "multinomial" else 1)
    if _is_softmax(step, weights):
        return from_margins(graph, margins, width)
    each = graph.op("Sigmoid", margins)
    best = graph.choice(Prediction(margins, width))
    return Prediction(graph.op("Div", each, graph.row_sum(each)), width, best, margins=margins)


def _is_softmax(step: Any, weights: Array) -> bool:
    """Or else one class against the rest. Which it is has depended on the class, its solver and the version."""
    wanted = np.linspace(-1, 1, weights.shape[1]) - step.intercept_
    rows = np.linalg.lstsq(weights.T, wanted, rcond=None)[0][None]
    with warnings.catch_warnings(action="ignore"):
        return bool(np.allclose(step.predict_proba(rows), softmax(step.decision_function(rows), axis=1), atol=1e-6))


@converts(neural_network.MLPClassifier, neural_network.MLPRegressor)
def _network(graph: Graph, step: Any, features: list[Feature]) -> Result:
    activation = {"relu": "Relu", "tanh": "Tanh", "logistic": "Sigmoid", "identity": "Identity"}[step.activation]
    x = graph.matrix(features)
    for layer, (weights, bias) in enumerate(zip(step.coefs_, step.intercepts_, strict=True)):
        x = _affine(graph, graph.op(activation, x) if layer else x, weights, bias)
    if not is_classifier(step):
        return Prediction(graph.op("Exp", x) if step.out_activation_ == "exp" else x, step.n_outputs_)
    if step.out_activation_ == "logistic" and step.n_outputs_ > 1:
        return Prediction(graph.sigmoid(x), step.n_outputs_, labels=graph.op("Greater", x, 0.0))
    return from_margins(graph, x, step.n_outputs_)
