"""A model between a handler's preprocess and postprocess."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from msgspec import structs

from jitney_runtime.batching.scatter import Line, scatter_items
from jitney_runtime.core.code import Handler, check_row, row_name
from jitney_runtime.core.datatypes import BYTES, Array, Tensors
from jitney_runtime.core.description import Description
from jitney_runtime.core.engine import Cancellable, Engine, Lease, OnDone, OneByOne, Snapshot, Ticket, tell
from jitney_runtime.core.errors import CodeError, InvalidRequestError, JitneyError, quote, quote_all, suggest
from jitney_runtime.core.limits import BatchLimits, QueueLimits
from jitney_runtime.core.request import Request, Result, Stack, StackedAnswers, in_stacks
from jitney_runtime.core.signature import TensorSpec
from jitney_runtime.core.stats import ModelStats
from jitney_runtime.handlers.handler_program import ONLY_INPUT
from jitney_runtime.handlers.instances import Instances
from jitney_runtime.handlers.queueing import CodeQueue, QueuedStack, Work

_PREPROCESS, _POSTPROCESS = Work("preprocess"), Work("postprocess")
# Is given some places, and what a step has made of their rows, stacked.
_Then = Callable[[list[int], Tensors], None]


class Handled:
    """Requests of tensors go straight to the model, whose engine it owns."""

    def __init__(
        self,
        model: Engine,
        handler: Handler,
        instances: Instances,
        limits: BatchLimits,
        queue_limits: QueueLimits,
        added_masks: Sequence[TensorSpec] = (),
    ) -> None:
        """`added_masks` are the inputs that the task's ops have beside the model's own."""
        inner = model.description
        self.description: Description = replace(
            inner, handler=handler, takes_stacks=inner.takes_stacks or handler.reads
        )
        self.model, self.handler, self.added_masks = model, handler, added_masks
        # The model's statistics are those of its graph, or each row would count three times.
        self.queue = CodeQueue(inner.name, instances, limits, queue_limits, ModelStats())
        self.ends_in_task = not handler.answers and inner.task is not None and inner.task.head is not None
        # The ops of these come before the model. Those of texts come after it, and postprocess takes their place.
        self.starts_in_task = inner.task is not None and inner.task.reader.kind in ("pictures", "sparse rows")
        self._line = Line(self.queue.policy)

    def check_room(self, priority: int | None = None) -> None:
        self.model.check_room(priority)

    def lease(self) -> Lease:
        return self.model.lease()

    def submit(self, group: Sequence[Request], on_done: OnDone) -> Ticket:
        if type(group) is Stack:
            if not row_name(group.tensors):
                return self.model.submit(group, on_done)
            if self.handler.reads and self.queue.would_admit(_PREPROCESS, group):
                return _Journey(self, group, None, on_done)
        elif not any(request.items and row_name(request.items[0]) for request in group):
            return self.model.submit(group, on_done)
        return OneByOne(self._start, group, on_done)

    def snapshot(self) -> Snapshot:
        return self.queue.added_to(self.model.snapshot())

    def close(self) -> None:
        self.queue.close()
        self.model.close()

    def _start(self, request: Request, on_done: Callable[[Result], None]) -> Cancellable:
        if request.sequence_id is not None:
            raise InvalidRequestError("the model keeps no state, so it takes no sequence_id")
        if not request.is_admitted:
            self.queue.check_room(request.priority)
        return scatter_items(request, on_done, self._start_item, self.queue.policy.limits.max_rows, self._line)

    def _start_item(self, request: Request, on_done: Callable[[Result], None]) -> Cancellable:
        check_row(request.items[0])
        return _OneRow(self, request, on_done)


class _OneRow:
    """Its constructor is a `Start`."""

    def __init__(self, engine: Handled, request: Request, on_done: Callable[[Result], None]) -> None:
        refusals: list[Result] = []
        self._on_done: Callable[[Result], None] = refusals.append
        stack = Stack({name: array[None] for name, array in request.items[0].items()}, 1)
        self._journey = _Journey(engine, stack, request, lambda _, results: self._on_done(results[0]))
        if refusals:
            assert isinstance(refusals[0], Exception)
            raise refusals[0]
        self._on_done = on_done

    def cancel(self) -> None:
        self._journey.cancel(0)


class _Journey:
    """The ticket of some rows. They go through each step as one stack, for as long as their results are alike."""

    def __init__(self, engine: Handled, stack: Stack, request: Request | None, on_done: OnDone) -> None:
        """`request` is that of a lone row, for its priority and the like."""
        self._engine, self._request, self._on_done = engine, request, on_done
        self._for_task = bool(request and request.for_task)
        self._rows = {name: array for name, array in stack.tensors.items() if name == row_name(stack.tensors)}
        self._legs: list[tuple[list[int], Ticket]] = []
        self._unanswered = set(range(stack.size))
        places = list(range(stack.size))
        if not self._rows:  # tensors, in a group with rows
            self._go(engine.model.submit, places, stack.tensors, self._finish)
        elif engine.handler.reads:
            self._for_task = engine.ends_in_task
            self._go(partial(self._to_code, _PREPROCESS), places, self._rows, self._after_preprocess)
        else:
            left_out = set(self._rows)
            if self._for_task and not engine.starts_in_task:
                self._for_task = False
                left_out.update(mask.name for mask in engine.added_masks)
            inputs = {name: array for name, array in stack.tensors.items() if name not in left_out}
            self._go(engine.model.submit, places, inputs, self._after_model)

    def cancel(self, place: int) -> None:
        for places, ticket in self._legs:
            if place in places:
                ticket.cancel(places.index(place))
        self._count_off([place])

    def _tell(self, places: list[int], results: Sequence[Result]) -> None:
        self._count_off(places)
        tell(self._on_done, places, results)

    def _count_off(self, places: list[int]) -> None:
        """The tickets refer back to this, and a cycle would keep the rows until the next collection."""
        self._unanswered.difference_update(places)
        if not self._unanswered:
            self._legs, self._rows, self._request = [], {}, None

    def _go(
        self,
        submit: Callable[[Sequence[Request], OnDone], Ticket],
        places: list[int],
        stacked: Tensors,
        then: _Then,
    ) -> None:
        def on_results(indices: Sequence[int], results: Sequence[Result]) -> None:
            for some, answers in in_stacks(indices, results):
                theirs = [places[index] for index in some]
                if isinstance(answers, Exception):
                    self._tell(theirs, [answers])
                else:
                    self._go_on(then, theirs, answers)

        group: Sequence[Request] = Stack(stacked, len(places))
        if request := self._request:
            group = [structs.replace(request, items=group[0].items, for_task=self._for_task)]
            self._request = structs.replace(request, is_admitted=True, timeout=None)  # that is on the wait to start
        elif self._for_task and submit == self._engine.model.submit:
            group = [Request(each.items, for_task=True, is_admitted=True) for each in group]
        ticket = submit(group, on_results)
        if self._unanswered:
            self._legs.append((places, ticket))

    def _go_on(self, then: _Then, places: list[int], stacked: Tensors) -> None:
        try:
            then(places, stacked)
        except Exception as error:
            if len(places) == 1:
                self._tell(places, [error.with_traceback(None)])
                return
            for index, place in enumerate(places):  # whose fault it is, only each on its own can tell
                self._go_on(then, [place], {name: array[index : index + 1] for name, array in stacked.items()})

    def _to_code(self, work: Work, group: Sequence[Request], on_done: OnDone) -> Ticket:
        queue = self._engine.queue
        if type(group) is Stack and not queue.is_closed:
            return QueuedStack(queue, work, group, on_done)
        return OneByOne(partial(queue.start, work), group, on_done)

    def _after_preprocess(self, places: list[int], arrays: Tensors) -> None:
        engine = self._engine
        inputs = _as_inputs(arrays, engine.description)
        for mask in engine.added_masks if self._for_task else ():
            shown = inputs.get("attention_mask", np.ones_like(inputs["input_ids"]))
            inputs[mask.name] = shown.astype(mask.datatype.dtype)
        self._go(engine.model.submit, places, inputs, self._after_model)

    def _after_model(self, places: list[int], outputs: Tensors) -> None:
        description = self._engine.description
        if not self._engine.handler.answers:
            self._finish(places, outputs)
            return
        layout = description.task.layout if self._for_task and description.task else description.layout
        own = {}
        for name, array in outputs.items():
            axis = layout.output_axes[name] if layout else 0
            is_a_row = axis is not None and array.shape[axis + 1 : axis + 2] == (1,)
            own[name] = array.squeeze(axis + 1) if axis is not None and is_a_row else array
        rows = {name: array[places] for name, array in self._rows.items()}
        self._go(partial(self._to_code, _POSTPROCESS), places, own | rows, self._finish)

    def _finish(self, places: list[int], answers: Tensors) -> None:
        self._tell(places, StackedAnswers(answers, len(places)))


def _as_inputs(arrays: Tensors, description: Description) -> Tensors:
    """Stacked rows from preprocess, as stacked requests of one row."""
    specs, required = description.signature.inputs, [spec.name for spec in description.signature.required]
    if ONLY_INPUT in arrays and len(required) == 1:
        arrays = {required[0]: arrays[ONLY_INPUT]}
    if missing := [name for name in required if name not in arrays]:
        raise CodeError(f"preprocess must give arrays by name, and gave none for {quote_all(missing)}")
    inputs = {}
    for name, array in arrays.items():
        if name not in specs:
            raise CodeError(f"preprocess gave {quote(name)}, which is no input of the model; {suggest(name, specs)}")
        spec = specs[name]
        # A model that is not batched may have no batch axis to add.
        is_whole = description.layout is None and spec.shape is not None and array.ndim - 1 == len(spec.shape)
        try:
            axis = None if is_whole else description.input_axis(name)
            inputs[name] = _with_batch_axis(converted(array, spec), spec, axis)
        except JitneyError as error:
            raise InvalidRequestError(f"input {quote(name)}, from preprocess: {error}") from None
    return inputs


def converted(array: Array, spec: TensorSpec) -> Array:
    datatype = spec.datatype
    if array.dtype == datatype.dtype or not array.size:
        return array.astype(datatype.dtype, copy=False)
    if datatype is BYTES or array.dtype.kind not in "biufV":
        given = "texts" if array.dtype.hasobject else array.dtype
        raise InvalidRequestError(f"the model takes {datatype.name}, got {given}")
    with np.errstate(all="ignore"):
        converted = array.astype(datatype.dtype)
        is_kept = np.isfinite(converted) == np.isfinite(array) if datatype.is_float else converted == array
    if not is_kept.all():
        raise InvalidRequestError(f"{datatype.name} cannot hold {array[~is_kept].flat[0]}")
    return converted


def _with_batch_axis(stacked: Array, spec: TensorSpec, axis: int | None) -> Array:
    if spec.shape is not None:
        wanted = [size for index, size in enumerate(spec.shape) if index != axis]
        given = stacked.shape[1:]
        if wanted == [1] and not given:  # as in the plain row form
            stacked, given = stacked[:, None], (1,)
        if not replace(spec, shape=tuple(wanted)).accepts(given):
            raise InvalidRequestError(f"a row has shape {wanted}, with no batch axis, got {list(given)}")
    return stacked if axis is None else np.expand_dims(stacked, axis + 1)
