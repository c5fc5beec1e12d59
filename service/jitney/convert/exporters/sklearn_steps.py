"""Chooses each step's converter, and converts the steps that only arrange others."""

import importlib
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.cross_decomposition import PLSRegression
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import FeatureUnion, Pipeline

from .delegated import delegate
from .features import Feature
from .job import describe
from .samples import Refusal
from .table_graph import CONVERTERS, Graph, Prediction, Result, converts

# For each package, the modules that register its converters.
MODULES = {
    "sklearn": ("sklearn_numbers", "sklearn_categories", "sklearn_text", "sklearn_predictors", "sklearn_ensembles"),
    "xgboost": ("xgboost_steps",),
    "lightgbm": ("lightgbm_steps",),
}
_METHODS = ("transform", "predict", "predict_proba")


class StepRefusal(Refusal):
    """It names the step already."""


def convert_step(graph: Graph, step: Any, features: list[Feature], name: str = "") -> Result:
    step = unwrapped(step)
    if step is None or isinstance(step, str):
        return [] if step == "drop" else features
    title = f'the step "{name}" ({type(step).__name__})' if name else type(step).__name__
    for feature in features:
        if feature.column:
            feature.column.readers.append(id(step))
    try:
        converter = _converter(type(step))
        result = converter(graph, step, features) if converter else None
        return delegate(graph, step, features, title) if result is None else result
    except (StepRefusal, ModuleNotFoundError):
        raise
    except Exception as error:
        reason = str(error) if isinstance(error, Refusal) else describe(error)
        raise StepRefusal(f"{title} cannot be converted: {reason}") from error


def transformed(graph: Graph, step: Any, features: list[Feature], name: str = "") -> list[Feature]:
    if isinstance(step, LinearDiscriminantAnalysis | PLSRegression):
        # These also predict. Their transform is affine, so it shows its own weights.
        origin, *axes = np.asarray(step.transform(np.eye(len(features) + 1, len(features), -1)), np.float64)
        moved = graph.op("MatMul", graph.matrix(features), np.array(axes) - origin)
        return graph.features(graph.op("Add", moved, origin), len(origin))
    result = convert_step(graph, step, features, name)
    if not isinstance(result, Prediction):
        return result
    # It could have been the last step, as KMeans can.
    title = f'the step "{name}" ({type(step).__name__})'
    result = delegate(graph, step, features, title, "transform")
    assert isinstance(result, list)
    return result


def predicted(graph: Graph, step: Any, features: list[Feature]) -> Prediction:
    if not isinstance(result := convert_step(graph, step, list(features)), Prediction):
        raise Refusal(f"{type(step).__name__} predicts nothing")
    return result


def unwrapped(model: Any) -> Any:
    """The model within a search, or within FrozenEstimator."""
    if type(model).__name__ == "FrozenEstimator":
        return unwrapped(model.estimator)
    return unwrapped(model.best_estimator_) if "best_estimator_" in getattr(model, "__dict__", ()) else model


def _converter(kind: type) -> Any:
    for base in kind.__mro__:
        package = base.__module__.partition(".")[0]
        for module in MODULES.get(package, ()):
            importlib.import_module(f"{__package__}.{module}")
        if base in CONVERTERS:
            return CONVERTERS[base]
        if package not in (*MODULES, "imblearn") and any(method in vars(base) for method in _METHODS):
            return partial(_refuse_own_code, base)
    return None


def _refuse_own_code(kind: type, *_: Any) -> None:
    raise Refusal(
        f"it runs Python code of its own, from {kind.__module__}; do that work before the model, and fit again"
    )


@converts(Pipeline)
def _pipeline(graph: Graph, pipeline: Any, features: list[Feature]) -> Result:
    *before, (last_name, last) = pipeline.steps
    for name, step in before:
        # imbalanced-learn's samplers act only in fitting.
        if not hasattr(step, "fit_resample"):
            features = transformed(graph, step, features, name)
    return convert_step(graph, last, list(features), last_name)


@converts(ColumnTransformer)
def _by_columns(graph: Graph, step: Any, features: list[Feature]) -> Result:
    joined, graph.has_selection = [], True
    for name, part, _ in step.transformers_:
        if chosen := [features[index] for index in step._transformer_to_input_indices[name]]:
            joined += _weighted(graph, step, name, transformed(graph, part, chosen, name))
    return [replace(each, is_sparse=bool(step.sparse_output_)) for each in joined]


@converts(FeatureUnion)
def _side_by_side(graph: Graph, step: Any, features: list[Feature]) -> Result:
    joined = []
    for name, part in step.transformer_list:
        joined += _weighted(graph, step, name, transformed(graph, part, features, name))
    is_sparse = any(each.is_sparse for each in joined)
    return [replace(each, is_sparse=is_sparse) for each in joined]


def _weighted(graph: Graph, step: Any, name: str, features: list[Feature]) -> list[Feature]:
    weight = (step.transformer_weights or {}).get(name)
    if weight is None or not features:
        return features
    return graph.mapped(features, lambda x: graph.op("Mul", x, np.float64(weight)), lambda x, _: x * weight)
