"""scikit-learn's models made of models. Their members are converted here too, so they keep their branches and gaps."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from sklearn import calibration, compose, ensemble, model_selection, multiclass, multioutput, preprocessing, tree
from sklearn.base import is_classifier

from .features import FP32, FP64, Feature
from .samples import Refusal
from .sklearn_numbers import apply_function, interpolated
from .sklearn_predictors import from_margins, leaf_values, read_tree
from .sklearn_steps import predicted
from .table_graph import Graph, Prediction, Result, converts
from .trees import add_trees


def _mean(graph: Graph, tensors: Sequence[str], weights: Any = None) -> str:
    if weights is not None:
        tensors = [graph.op("Mul", each, float(weight)) for each, weight in zip(tensors, weights, strict=True)]
    total = reduce(lambda left, right: graph.op("Add", left, right), tensors)
    return graph.op("Div", total, float(len(tensors) if weights is None else np.sum(weights)))


def _vote(graph: Graph, prediction: Prediction, positions: Any, width: int) -> str:
    """1 for the class that it chose. `positions` are its classes' among all of them."""
    return graph.op("Gather", np.eye(width)[positions], graph.choice(prediction))


def _response(graph: Graph, member: Any, prediction: Prediction, method: str) -> tuple[str, int]:
    """What a classifier's method gives, and its width. Two classes have one column."""
    width = prediction.width
    if method == "predict_proba":
        return (graph.take(prediction.scores, [1]), 1) if width == 2 else (prediction.scores, width)
    if method == "predict":
        return graph.op("Gather", np.asarray(member.classes_, FP64)[:, None], graph.choice(prediction)), 1
    if prediction.margins is None:
        raise Refusal(f"it needs the decision_function of {type(member).__name__}, which has no graph")
    return prediction.margins, 1 if width == 2 else width


def _first_method(member: Any, *methods: str) -> str:
    return next(each for each in methods if hasattr(member, each))


def _with_complement(graph: Graph, second: str) -> str:
    return graph.concat([graph.op("Sub", 1.0, second), second])


@converts(ensemble.VotingClassifier, ensemble.VotingRegressor)
def _voting(graph: Graph, step: Any, features: list[Feature]) -> Result:
    members = [predicted(graph, each, features) for each in step.estimators_]
    width = members[0].width
    is_hard = getattr(step, "voting", None) == "hard"
    scores = [_vote(graph, each, np.arange(width), width) if is_hard else each.scores for each in members]
    return Prediction(_mean(graph, scores, step._weights_not_none), width)


@converts(ensemble.BaggingClassifier, ensemble.BaggingRegressor)
def _bagging(graph: Graph, step: Any, features: list[Feature]) -> Result:
    scores, width = [], len(getattr(step, "classes_", [0]))
    for member, chosen in zip(step.estimators_, step.estimators_features_, strict=True):
        prediction = predicted(graph, member, [features[index] for index in chosen])
        if not is_classifier(step):
            scores.append(prediction.scores)
            width = prediction.width
        elif hasattr(member, "predict_proba"):
            scores.append(graph.op("MatMul", prediction.scores, np.eye(width)[member.classes_]))
        else:
            scores.append(_vote(graph, prediction, member.classes_, width))
    return Prediction(_mean(graph, scores), width)


@converts(ensemble.AdaBoostClassifier)
def _adaptive(graph: Graph, step: Any, features: list[Feature]) -> Result | None:
    if getattr(step, "algorithm", None) == "SAMME.R" or not isinstance(step.estimators_[0], tree.BaseDecisionTree):
        return None
    count, trees = step.n_classes_, []
    for member, weight in zip(step.estimators_, step.estimator_weights_ / step.estimator_weights_.sum(), strict=False):
        chosen = member.classes_[leaf_values(member).argmax(axis=1)][:, None] == step.classes_
        votes = np.where(chosen, weight, -weight / (count - 1))
        trees.append(read_tree(member, votes[:, 1] - votes[:, 0] if count == 2 else votes))
    width = 1 if count == 2 else count
    return from_margins(graph, add_trees(graph, features, trees, width, precision=FP32), width, 1 / (count - 1))


@converts(ensemble.AdaBoostRegressor)
def _weighted_median(graph: Graph, step: Any, features: list[Feature]) -> Result:
    values = graph.concat([predicted(graph, each, features).scores for each in step.estimators_])
    weights = step.estimator_weights_[: len(step.estimators_)]
    # The least value that has half of the weight at or below it.
    across, down = (graph.op("Unsqueeze", values, np.array([axis])) for axis in (1, 2))
    at_or_below = graph.op("MatMul", graph.cast(graph.op("LessOrEqual", across, down)), weights)
    enough = graph.op("Where", graph.op("GreaterOrEqual", at_or_below, weights.sum() / 2), values, np.inf)
    return Prediction(graph.op("ReduceMin", enough, np.array([1])), 1)


@converts(ensemble.StackingClassifier, ensemble.StackingRegressor)
def _stacking(graph: Graph, step: Any, features: list[Feature]) -> Result:
    stacked = []
    for member, method in zip(step.estimators_, step.stack_method_, strict=True):
        prediction = predicted(graph, member, features)
        if is_classifier(member):
            stacked += graph.features(*_response(graph, member, prediction, method))
        else:
            stacked += graph.features(prediction.scores, prediction.width)
    return predicted(graph, step.final_estimator_, stacked + (features if step.passthrough else []))


