"""Keeps a stateful model's state between the requests of each sequence."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from jitney_runtime.batching.batcher import Batcher, clock
from jitney_runtime.config.model_yaml import SequenceConfig
from jitney_runtime.core.datatypes import BYTES, Tensors
from jitney_runtime.core.engine import Cancellable, Start
from jitney_runtime.core.errors import (
    ExpiredError,
    InvalidRequestError,
    JitneyError,
    LoadError,
    OverloadedError,
    UnknownSequenceError,
    quote,
    quote_all,
    suggest,
)
from jitney_runtime.core.request import Request, Result
from jitney_runtime.core.signature import Signature


@dataclass(eq=False)
class _Sequence:
    id: int | str
    state: Tensors | None = None  # None before the first answer, and after the last
    steps: "deque[_Step]" = field(default_factory=deque)  # only the first is with the batcher
    idle_timer: asyncio.TimerHandle | None = None


@dataclass(eq=False)
class _Step:
    owner: "Sequences"
    sequence: _Sequence
    request: Request
    on_done: Callable[[Result], None]
    arrival: float
    job: Cancellable | None = None  # None while it waits for the steps before it
    timer: asyncio.TimerHandle | None = None

    def cancel(self) -> None:
        self.owner.cancel(self)


class Sequences:
    """A sequence's state moves on only when a step is answered, so a failed or cancelled step can be sent again."""

    def __init__(
        self, config: SequenceConfig, signature: Signature, batcher: Batcher, enqueue: Start, sample: Tensors | None
    ) -> None:
        layout = batcher.collator.layout
        self._state_axes = layout.input_axes if layout else _steady_axes(config, signature, batcher, sample)
        self._config = config
        self._signature = signature
        self._from_caller = signature.without_inputs(config.state)
        self._batcher = batcher
        self._enqueue = enqueue
        self._live: dict[int | str, _Sequence] = {}

    def __len__(self) -> int:
        return len(self._live)

    def forget(self, sequence_id: int | str) -> None:
        """It has started anew on another version."""
        sequence = self._live.get(sequence_id)
        if sequence and not sequence.steps and sequence.idle_timer:
            sequence.idle_timer.cancel()
            del self._live[sequence_id]

    def submit(self, request: Request, on_done: Callable[[Result], None]) -> Cancellable:
        if request.sequence_id is None:
            raise InvalidRequestError(
                f"the model keeps state ({quote_all(self._config.state)}), so a request needs the parameter sequence_id"
            )
        if len(request.items) != 1:
            raise InvalidRequestError("a sequence's request has one item")
        self._from_caller.check(request.items[0])
        sequence = self._live.get(request.sequence_id) or self._open(request.sequence_id, request)
        step = _Step(self, sequence, request, on_done, clock())
        if sequence.steps:
            self._batcher.policy.hold(_nbytes(step), request.priority)
            if request.timeout is not None:
                step.timer = asyncio.get_running_loop().call_later(request.timeout, self._expire, step)
        else:
            self._start(step, admitted=False)
        sequence.steps.append(step)
        self._live[sequence.id] = sequence
        if sequence.idle_timer:
            sequence.idle_timer.cancel()
        return step

    def cancel(self, step: _Step) -> None:
        if step not in step.sequence.steps:
            return
        step.sequence.steps.remove(step)
        if step.job is None:
            self._release(step)
        else:
            step.job.cancel()
            self._advance(step.sequence)

    def _release(self, step: _Step) -> None:
        self._batcher.policy.release(_nbytes(step), step.request.priority)
        if step.timer:
            step.timer.cancel()

    def _expire(self, step: _Step) -> None:
        self.cancel(step)
        step.on_done(ExpiredError("the request's timeout passed behind its sequence's earlier requests"))

    def _open(self, sequence_id: int | str, request: Request) -> _Sequence:
        if request.sequence_start and len(self._live) >= self._config.max_sequences:
            raise OverloadedError(f"{len(self._live)} sequences are open, which is the model's limit")
        return _Sequence(sequence_id)

    def _start(self, step: _Step, admitted: bool) -> None:
        request = step.request
        state = self._initial_state(request.items[0]) if request.sequence_start else step.sequence.state
        if state is None:
            raise UnknownSequenceError(
                f"sequence {quote(str(request.sequence_id))} is not open: it never started, has ended, or was idle for "
                f"{self._config.idle_seconds:g} s; set sequence_start on a sequence's first request"
            )
        if (rows := self._rows(request.items[0])) != self._rows(state, rows):
            raise InvalidRequestError(
                f"the sequence started with {self._rows(state)} rows, and this request has {rows}"
            )
        timeout = request.timeout and max(request.timeout - (clock() - step.arrival), 0)
        with_state = replace(request, items=[request.items[0] | state], timeout=timeout, is_admitted=admitted)
        step.job = self._enqueue(with_state, lambda result: self._on_answer(step, result))

    def _on_answer(self, step: _Step, result: Result) -> None:
        sequence = step.sequence
        sequence.steps.popleft()
        if not isinstance(result, Exception):
            # Copied, or the state would keep its whole batch alive.
            state = {name: result[0][output].copy() for name, output in self._config.state.items()}
            sequence.state = None if step.request.sequence_end else state
        self._advance(sequence)
        step.on_done(result)

    def _advance(self, sequence: _Sequence) -> None:
        loop = asyncio.get_running_loop()
        if sequence.steps:
            step = sequence.steps[0]
            self._release(step)
            try:
                self._start(step, admitted=True)
            except JitneyError as error:
                step.job = loop.call_soon(self._on_answer, step, error)
        elif sequence.state is None:
            del self._live[sequence.id]
        else:
            sequence.idle_timer = loop.call_later(self._config.idle_seconds, self._live.pop, sequence.id)

    def _rows(self, tensors: Tensors, default: int = 1) -> int:
        layout = self._batcher.collator.layout
        axes = layout.batched_inputs if layout else {}
        return next((tensors[name].shape[axis] for name, axis in axes.items() if name in tensors), default)

    def _initial_state(self, inputs: Tensors) -> Tensors:
        """Zeros, with the request's rows. Any other variable axis, such as a cache's length, starts empty."""
        rows, state = self._rows(inputs), {}
        for name in self._config.state:
            spec, batch_axis = self._signature.inputs[name], self._state_axes[name]
            shape = [rows if axis == batch_axis else max(size, 0) for axis, size in enumerate(spec.shape or ())]
            state[name] = np.full(shape, "" if spec.datatype is BYTES else 0, spec.datatype.dtype)
        return state


