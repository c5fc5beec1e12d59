"""scikit-learn's imputers, scalers and other steps over numbers, each with the source's own order of operations."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import boxcox
from scipy.stats import yeojohnson
from sklearn import decomposition, impute, preprocessing
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import check_array

from .features import FP32, FP64, Feature, is_gap
from .probes import note_marks, note_span
from .samples import Array, Refusal
from .sklearn_steps import convert_step
from .table_graph import Graph, Result, converts
from .trees import count_below

_NUMPY = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}


def _arithmetic(graph: Graph, features: list[Feature], *operations: tuple[str, Any]) -> list[Feature]:
    """Each operation has an operand for every feature, or None to be left out."""
    given = [(op, np.asarray(operand, FP64)) for op, operand in operations if operand is not None]
    # A scaler keeps FP32 and rounds after each operation. XGBoost's thresholds are the very values that came out.
    held = FP32 if _are_fp32(features) else FP64
    for feature in features:
        if feature.column and held == FP32:
            feature.column.is_scaled_in_fp32 = True

    def rounded(x: str) -> str:
        return graph.cast(graph.cast(x, FP32)) if held == FP32 else x

    def build(x: str) -> str:
        for op, operand in given:
            x = graph.op(op, rounded(x), operand)
        return rounded(x)

    def twin(x: Array, position: int) -> Array:
        for op, operand in given:
            x = _NUMPY[op](x.astype(held).astype(FP64), operand[position])
        return x.astype(held).astype(FP64)

    return _held_like(features, graph.mapped(features, build, twin))


def _are_fp32(features: list[Feature]) -> bool:
    return all(each.is_fp32 for each in features)


def _held_like(given: list[Feature], result: list[Feature]) -> list[Feature]:
    """For a step that keeps the type of its input."""
    return [replace(each, is_fp32=True) for each in result] if _are_fp32(given) else result


def _rounds_its_mean() -> bool:
    """Whether this version's StandardScaler casts its own numbers to the type of the data."""
    scaler = preprocessing.StandardScaler(with_std=False).fit([[1 + 2**-30]])
    return not scaler.transform(np.ones((1, 1), FP32)).any()


def _clipped(graph: Graph, features: list[Feature], low: float, high: float) -> list[Feature]:
    def build(x: str) -> str:
        # Clip and Max do not promise to keep NaN.
        x = graph.op("Where", graph.op("Less", x, float(low)), float(low), x)
        return graph.op("Where", graph.op("Greater", x, float(high)), float(high), x)

    return graph.mapped(features, build, lambda x, _: np.clip(x, low, high))


@converts(preprocessing.StandardScaler)
def _standard(graph: Graph, step: Any, features: list[Feature]) -> Result:
    if step.mean_ is not None:
        reach = 3 * (np.maximum(np.abs(step.mean_), 1) if step.scale_ is None else step.scale_)
        note_span(features, step.mean_ - reach, step.mean_ + reach)
    mean, scale = step.mean_ if step.with_mean else None, step.scale_ if step.with_std else None
    if scale is not None and features[0].is_sparse:
        return _arithmetic(graph, features, ("Mul", 1 / scale))
    if _are_fp32(features) and _rounds_its_mean():
        mean, scale = (None if each is None else each.astype(FP32) for each in (mean, scale))
    return _arithmetic(graph, features, ("Sub", mean), ("Div", scale))


@converts(preprocessing.RobustScaler)
def _robust(graph: Graph, step: Any, features: list[Feature]) -> Result:
    if step.scale_ is not None:
        middle = 0 if step.center_ is None else step.center_
        note_span(features, middle - 2 * step.scale_, middle + 2 * step.scale_)
        if features[0].is_sparse:
            return _arithmetic(graph, features, ("Mul", 1 / step.scale_))
    return _arithmetic(graph, features, ("Sub", step.center_), ("Div", step.scale_))


@converts(preprocessing.MinMaxScaler)
def _min_max(graph: Graph, step: Any, features: list[Feature]) -> Result:
    note_span(features, step.data_min_, step.data_max_)
    scaled = _arithmetic(graph, features, ("Mul", step.scale_), ("Add", step.min_))
    return _clipped(graph, scaled, *step.feature_range) if step.clip else scaled


