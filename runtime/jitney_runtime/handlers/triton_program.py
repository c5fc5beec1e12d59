"""Runs a model.py as Triton's Python backend would, in that model's own process."""

import importlib
import inspect
import json
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitney_runtime.core.envelope import Envelope
from jitney_runtime.core.errors import LoadError, quote
from jitney_runtime.handlers import triton_utils
from jitney_runtime.handlers.messages import Failure, Tensors
from jitney_runtime.handlers.program import Link, batches_in, in_halves, words_of
from jitney_runtime.handlers.triton_completion import ModelConfig
from jitney_runtime.handlers.triton_utils import InferenceRequest, InferenceResponse, Tensor, TritonError

# By the HTTP status that Triton gives each code.
_KINDS: dict[Any, Any] = {
    TritonError.INTERNAL: "error",
    TritonError.NOT_FOUND: "not_found",
    TritonError.UNAVAILABLE: "unavailable",
    TritonError.UNSUPPORTED: "unsupported",
}
_CODES = {kind: code for code, kind in _KINDS.items()} | {"invalid": TritonError.INVALID_ARG}

Shapes = tuple[list[int], list[int]]  # a tensor's, before and after a `reshape`


class Program:
    def __init__(self, link: Link, arguments: dict[str, Any]) -> None:
        self._link, path = link, Path(arguments["path"])
        server = triton_utils._server
        server.model_dir, server.log, server.call = str(path.parent), link.log, self._call
        sys.modules["triton_python_backend_utils"] = triton_utils
        model_class = _model_class(path, arguments["args"]["model_version"])
        self.report = config = _completed(model_class, arguments["config"])

        is_batched = arguments["may_batch"] and "dynamic_batching" in config
        self._most_rows = max(1, config["max_batch_size"]) if is_batched else 1
        self._plain = Envelope(outputs=tuple(each["name"] for each in config["output"]))
        self._declared = set(self._plain.outputs)
        self._texts = [each["name"] for each in config["input"] if each["data_type"] == "TYPE_STRING"]
        self._inward = _reshapes(config, "input")
        self._outward = {name: (inner, outer) for name, (outer, inner) in _reshapes(config, "output").items()}

        self._model = model_class()
        if hasattr(self._model, "initialize"):
            own = arguments["instances"][link.instance]
            self._model.initialize({"model_config": json.dumps(config), **own, **arguments["args"]})

    def run(self, verb: str, requests: list[Tensors]) -> Sequence[Tensors | Failure]:
        batch = list(zip(requests, self._link.envelopes, strict=True))
        if self._most_rows == 1:
            batches = [[each] for each in batch]
        else:
            rows = [len(next(iter(inputs.values()))) if inputs else 1 for inputs in requests]
            batches = [batch[span] for span in batches_in(rows, self._most_rows)]
        return [result for each in batches for result in in_halves(self._execute, each, self._failure)]

    def close(self) -> None:
        if hasattr(self._model, "finalize"):
            self._model.finalize()

    def _execute(self, batch: list[tuple[Tensors, Envelope | None]]) -> list[Tensors | Failure]:
        # A batch that raises is run again in halves, and the code may have written to its inputs by then.
        must_copy = len(batch) > 1
        responses = self._model.execute([self._request(inputs, envelope, must_copy) for inputs, envelope in batch])
        if not isinstance(responses, list):
            raise TypeError(f"execute must return a list of InferenceResponse, got {type(responses).__name__}")
        if len(responses) != len(batch):
            raise TypeError(f"execute must return one response a request, and gave {len(responses)} for {len(batch)}")
        return list(map(self._result, responses))

    def _request(self, inputs: Tensors, envelope: Envelope | None, must_copy: bool) -> InferenceRequest:
        if self._texts or self._inward:
            inputs = {name: _as_bytes(array) for name, array in inputs.items()}
            inputs |= {
                name: _reshaped(inputs[name], *shapes) for name, shapes in self._inward.items() if name in inputs
            }
        if envelope is None:
            envelope = self._plain
        elif not envelope.outputs:
            envelope = Envelope(envelope.id, envelope.parameters, self._plain.outputs, envelope.timeout)
        request = object.__new__(InferenceRequest)  # its constructor is for users, and checks what they give
        request._inputs = [Tensor(name, array.copy() if must_copy else array) for name, array in inputs.items()]
        request._envelope, request._model, request._version = envelope, "", -1
        return request

    def _result(self, response: InferenceResponse) -> Tensors | Failure:
        if not isinstance(response, InferenceResponse):
            raise TypeError(f"execute must return a list of InferenceResponse, and it holds {type(response).__name__}")
        if (error := response._error) is not None:
            return Failure(error.message(), _KINDS.get(error.code(), "invalid"))
        outputs = {}
        for tensor in response._tensors:
            name, array = tensor._name, tensor._array
            if name in outputs:
                return Failure(f"the model gave its output {quote(name)} twice")
            if name in self._outward:
                array = _reshaped(array, *self._outward[name])
            if name in self._declared:
                # A copy, since a later call of `execute` may write to the same array before this one is sent.
                outputs[name] = _as_texts(array) if array.dtype.kind in "OS" else np.array(array)
        return outputs

    def _failure(self, error: Exception) -> Failure:
        self._link.log_traceback(error)
        return Failure(f"{type(error).__name__}: {words_of(error)}")

    def _call(self, request: InferenceRequest) -> InferenceResponse:
        model, envelope = request._model, request._envelope
        inputs = {tensor.name(): _as_texts(tensor.as_numpy()) for tensor in request.inputs()}
        if len(inputs) < len(request.inputs()):
            return _failed_call(model, Failure("an input is given twice", "invalid"))
        version = None if request._version == -1 else str(request._version)
        result = self._link.call(model, version, inputs, envelope)
        if isinstance(result, Failure):
            return _failed_call(model, result)
        if missing := [name for name in envelope.outputs if name not in result]:
            return _failed_call(model, Failure(f"it gave no output {quote(missing[0])}", "invalid"))
        return InferenceResponse([Tensor(name, _as_bytes(result[name])) for name in envelope.outputs or result])