@converts(multioutput.MultiOutputClassifier, multioutput.MultiOutputRegressor)
def _several_targets(graph: Graph, step: Any, features: list[Feature]) -> Result:
    parts = [predicted(graph, each, features) for each in step.estimators_]
    if is_classifier(step):
        return Prediction("", 0, parts=parts)
    return Prediction(graph.concat([each.scores for each in parts]), len(parts))


@converts(multiclass.OneVsRestClassifier)
def _one_against_the_rest(graph: Graph, step: Any, features: list[Feature]) -> Result | None:
    if step.multilabel_:
        raise Refusal("it gives several labels for each row; use MultiOutputClassifier")
    members = [predicted(graph, each, features) for each in step.estimators_]
    first, width = step.estimators_[0], len(step.classes_)
    method = _first_method(first, "decision_function", "predict_proba")
    if method == "decision_function" and members[0].margins is None:
        return None
    if len(members) == 1:
        return members[0]
    margins = graph.concat([_response(graph, first, each, method)[0] for each in members])
    prediction = Prediction(margins, width, graph.choice(Prediction(margins, width)), margins=margins)
    if not hasattr(first, "predict_proba"):
        return prediction
    each = graph.concat([graph.take(member.scores, [1]) for member in members])
    total = graph.row_sum(each)
    return replace(
        prediction, scores=graph.op("Div", each, graph.op("Where", graph.op("Equal", total, 0.0), 1.0, total))
    )


@converts(calibration.CalibratedClassifierCV)
def _calibrated(graph: Graph, step: Any, features: list[Feature]) -> Result | None:
    if step.method not in ("sigmoid", "isotonic"):
        return None
    folds, width = [], len(step.classes_)
    for fold in step.calibrated_classifiers_:
        prediction = predicted(graph, fold.estimator, features)
        method = _first_method(fold.estimator, "decision_function", "predict_proba")
        if prediction.width != width or (method == "decision_function" and prediction.margins is None):
            return None
        scores = graph.features(*_response(graph, fold.estimator, prediction, method))
        each = graph.concat([_calibrator(graph, *pair) for pair in zip(fold.calibrators, scores, strict=True)])
        if width == 2:
            folds.append(_with_complement(graph, each))
        else:
            total = graph.row_sum(each)
            folds.append(graph.op("Where", graph.op("Equal", total, 0.0), 1 / width, graph.op("Div", each, total)))
    return Prediction(_mean(graph, folds), width)


def _calibrator(graph: Graph, calibrator: Any, score: Feature) -> str:
    if hasattr(calibrator, "X_thresholds_"):
        points = (np.asarray(each, FP64) for each in (calibrator.X_thresholds_, calibrator.y_thresholds_))
        return interpolated(graph, score, next(points), next(points))
    scaled = graph.op("Mul", graph.matrix([score]), -float(calibrator.a_))
    return graph.op("Sigmoid", graph.op("Sub", scaled, float(calibrator.b_)))


@converts(compose.TransformedTargetRegressor)
def _transformed_target(graph: Graph, step: Any, features: list[Feature]) -> Result:
    prediction, undone = predicted(graph, step.regressor_, features), step.transformer_
    if isinstance(undone, preprocessing.FunctionTransformer):
        values = apply_function(graph, undone.inverse_func, graph.features(prediction.scores, prediction.width))
        return Prediction(graph.matrix(values), prediction.width)
    scalers = (preprocessing.StandardScaler, preprocessing.MinMaxScaler, preprocessing.RobustScaler)
    if not isinstance(undone, scalers):
        raise Refusal(f"the inverse of its {type(undone).__name__} has no graph")
    at_zero, at_one = np.asarray(undone.inverse_transform(np.outer([0.0, 1.0], np.ones(prediction.width))))
    return Prediction(graph.op("Add", graph.op("Mul", prediction.scores, at_one - at_zero), at_zero), prediction.width)


def _thresholded(graph: Graph, step: Any, features: list[Feature]) -> Result:
    member = getattr(step, "estimator_", step.estimator)
    prediction = predicted(graph, member, features)
    method = step.response_method
    if method == "auto":
        method = _first_method(member, "predict_proba", "decision_function")
    threshold = step.best_threshold_ if hasattr(step, "best_threshold_") else step.threshold
    if threshold == "auto":
        threshold = 0.5 if method == "predict_proba" else 0.0
    positive = step._curve_scorer._get_pos_label() if hasattr(step, "_curve_scorer") else step.pos_label
    is_second = positive is None or positive == member.classes_[1]
    if method == "predict_proba":
        score = graph.take(prediction.scores, [int(is_second)])
    else:
        score = graph.op("Mul", _response(graph, member, prediction, method)[0], 1.0 if is_second else -1.0)
    # Trees answer in FP32, and a score that equals the threshold must still reach it.
    is_positive = graph.op("GreaterOrEqual", graph.cast(graph.cast(score, FP32)), float(np.float32(threshold)))
    choice = graph.cast(is_positive if is_second else graph.op("Not", is_positive), np.int64)
    return replace(prediction, choice=graph.op("Squeeze", choice, np.array([1])))


# They came with scikit-learn 1.5, and a pickle is converted by the version that wrote it.
if hasattr(model_selection, "FixedThresholdClassifier"):
    converts(model_selection.FixedThresholdClassifier, model_selection.TunedThresholdClassifierCV)(_thresholded)
