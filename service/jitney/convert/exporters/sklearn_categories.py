"""scikit-learn's encoders. The fitted step is asked what each category becomes, so its options need no reading here."""

import warnings
from typing import Any

import numpy as np
import pandas
from sklearn import preprocessing

from .features import FP64, Feature, is_gap
from .probes import unseen_category
from .samples import Array
from .table_graph import Graph, Result, converts
from .trees import count_below

# Categories in each call of the encoder, whose answer may be a dense square.
AT_ONCE = 512
NO_CODE = -1.0


@converts(preprocessing.OneHotEncoder)
def _one_hot(graph: Graph, step: Any, features: list[Feature]) -> Result:
    encoded, start = [], 0
    is_sparse = step.sparse_output if hasattr(step, "sparse_output") else step.sparse  # its name before 1.2
    for position, (feature, width) in enumerate(zip(features, step._n_features_outs, strict=True)):

        def code(answers: Array, own: slice = slice(start, start + width)) -> Array:
            rows, columns = answers[:, own].nonzero()
            codes = np.full(answers.shape[0], NO_CODE)
            codes[rows] = columns
            return codes

        encoded += _indicators(graph, _encoded(graph, step, position, feature, code), width, is_sparse)
        start += width
    return encoded


@converts(preprocessing.OrdinalEncoder)
def _ordinal(graph: Graph, step: Any, features: list[Feature]) -> Result:
    return _some_for_each(graph, step, features, 1)


def _by_target(graph: Graph, step: Any, features: list[Feature]) -> Result:
    return _some_for_each(graph, step, features, len(step.encodings_) // len(features))


# It came with scikit-learn 1.3, and a pickle is converted by the version that wrote it.
if hasattr(preprocessing, "TargetEncoder"):
    converts(preprocessing.TargetEncoder)(_by_target)


@converts(preprocessing.KBinsDiscretizer)
def _bins(graph: Graph, step: Any, features: list[Feature]) -> Result:
    def binned(feature: Feature, edges: Array) -> list[Feature]:
        inner = np.asarray(edges[1:-1], FP64)
        (code,) = graph.mapped(
            [feature],
            lambda _: count_below(graph, feature, inner),
            lambda x, _: np.asarray(np.digitize(x, inner), FP64),
        )
        return [code] if step.encode == "ordinal" else _indicators(graph, code, len(edges) - 1, step.encode == "onehot")

    return [each for pair in zip(features, step.bin_edges_, strict=True) for each in binned(*pair)]


def _some_for_each(graph: Graph, step: Any, features: list[Feature], count: int) -> list[Feature]:
    def output(index: int) -> Feature:
        return _encoded(graph, step, index // count, features[index // count], lambda answers: answers[:, index])

    return [output(index) for index in range(count * len(features))]


def _indicators(graph: Graph, code: Feature, width: int, is_sparse: bool) -> list[Feature]:
    tensor = graph.cast(graph.op("Equal", code.tensor, np.arange(width, dtype=FP64)))

    def indicator(index: int) -> Feature:
        of_raw = (lambda raw: (code.values(raw) == index).astype(FP64)) if code.column else None
        return Feature(tensor, index, width, code.column, of_raw, indicates=(code, index), is_sparse=is_sparse)

    return [indicator(index) for index in range(width)]


def _encoded(graph: Graph, step: Any, position: int, feature: Feature, read: Any) -> Feature:
    """`read` picks one number for each row from the step's answer."""
    categories = step.categories_[position]
    known = [each for each in categories.tolist() if not is_gap(each)]
    gaps = [each for each in categories.tolist() if is_gap(each)]
    if (column := feature.column) and feature.is_raw:
        if categories.dtype == object:
            column.source_type = "object"
        if gaps == [None]:
            # A gap was None when it was fitted, which an imputer that looks for NaN lets through.
            column.gap = None

    def ask(values: list[Any]) -> list[float]:
        columns = {at: each[:1].repeat(len(values)) for at, each in enumerate(step.categories_)}
        columns[position] = np.array(values, None if categories.dtype.kind in "biuf" else object)
        rows = pandas.DataFrame({at: pandas.Series(each, dtype=_pandas_type(each)) for at, each in columns.items()})
        rows.columns = getattr(step, "feature_names_in_", rows.columns)
        with warnings.catch_warnings(action="ignore"):
            answers = step.transform(rows)
        return [float(each) for each in read(answers if hasattr(answers, "tocsr") else np.asarray(answers))]

    def ask_if_taken(value: Any) -> float | None:
        try:
            return ask([value])[0]
        except (ValueError, TypeError):
            return None

    codes = [code for start in range(0, len(known), AT_ONCE) for code in ask(known[start : start + AT_ONCE])]
    gap, other = ask_if_taken(gaps[-1] if gaps else np.nan), ask_if_taken(unseen_category(known))
    return graph.looked_up(feature, dict(zip(known, codes, strict=True)), gap, other)


def _pandas_type(values: Array) -> Any:
    """Left to itself, pandas would take objects for text, and None in them for NaN."""
    return values.dtype if values.dtype.kind in "biuf" else object