@converts(preprocessing.MaxAbsScaler)
def _max_abs(graph: Graph, step: Any, features: list[Feature]) -> Result:
    note_span(features, -step.max_abs_, step.max_abs_)
    operation = ("Mul", 1 / step.scale_) if features[0].is_sparse else ("Div", step.scale_)
    scaled = _arithmetic(graph, features, operation)
    return _clipped(graph, scaled, -1, 1) if getattr(step, "clip", False) else scaled


@converts(preprocessing.Binarizer)
def _binarizer(graph: Graph, step: Any, features: list[Feature]) -> Result:
    threshold = float(step.threshold)
    for feature in features:
        note_marks(feature, np.array([threshold]))
    return graph.mapped(
        features, lambda x: graph.cast(graph.op("Greater", x, threshold)), lambda x, _: (x > threshold).astype(FP64)
    )


@converts(impute.SimpleImputer)
def _imputer(graph: Graph, step: Any, features: list[Feature]) -> Result:
    missing = _missing_value(step)
    kept = [index for index, fill in enumerate(step.statistics_) if not is_gap(fill)]
    for feature in features:
        _note_missing(feature, missing)
    if step.statistics_.dtype == object and not _is_numeric(getattr(step, "_fit_dtype", step.statistics_.dtype)):
        filled = [_filled_later(graph, features[index], missing, step.statistics_[index]) for index in kept]
        for index in step.indicator_.features_ if step.add_indicator else ():
            if isinstance(step.statistics_[index], str):
                graph.text(features[index])
    else:
        fills = step.statistics_[kept].astype(getattr(step, "_fill_dtype", FP64)).astype(FP64)
        filled = _held_like(features, _filled(graph, [features[index] for index in kept], missing, fills))
    return filled + (_held_like(features, _indicator(graph, step.indicator_, features)) if step.add_indicator else [])


@converts(impute.KNNImputer)
def _nearest(*_: Any) -> Result:
    raise Refusal("which of equally near rows it takes is arbitrary, so no graph can agree with it; use SimpleImputer")


def _missing_value(step: Any) -> Any:
    """pandas.NA finds NaN too, and cannot be compared with anything."""
    return np.nan if step.missing_values is not None and is_gap(step.missing_values) else step.missing_values


def _is_numeric(dtype: Any) -> bool:
    return bool(dtype.kind in "biuf")


def _note_missing(feature: Feature, missing: Any) -> None:
    column = feature.column
    if column is None or not feature.is_raw:
        return
    if missing in (None, "") and not feature.fills:
        column.gap, column.source_type = missing, "object"
    elif not is_gap(missing) and not isinstance(missing, str):
        column.marks.append(float(missing))


def _filled(graph: Graph, features: list[Feature], missing: Any, fills: Array) -> list[Feature]:
    def twin(x: Array, position: int) -> Array:
        return np.where(np.isnan(x) if is_gap(missing) else x == missing, fills[position], x)

    if not features:
        return []
    if any(each.column and each.is_raw and each.column.kind == "long" for each in features):
        raise Refusal("it fills integers that are too long for FP64")
    return graph.mapped(features, lambda x: graph.op("Where", graph.is_missing(x, missing), fills, x), twin)


def _filled_later(graph: Graph, feature: Feature, missing: Any, fill: Any) -> Feature:
    """The encoder that follows gives a gap its replacement's code, so text needs no node here."""
    if feature.column is None or not feature.is_raw:
        return _filled(graph, [feature], missing, np.array([fill], FP64))[0]
    feature.column.source_type = "object"
    return replace(feature, fills=(*feature.fills, (missing, fill)))


@converts(impute.MissingIndicator)
def _indicator(graph: Graph, step: Any, features: list[Feature]) -> list[Feature]:
    missing = _missing_value(step)

    def indicate(feature: Feature) -> Feature:
        if feature.column:
            # Whether it takes a gap depends on the column, and not only on the step.
            feature.column.readers.append(id(feature.column))
        if feature.column and feature.is_raw and feature.column.kind == "text":
            return graph.looked_up(feature, {} if is_gap(missing) else {missing: 1.0}, float(is_gap(missing)), 0.0)
        return graph.mapped(
            [feature],
            lambda x: graph.cast(graph.is_missing(x, missing)),
            lambda x, _: (np.isnan(x) if is_gap(missing) else x == missing).astype(FP64),
        )[0]

    for feature in features:
        _note_missing(feature, missing)
    return [indicate(features[index]) for index in step.features_]


