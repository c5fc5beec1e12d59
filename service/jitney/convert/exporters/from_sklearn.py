"""Pickled scikit-learn estimators and pipelines, through skl2onnx."""

import warnings
from typing import Any

import joblib
import numpy as np
import onnx
import pandas
import sklearn.base
import sklearn.exceptions
from skl2onnx import convert_sklearn
from skl2onnx.common import data_types
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.utils.validation import check_is_fitted

from .job import Job, describe, run, write_labels
from .names import rename
from .samples import Array, Input, Refusal
from .sklearn_inputs import Table, read_table, steps_within, unwrapped

_TENSOR_TYPES = {"f": data_types.FloatTensorType, "i": data_types.Int64TensorType, "O": data_types.StringTensorType}
# skl2onnx's own reading of scikit-learn's default pattern splits words at every letter outside ASCII.
_WORDS = {r"(?u)\b\w\w+\b": r"[\pL\pN_][\pL\pN_]+"}


def export(job: Job) -> None:
    model = unwrapped(_load(job))
    table = read_table(model)
    is_classifier = sklearn.base.is_classifier(model)
    options: dict[int, dict[str, Any]] = {id(model): {"zipmap": False}} if is_classifier else {}
    for step in steps_within(model):
        if isinstance(step, CountVectorizer) and step.token_pattern in _WORDS:
            options[id(step)] = {"tokenexp": _WORDS[step.token_pattern]}
    converted = convert_sklearn(model, "model", [_typed(each) for each in table.inputs], options=options)

    methods = [name for name in ("predict", "predict_proba" if is_classifier else "transform") if hasattr(model, name)]
    # skl2onnx adds scores that the model itself does not give, and that could not be compared with anything.
    del converted.graph.output[len(methods) :]
    outputs = converted.graph.output
    rename(converted.graph, converted.graph.input, [each.name for each in table.inputs])

    def answer(arrays: list[Array]) -> list[Array]:
        given = _as_given_to_fit(table, arrays)
        return [_shaped_like(getattr(model, name)(given), each) for name, each in zip(methods, outputs, strict=False)]

    job.record(table.inputs, answer)
    onnx.save(converted, job.onnx_file)
    if is_classifier and len(outputs) > 1 and np.ndim(model.classes_[0]) == 0:
        write_labels(job.folder, model.classes_)


def _load(job: Job) -> Any:
    with warnings.catch_warnings():
        # Another version may fail on the pickle, or misread it.
        warnings.filterwarnings("error", "Trying to unpickle estimator")
        try:
            model = joblib.load(job.source)
        except UserWarning as warning:
            if version := getattr(warning, "original_sklearn_version", None):
                job.ask_for(f"scikit-learn=={version}")
            raise Refusal(f"it was saved by scikit-learn {version or 'of another version'}") from warning
        except ModuleNotFoundError:
            raise
        except Exception as error:
            raise Refusal(f"it cannot be unpickled: {describe(error)}") from error
    if not isinstance(model, sklearn.base.BaseEstimator):
        raise Refusal(f"it holds a {type(model).__name__}, not a scikit-learn estimator or pipeline")
    check_is_fitted(model)
    return model


def _typed(described: Input) -> tuple[str, Any]:
    return described.name, _TENSOR_TYPES[described.dtype.kind](list(described.shape))


def _as_given_to_fit(table: Table, arrays: list[Array]) -> Any:
    if table.is_by_column:
        used = {each.name: array[:, 0] for each, array in zip(table.inputs, arrays, strict=True)}
        return pandas.DataFrame({name: used.get(str(name), 0) for name in table.columns})
    return pandas.DataFrame(arrays[0], columns=table.columns) if table.columns else arrays[0]


def _shaped_like(answer: Any, output: onnx.ValueInfoProto) -> Array:
    """skl2onnx gives dense tensors, and a column where scikit-learn gives a vector."""
    array = np.asarray(answer.toarray() if hasattr(answer, "toarray") else answer)
    return array[:, None] if array.ndim == 1 and len(output.type.tensor_type.shape.dim) == 2 else array


if __name__ == "__main__":
    run(export)