def _failed_call(model: str, failure: Failure) -> InferenceResponse:
    return InferenceResponse(error=TritonError(f"calling {quote(model)}: {failure.message}", _CODES[failure.kind]))


def _model_class(path: Path, version: str) -> Any:
    # As in Triton, the version's folder is a package, so relative imports work too.
    package = sys.modules[version] = ModuleType(version)
    package.__path__ = [str(path.parent)]
    model_class = getattr(importlib.import_module(f"{version}.{path.stem}"), "TritonPythonModel", None)
    if not callable(execute := getattr(model_class, "execute", None)):
        raise LoadError(f"{path} needs a class TritonPythonModel with a method execute")
    if inspect.iscoroutinefunction(execute):
        raise LoadError(f"{path}: jitney does not support `async def execute`; use a plain def, and exec")
    return model_class


def _completed(model_class: Any, config: dict[str, Any]) -> dict[str, Any]:
    """The server checks it once the load has ended."""
    if not hasattr(model_class, "auto_complete_config"):
        return config
    result = model_class.auto_complete_config(ModelConfig(config))
    if not isinstance(result, ModelConfig):
        raise LoadError(
            f"auto_complete_config must return the ModelConfig that it is given, got {type(result).__name__}"
        )
    return result.as_dict()


def _reshapes(config: dict[str, Any], role: str) -> dict[str, Shapes]:
    batch = [-1] if config["max_batch_size"] else []
    return {
        each["name"]: ([*batch, *each["dims"]], [*batch, *each["reshape"]["shape"]])
        for each in config[role]
        if "reshape" in each
    }


def _reshaped(array: NDArray[Any], given: list[int], wanted: list[int]) -> NDArray[Any]:
    """Variable axes correspond in order. An output of some other shape is left as it is."""
    if array.ndim != len(given):
        return array
    variable = iter([size for size, stated in zip(array.shape, given, strict=True) if stated == -1])
    shape = [next(variable) if size == -1 else size for size in wanted]
    return array.reshape(shape) if math.prod(shape) == array.size else array


def _as_bytes(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.kind != "O":
        return array
    return np.array([each.encode() if isinstance(each, str) else each for each in array.flat], object).reshape(
        array.shape
    )


def _as_texts(array: NDArray[Any]) -> NDArray[Any]:
    """The server's strings are str, but for those that are not UTF-8."""
    if array.dtype.kind not in "OS":
        return array
    return np.array(list(map(_as_text, array.ravel().tolist())), object).reshape(array.shape)


def _as_text(element: object) -> str | bytes:
    data = bytes(element) if isinstance(element, bytes) else str(element).encode()
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data