def _steady_axes(
    config: SequenceConfig, signature: Signature, batcher: Batcher, sample: Tensors | None
) -> dict[str, int | None]:
    """In a model that is not batched, a state's rows are on the variable axis that a step does not lengthen."""
    outputs = batcher.runner.run(sample) if sample else {}

    def is_steady(name: str, axis: int) -> bool:
        if sample is None:
            return "batch" in signature.inputs[name].axis_names[axis].lower()
        return outputs[config.state[name]].shape[axis : axis + 1] == (sample[name].shape[axis],)

    return {
        name: next((axis for axis in signature.inputs[name].variable_axes if is_steady(name, axis)), None)
        for name in config.state
    }


def check_state(config: SequenceConfig, signature: Signature) -> None:
    for input_name, output_name in config.state.items():
        for role, name, known in (("input", input_name, signature.inputs), ("output", output_name, signature.outputs)):
            if name not in known:
                raise LoadError(f"sequence.state: the model has no {role} {quote(name)}; {suggest(name, known)}")
        taken, given = signature.inputs[input_name], signature.outputs[output_name]
        if (
            taken.shape is None
            or taken.datatype is not given.datatype
            or len(given.shape or taken.shape) != len(taken.shape)
        ):
            raise LoadError(f"sequence.state: output {given} cannot be the next value of input {taken}")


def _nbytes(step: _Step) -> int:
    return sum(array.nbytes for array in step.request.items[0].values())