@converts(SelectorMixin)
def _selector(graph: Graph, step: Any, features: list[Feature]) -> Result:
    chosen = [features[index] for index in step.get_support(indices=True)]
    return (
        convert_step(graph, step.estimator_, chosen) if hasattr(step, "predict") and step is graph.last_step else chosen
    )


def _log1p(graph: Graph, x: str) -> str:
    """ONNX has no such op. Dividing by what was really added to 1 restores the bits that the sum lost."""
    total = graph.op("Add", x, 1.0)
    corrected = graph.op("Mul", graph.op("Log", total), graph.op("Div", x, graph.op("Sub", total, 1.0)))
    return graph.op("Where", graph.op("Equal", total, 1.0), x, corrected)


_FUNCTIONS: dict[Any, Callable[[Graph, str], str]] = {
    np.log1p: _log1p,
    np.log: lambda graph, x: graph.op("Log", x),
    np.log2: lambda graph, x: graph.op("Div", graph.op("Log", x), np.log(2)),
    np.log10: lambda graph, x: graph.op("Div", graph.op("Log", x), np.log(10)),
    np.exp: lambda graph, x: graph.op("Exp", x),
    np.expm1: lambda graph, x: graph.op("Sub", graph.op("Exp", x), 1.0),
    np.sqrt: lambda graph, x: graph.op("Sqrt", x),
    np.square: lambda graph, x: graph.op("Mul", x, x),
    np.abs: lambda graph, x: graph.op("Abs", x),
    np.tanh: lambda graph, x: graph.op("Tanh", x),
}


def apply_function(graph: Graph, function: Any, features: list[Feature]) -> list[Feature]:
    # HistGradientBoosting checks its numbers in a step of its own.
    if function is None or getattr(function, "func", None) is check_array:
        return features
    if function not in _FUNCTIONS:
        known = ", ".join(each.__name__ for each in _FUNCTIONS)
        raise Refusal(f"it calls {getattr(function, '__name__', function)}, and only NumPy's {known} have a graph")
    return graph.mapped(features, lambda x: _FUNCTIONS[function](graph, x), lambda x, _: function(x), is_exact=False)


@converts(preprocessing.FunctionTransformer)
def _function(graph: Graph, step: Any, features: list[Feature]) -> Result:
    return apply_function(graph, step.func, features)


@converts(preprocessing.PowerTransformer)
def _power(graph: Graph, step: Any, features: list[Feature]) -> Result:
    lambdas = np.asarray(step.lambdas_, FP64)

    def box_cox(logarithm: str, powers: Array) -> str:
        is_zero = np.abs(powers) < np.spacing(1.0)
        raised = graph.op("Sub", graph.op("Exp", graph.op("Mul", logarithm, powers)), 1.0)
        return graph.op("Where", is_zero, logarithm, graph.op("Div", raised, np.where(is_zero, 1, powers)))

    def build(x: str) -> str:
        if step.method == "box-cox":
            return box_cox(graph.op("Log", x), lambdas)
        logarithm = _log1p(graph, graph.op("Abs", x))
        negative = graph.op("Neg", box_cox(logarithm, 2 - lambdas))
        return graph.op("Where", graph.op("Less", x, 0.0), negative, box_cox(logarithm, lambdas))

    def twin(x: Array, position: int) -> Array:
        power = lambdas[position]
        if step.method == "box-cox":
            return np.asarray(boxcox(np.where(x > 0, x, np.nan), power))
        # To the last bit, older versions have a formula of their own.
        return np.asarray(getattr(step, "_yeo_johnson_transform", yeojohnson)(x, power))

    powered = graph.mapped(features, build, twin, is_exact=False)
    return _standard(graph, step._scaler, powered) if step.standardize else powered


