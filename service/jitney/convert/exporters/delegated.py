"""The steps that have no converter here go to skl2onnx, one at a time, in FP64 where that works."""

import copy
import re
from typing import Any

import numpy as np
import onnx
import onnxruntime
import sklearn.base
from onnx import TensorProto

from .features import FP32, FP64, Feature
from .job import describe
from .names import add_prefix
from .probes import note_span
from .samples import Array, Refusal
from .table_graph import OPSETS, Graph, Prediction, Result

# An FP64 graph may still hold FP32 constants. One that is this close to its source does not.
FP64_ERROR = 1e-10
_BRANCHING = re.compile(r"sklearn\.(tree|ensemble)|xgboost|lightgbm")
_IN_FP32 = re.compile(r"sklearn\.(tree|ensemble\._(forest|gb))")
# Where steps keep rows like those that they were fitted on.
_SAMPLES = ("support_vectors_", "_fit_X", "X_train_", "theta_", "means_", "cluster_centers_")


def delegate(graph: Graph, step: Any, features: list[Feature], title: str, method: str | None = None) -> Result:
    method = method or ("predict" if hasattr(step, "predict") else "transform")
    if "classes_" in vars(step) and np.ndim(step.classes_[0]) == 0:
        # Several of its converters fail on classes that are not integers.
        step = copy.copy(step)
        step.classes_ = np.arange(len(step.classes_))
    rows = np.random.default_rng(0).uniform(0, 2, (8, len(features)))
    model, precision, answers = _working_graph(step, rows)
    graph.delegated.append(title)
    for name in _SAMPLES:
        samples = getattr(step, name, None)
        if isinstance(samples, np.ndarray) and samples.shape[1:] == (len(features),):
            note_span(features, samples.min(axis=0), samples.max(axis=0))
    outputs = _splice(graph, model, graph.matrix(features, precision))

    if method == "transform":
        answer = answers[-1]
        tensor = graph.cast(outputs[-1])
        if answer.dtype.kind == "f" and not _is_fp64(step, rows, answer):
            graph.rounded[tensor] = title
        return graph.features(tensor, answer.shape[1])
    if sklearn.base.is_classifier(step):
        if answers[0].size > len(rows):
            raise Refusal("it gives several labels for each row; use MultiOutputClassifier")
        scores = graph.cast(outputs[-1])
        return Prediction(scores, len(step.classes_), _positions(graph, outputs[0], answers[0], step.classes_))
    if sklearn.base.is_regressor(step):
        width = answers[0].size // len(rows)
        return Prediction(graph.op("Reshape", graph.cast(outputs[0]), np.array([-1, width])), width)
    # skl2onnx adds scores that the model itself does not give, and that could not be compared with anything.
    names = ["label", "scores"] if hasattr(step, "transform") else ["label"]
    return Prediction("", 0, outputs=dict(zip(names, outputs, strict=False)))


def _to_onnx(step: Any, dtype: Any, shape: list[int | None], options: dict[str, Any]) -> onnx.ModelProto:
    from skl2onnx import convert_sklearn
    from skl2onnx.common import data_types
    from skl2onnx.common.exceptions import MissingConverter, MissingShapeCalculator

    kinds = {FP64: data_types.DoubleTensorType, FP32: data_types.FloatTensorType}
    typed = [("x", kinds[dtype](shape))]
    opsets = {"": OPSETS[""], "ai.onnx.ml": 3}
    try:
        model: onnx.ModelProto = convert_sklearn(step, "step", typed, options={id(step): options}, target_opset=opsets)
    except (MissingConverter, MissingShapeCalculator) as error:
        raise Refusal("neither jitney nor skl2onnx has a converter for it, or for a part of it") from error
    # It declares the oldest version of each op that is the same as the one asked for.
    for opset in model.opset_import:
        opset.version = OPSETS.get(opset.domain, opset.version)
    return model


def _splice(graph: Graph, model: onnx.ModelProto, tensor: str) -> list[str]:
    """Adds a model's nodes, fed by `tensor`. Returns the names of its outputs."""
    inner = model.graph
    add_prefix(inner, graph.new_name(""))
    graph.nodes += [onnx.helper.make_node("Identity", [tensor], [inner.input[0].name]), *inner.node]
    graph.constants += inner.initializer
    outputs = [each.name for each in inner.output]
    if tensor in graph.rounded:
        graph.rounded |= dict.fromkeys(outputs, graph.rounded[tensor])
    return outputs


def open_session(model: onnx.ModelProto) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def _working_graph(step: Any, rows: Array) -> tuple[onnx.ModelProto, Any, list[Array]]:
    """skl2onnx writes FP64 graphs that onnxruntime has no kernels for, so each is tried."""
    options = {"zipmap": False} if sklearn.base.is_classifier(step) else {}
    for precision in _precisions(step):
        try:
            model = _to_onnx(step, precision, [None, rows.shape[1]], options)
            return model, precision, open_session(model).run(None, {"x": rows.astype(precision)})
        except (Refusal, ModuleNotFoundError):
            raise
        except Exception as error:
            failure = error
    raise Refusal(f"skl2onnx fails on it: {describe(failure)}")


def _precisions(step: Any) -> list[Any]:
    """skl2onnx's trees take their source's branches only in FP32, and only if nothing is computed before them."""
    parts = [each for each in (step, *step.get_params().values()) if isinstance(each, sklearn.base.BaseEstimator)]
    branching = [each for each in parts if _BRANCHING.match(type(each).__module__)]
    if not branching:
        return [FP64, FP32]
    is_exact = all(_IN_FP32.match(type(each).__module__) for each in branching)
    if not is_exact or any(hasattr(each, "transform") for each in parts[1:]):
        raise Refusal(
            f"only skl2onnx converts it, which would change the branches of its {type(branching[0]).__name__}"
        )
    return [FP32]


def _is_fp64(step: Any, rows: Array, answer: Array) -> bool:
    expected = step.transform(rows)
    expected = np.asarray(expected.toarray() if hasattr(expected, "toarray") else expected)
    return bool(np.abs(answer - expected).max() <= FP64_ERROR * np.abs(expected).max())


def _positions(graph: Graph, labels: str, sample: Array, classes: Array) -> str:
    if sample.dtype.kind in "OU":
        keys: dict[str, Any] = {"keys_strings": [str(each) for each in classes]}
    else:
        keys = {"keys_int64s": [int(each) for each in classes]}
        labels = graph.op("Cast", labels, to=TensorProto.INT64)
    flat = labels if sample.ndim == 1 else graph.op("Reshape", labels, np.array([-1]))
    return graph.op("LabelEncoder", flat, domain="ai.onnx.ml", values_int64s=list(range(len(classes))), **keys)
