"""A handler's `predict` as a pipeline's step: tensors go to it as records, and its answers come back as tensors."""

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
        self.description: Description = replace(engine.description, signature=signature, layout=layout, handler=None)
        self._engine = engine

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
        ticket = self._engine.submit([structs.replace(request, items=items)], partial(self._on_answers, on_done))
        return _Only(ticket)

    def _on_answers(self, on_done: Callable[[Result], None], _: Sequence[int], results: Sequence[Result]) -> None:
        (result,) = results
        if not isinstance(result, Exception):
            try:
                result = [self._as_tensors([json.loads(each[ANSWER].item()) for each in result])]
            except JitneyError as error:
                result = error.with_traceback(None)
        on_done(result)

    def _as_tensors(self, answers: list[Any]) -> Tensors:
        specs = self.description.signature.outputs
        if len(specs) == 1:
            answers = [each if isinstance(each, dict) else dict.fromkeys(specs, each) for each in answers]
        if not all(isinstance(each, dict) and each.keys() >= specs.keys() for each in answers):
            raise CodeError(f"as a step, predict must give each row's {quote_all(specs)} by name")
        return {name: _as_array([each[name] for each in answers], spec) for name, spec in specs.items()}


class _Only:
    def __init__(self, ticket: Ticket) -> None:
        self._ticket = ticket

    def cancel(self) -> None:
        self._ticket.cancel(0)


def _as_array(values: list[Any], spec: TensorSpec) -> Array:
    array = np.array(values, object)
    flat = array.ravel().tolist()
    if spec.datatype.is_float:
        flat = [_NON_FINITE.get(each, each) if isinstance(each, str) else each for each in flat]
    try:
        if not set(map(type, flat)) <= ({str} if spec.datatype is BYTES else {bool, int, float}):
            raise InvalidRequestError(f"its values must all be {spec.datatype.name}, in rows of one shape")
        return array if spec.datatype is BYTES else converted(np.array(flat).reshape(array.shape), spec)
    except InvalidRequestError as error:
        raise CodeError(f"output {quote(spec.name)}, from predict: {error}") from None
