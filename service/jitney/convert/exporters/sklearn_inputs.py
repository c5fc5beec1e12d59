"""A scikit-learn model declares no inputs. They are read off the steps that see them first, as are likely values."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from .samples import Array, Input, Refusal, Trial

TEXT, INT64, FP32 = np.dtype(object), np.dtype("int64"), np.dtype("float32")
# Rows cost little here, and each reaches only one leaf of a tree.
MORE_ROWS = 20


@dataclass(frozen=True)
class Table:
    inputs: list[Input]
    columns: list[Any]  # of the data frame that the model takes; none if it takes an array
    is_by_column: bool = False  # one input for each column in use, or else one for the whole table


def unwrapped(model: Any) -> Any:
    return getattr(model, "best_estimator_", model)


def steps_within(model: Any) -> Iterator[Any]:
    yield model
    parts = []
    if isinstance(model, FeatureUnion):
        parts = model.transformer_list
    elif isinstance(model, Pipeline):
        parts = model.steps
    elif isinstance(model, ColumnTransformer):
        parts = model.transformers_
    for part in parts:
        yield from steps_within(part[1])


def read_table(model: Any) -> Table:
    first, names = _first_reader(model), list(getattr(model, "feature_names_in_", []))
    if isinstance(first, CountVectorizer):
        return Table([Input("text", TEXT, (None,), partial(_texts, first))], [])
    if not hasattr(first, "n_features_in_"):
        raise Refusal(f"its first step, {type(first).__name__}, takes neither a table nor text")
    columns = _columns(first, names or [f"x{index}" for index in range(first.n_features_in_)])
    kinds = {column.dtype for column in columns.values()}
    if isinstance(first, ColumnTransformer) and (names or len(kinds) > 1):
        labels = names or list(range(first.n_features_in_))
        # skl2onnx finds a column that was chosen by number by counting the inputs, so then none may be left out.
        used = _used_names(first) if names else None
        return Table([each for each in columns.values() if used is None or each.name in used], labels, True)
    if len(kinds) > 1:
        raise Refusal("its columns are of several types; put a ColumnTransformer first, with a step for each type")
    whole = partial(_side_by_side, list(columns.values()))
    return Table([Input("x", kinds.pop(), (None, len(columns)), whole)], names)


def _first_reader(model: Any) -> Any:
    """The first step that shows what its input is like. An imputer does only if it stands alone."""
    if isinstance(model, FeatureUnion):
        return _first_reader(model.transformer_list[0][1])
    if not isinstance(model, Pipeline):
        return model
    steps = [step for _, step in model.steps if step not in (None, "passthrough")]
    return _first_reader(next((step for step in steps if not isinstance(step, SimpleImputer)), steps[0]))


def _columns(reader: Any, names: list[str]) -> dict[str, Input]:
    if not isinstance(reader, ColumnTransformer):
        return {name: _column(reader, position, name) for position, name in enumerate(names)}
    columns = {name: _column(None, 0, name) for name in names}
    # Reversed, so that the first step to read a column decides.
    for _, step, chosen in reversed(reader.transformers_):
        if step != "drop" and (own := _chosen_names(chosen, names)):
            columns |= _columns(_first_reader(step), own)
    return columns


def _chosen_names(chosen: Any, names: list[str]) -> list[str]:
    if isinstance(chosen, slice):
        return names[chosen]
    listed = np.atleast_1d(np.array(chosen if np.isscalar(chosen) else list(chosen)))
    if not listed.size or listed.dtype.kind in "OU":
        return [str(name) for name in listed]
    return [str(name) for name in np.array(names)[listed]]


def _used_names(reader: Any) -> set[str] | None:
    """None if a column is chosen in any other way than by its name."""
    chosen = [columns for _, step, columns in reader.transformers_ if step != "drop"]
    used = [name for each in chosen for name in ([each] if np.isscalar(each) or isinstance(each, slice) else each)]
    return set(map(str, used)) if all(isinstance(name, str) for name in used) else None


def _column(reader: Any, position: int, name: str) -> Input:
    if isinstance(reader, CountVectorizer):
        return Input(name, TEXT, (None, 1), lambda trial: _texts(reader, trial)[:, None])
    if hasattr(reader, "categories_"):
        known = np.array([each for each in reader.categories_[position] if each is not None and each == each])
        dtype = {"U": TEXT, "f": FP32}.get(known.dtype.kind, INT64)
        return Input(name, dtype, (None, 1), lambda trial: trial.random.choice(known, _shape(trial)).astype(dtype))
    return Input(name, FP32, (None, 1), lambda trial: _numbers(reader, position, trial).astype(FP32))


def _shape(trial: Trial) -> tuple[int, int]:
    return 1 if trial.rows == 1 else trial.rows * MORE_ROWS, 1


def _numbers(reader: Any, position: int, trial: Trial) -> Array:
    if isinstance(reader, StandardScaler) and reader.mean_ is not None and reader.scale_ is not None:
        return np.asarray(trial.random.normal(reader.mean_[position], reader.scale_[position], _shape(trial)))
    if isinstance(reader, MinMaxScaler):
        return np.asarray(trial.random.uniform(reader.data_min_[position], reader.data_max_[position], _shape(trial)))
    # Nothing shows the data's scale. Positive, since some steps take logarithms.
    return np.asarray(10 ** trial.random.uniform(-1.5, 1.5, _shape(trial)))


def _texts(vectorizer: Any, trial: Trial) -> Array:
    words = trial.random.choice(sorted(vectorizer.vocabulary_), (_shape(trial)[0], trial.length // 3))
    return np.array([" ".join(row).capitalize() + "." for row in words], TEXT)


def _side_by_side(columns: list[Input], trial: Trial) -> Array:
    return np.hstack([column.random(trial) for column in columns])
