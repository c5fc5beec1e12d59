"""A model with a handler as a pipeline's step: tensors go to it as records, and its answers come back as tensors."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from msgspec import structs

from jitney_runtime.core.code import ANSWER, ROW, holding
from jitney_runtime.core.datatypes import BYTES, Array, Tensors
from jitney_runtime.core.description import Description
from jitney_runtime.core.engine import Cancellable, Engine, Lease, OnDone, OneByOne, Snapshot, Ticket
from jitney_runtime.core.errors import CodeError, InvalidRequestError, JitneyError, quote, quote_all
from jitney_runtime.core.layout import Layout
from jitney_runtime.core.request import Request, Result
from jitney_runtime.core.signature import Signature, TensorSpec
from jitney_runtime.handlers.handled import converted

_NON_FINITE = {"NaN": np.nan, "Infinity": np.inf, "-Infinity": -np.inf}


class HandlerStep:
    """To a pipeline, an engine with this signature, whose rows are on the first axis."""

    def __init__(self, engine: Engine, signature: Signature) -> None:
        layout = Layout(dict.fromkeys(signature.inputs, 0), dict.fromkeys(signature.outputs, 0))
        inner = engine.description
        assert inner.handler is not None
        self.description: Description = replace(
            inner,
            signature=signature,
            layout=layout,
            handler=None,
            example=None if inner.handler.reads else inner.example,
            labels={} if inner.handler.answers else inner.labels,
        )
        self._engine, self._handler = engine, inner.handler

    def check_room(self, priority: int | None = None) -> None:
        self._engine.check_room(priority)

    def lease(self) -> Lease:
        return self._engine.lease()

    def submit(self, group: Sequence[Request], on_done: OnDone) -> Ticket:
        return OneByOne(self._start, group, on_done)

    def snapshot(self) -> Snapshot:
        return self._engine.snapshot()

    def close(self) -> None:
        """It does not own the handler."""

    def _start(self, request: Request, on_done: Callable[[Result], None]) -> Cancellable:
        (inputs,) = request.items
        counts = {array.shape[:1] for array in inputs.values()}
        if len(counts) > 1 or counts & {(), (0,)}:
            shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in inputs.items())
            raise InvalidRequestError(f"a handler's inputs need one or more rows, as many in each; got {shapes}")
        lines = zip(*(array.tolist() for array in inputs.values()), strict=True)
        items = [{ROW: holding(json.dumps(dict(zip(inputs, line, strict=True))).encode())} for line in lines]
        if not self._handler.reads:
            items = [
                item | {name: array[row : row + 1] for name, array in inputs.items()} for row, item in enumerate(items)
            ]
        ticket = self._engine.submit([structs.replace(request, items=items)], partial(self._on_answers, on_done))
        return _Only(ticket)

    def _on_answers(self, on_done: Callable[[Result], None], _: Sequence[int], results: Sequence[Result]) -> None:
        (result,) = results
        if type(result) is CodeError:
            names = quote_all(self.description.signature.inputs)
            result = CodeError(f"{result} (as a step, the handler's row is an object with {names})")
        elif not isinstance(result, Exception):
            try:
                result = [self._as_tensors(result) if self._handler.answers else _joined(result)]
            except JitneyError as error:
                result = error.with_traceback(None)
        on_done(result)

    def _as_tensors(self, rows: Sequence[Tensors]) -> Tensors:
        answers, specs = [json.loads(each[ANSWER].item()) for each in rows], self.description.signature.outputs
        if len(specs) == 1:
            answers = [each if isinstance(each, dict) else dict.fromkeys(specs, each) for each in answers]
        if not all(isinstance(each, dict) and each.keys() >= specs.keys() for each in answers):
            raise CodeError(f"as a step, the handler must give each row's {quote_all(specs)} by name")
        return {name: _as_array([each[name] for each in answers], spec) for name, spec in specs.items()}


class _Only:
    def __init__(self, ticket: Ticket) -> None:
        self._ticket = ticket

    def cancel(self) -> None:
        self._ticket.cancel(0)


def _joined(rows: Sequence[Tensors]) -> Tensors:
    """The model's own outputs, from a run for each row."""
    for name, first in rows[0].items():
        if len(rows) > 1 and any(row[name].shape != first.shape or first.shape[:1] != (1,) for row in rows):
            raise InvalidRequestError(f"output {quote(name)} must have one shape for all rows; send them one by one")
    return rows[0] if len(rows) == 1 else {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}


def _as_array(values: list[Any], spec: TensorSpec) -> Array:
    array = np.array(values, object)
    flat = array.ravel().tolist()
    if spec.datatype.is_float:
        flat = [_NON_FINITE.get(each, each) if isinstance(each, str) else each for each in flat]
    kinds = set(map(type, flat))
    try:
        if not kinds <= ({str} if spec.datatype is BYTES else {bool, int, float}):
            raise InvalidRequestError(f"its values must all be {spec.datatype.name}, in rows of one shape")
        if spec.datatype is BYTES:
            return array
        typed = converted(np.array(flat).reshape(array.shape), spec)
        if kinds == {int} and typed.ravel().tolist() != flat:
            raise InvalidRequestError(f"{spec.datatype.name} would round its whole numbers")
        return typed
    except InvalidRequestError as error:
        raise CodeError(
            f"output {quote(spec.name)}, from the handler: {error}; the pipeline's config.pbtxt can state another type"
        ) from None