def interpolated(graph: Graph, feature: Feature, xs: Array, ys: Array, takes_first: bool = False) -> str:
    """As `numpy.interp`. Where `xs` repeats a value, that one takes the last of its `ys`, or else the first."""
    with np.errstate(all="ignore"):
        slopes = np.concatenate([[0], np.nan_to_num(np.diff(ys) / np.diff(xs), posinf=0, neginf=0), [0]])
    segment = graph.cast(count_below(graph, feature, xs, takes_first), np.int64)
    anchors = (np.append(each, each[-1]) if takes_first else np.append(each[0], each) for each in (xs, ys))
    start_x, start_y = (graph.op("Gather", each, segment) for each in anchors)
    distance = graph.op("Sub", graph.matrix([feature]), start_x)
    return graph.op("Add", graph.op("Mul", graph.op("Gather", slopes, segment), distance), start_y)


@converts(preprocessing.QuantileTransformer)
def _quantiles(graph: Graph, step: Any, features: list[Feature]) -> Result | None:
    if step.output_distribution != "uniform":
        raise Refusal('ONNX has no inverse of the normal distribution; use output_distribution="uniform"')
    quantiles, ranks = np.asarray(step.quantiles_, FP64), step.references_
    note_span(features, quantiles[0], quantiles[-1])

    def build(x: str) -> str:
        both_ways = [
            graph.concat([interpolated(graph, each, quantiles[:, at], ranks, way) for at, each in enumerate(features)])
            for way in (False, True)
        ]
        middle = graph.op("Mul", graph.op("Add", *both_ways), 0.5)
        middle = graph.op("Where", graph.op("Equal", x, quantiles[-1]), 1.0, middle)
        return graph.op("Where", graph.op("Equal", x, quantiles[0]), 0.0, middle)

    def twin(x: Array, position: int) -> Array:
        return np.asarray(step._transform_col(x.copy(), quantiles[:, position], False))

    return graph.mapped(features, build, twin)


@converts(preprocessing.Normalizer)
def _normalizer(graph: Graph, step: Any, features: list[Feature]) -> Result:
    return graph.features(normalized(graph, graph.matrix(features), step.norm), len(features), features[0].is_sparse)


def normalized(graph: Graph, x: str, norm: str) -> str:
    if norm == "l2":
        size = graph.op("Sqrt", graph.row_sum(graph.op("Mul", x, x)))
    else:
        size = graph.op("ReduceSum" if norm == "l1" else "ReduceMax", graph.op("Abs", x), np.array([1]))
    return graph.op("Div", x, graph.op("Where", graph.op("Equal", size, 0.0), 1.0, size))


@converts(preprocessing.PolynomialFeatures)
def _polynomial(graph: Graph, step: Any, features: list[Feature]) -> Result:
    x = graph.matrix(features)
    # One more column, of ones, stands in for the factors that a term of lower degree lacks.
    padded = graph.op("Pad", x, np.array([0, 0, 0, 1]), 1.0)
    degree = max(step.powers_.sum(axis=1).max(), 1)
    factors = np.full((len(step.powers_), degree), len(features))
    for term, powers in zip(factors, step.powers_, strict=True):
        term[: powers.sum()] = np.repeat(np.arange(len(features)), powers)[::-1]
    product = graph.take(padded, factors[:, 0].tolist())
    for position in range(1, degree):
        product = graph.op("Mul", product, graph.take(padded, factors[:, position].tolist()))
    return graph.features(product, len(factors), features[0].is_sparse)


@converts(decomposition.PCA, decomposition.IncrementalPCA, decomposition.TruncatedSVD)
def _projection(graph: Graph, step: Any, features: list[Feature]) -> Result:
    components = np.asarray(step.components_, FP64)
    x = graph.matrix(features)
    if hasattr(step, "mean_"):
        reach = 3 * np.sqrt(step.explained_variance_ @ components**2)
        note_span(features, step.mean_ - reach, step.mean_ + reach)
        x = graph.op("Sub", x, np.asarray(step.mean_, FP64))
    x = graph.op("MatMul", x, components.T)
    if getattr(step, "whiten", False):
        x = graph.op("Div", x, np.maximum(np.sqrt(step.explained_variance_), np.finfo(FP64).eps).astype(FP64))
    return graph.features(x, len(components))
