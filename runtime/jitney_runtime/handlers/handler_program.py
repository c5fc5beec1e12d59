"""The program that calls a handler.py."""

import inspect
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from jitney_runtime.core.code import ANSWER, ROW, UPLOAD, holding
from jitney_runtime.core.errors import LoadError
from jitney_runtime.handlers.answers import as_json
from jitney_runtime.handlers.messages import Failure, Tensors
from jitney_runtime.handlers.program import Link, import_file, in_halves

METHODS = ("preprocess", "predict", "postprocess")
ONLY_INPUT = ""  # the name of an array that preprocess gives with none

_decode = msgspec.json.Decoder().decode


class Program:
    def __init__(self, link: Link, arguments: dict[str, Any]) -> None:
        self._link, path = link, Path(arguments["file"])
        kind = getattr(import_file(path), "Handler", None)
        if not callable(kind):
            raise LoadError(f"{path} has no class named Handler")
        self._handler: Any = kind(path.parent) if inspect.signature(kind).parameters else kind()
        self.report = [name for name in METHODS if getattr(self._handler, name, None) is not None]
        for name in self.report:
            if inspect.iscoroutinefunction(getattr(self._handler, name)):
                raise LoadError(f"{path}: {name} is async, and a handler's methods are plain functions")

    def run(self, verb: str, requests: list[Tensors]) -> Sequence[Tensors | Failure]:
        if verb == "predict":
            return in_halves(self._predict, requests, self._link.failure)
        step = self._preprocess if verb == "preprocess" else self._postprocess
        results: list[Tensors | Failure] = []
        for request in requests:
            try:
                results.append(step(request))
            except Exception as error:
                results.append(self._link.failure(error))
        return results

    def close(self) -> None:
        """A handler has no method for this."""

    def _predict(self, requests: list[Tensors]) -> list[Tensors | Failure]:
        # The rows are read anew for each try, since the last may have changed them.
        handler, rows = self._handler, list(map(_row, requests))
        if "preprocess" in self.report:
            rows = list(map(handler.preprocess, rows))
        answers = _listed(handler.predict(rows))
        if len(answers) != len(requests):
            raise TypeError(f"predict must give one answer for each row, and gave {len(answers)} for {len(requests)}")
        if "postprocess" in self.report:
            # Each is written before the next is made, since they may be one object.
            return [self._answer(handler.postprocess(*each)) for each in zip(answers, map(_row, requests), strict=True)]
        return list(map(self._answer, answers))

    def _preprocess(self, request: Tensors) -> Tensors:
        given = self._handler.preprocess(_row(request))
        if given is None:
            raise TypeError("preprocess must give arrays by name, and gave None")
        named = given if isinstance(given, Mapping) else {ONLY_INPUT: given}
        # Copies, since the handler may fill the same array for the next row.
        return {str(name): _as_array(name, value) for name, value in named.items()}

    def _postprocess(self, request: Tensors) -> Tensors:
        outputs = {name: array for name, array in request.items() if name not in (ROW, UPLOAD)}
        return {ANSWER: holding(as_json(self._handler.postprocess(outputs, _row(request))))}

    def _answer(self, answer: Any) -> Tensors | Failure:
        try:
            return {ANSWER: holding(as_json(answer))}
        except TypeError as error:
            return self._link.failure(error)


def _row(request: Tensors) -> Any:
    if ROW not in request:
        return request[UPLOAD].item()
    text = request[ROW].item()
    try:
        return _decode(text)
    except ValueError:
        return json.loads(text)  # it also reads NaN and Infinity


def _listed(answers: Any) -> Sequence[Any]:
    if type(answers) is list:
        return answers
    # Going through one of these would give its keys, letters or columns, which may well be as many as the rows.
    is_misleading = isinstance(answers, Mapping | str | bytes | set) or hasattr(answers, "columns")
    if is_misleading or not hasattr(answers, "__iter__"):
        raise TypeError(f"predict must give a list of answers, and gave {type(answers).__name__}")
    return list(answers)


def _as_array(name: str, value: Any) -> Any:
    array = np.asarray(value)
    if array.dtype.kind not in "OSU":
        return array.astype(array.dtype.newbyteorder("=")) if not array.dtype.isnative else array.copy()
    # From the value itself, since NumPy would make texts of the numbers among texts.
    array = np.array(value, object)
    if others := {type(each).__name__ for each in array.flat if not isinstance(each, str)}:
        raise ValueError(f'input "{name}": expected numbers alone or texts alone, got {min(others)}')
    return array
