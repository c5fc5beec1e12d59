"""Queues a stack of requests as a few jobs, so that none of them is touched on its own unless something goes wrong."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from functools import partial
from itertools import pairwise

from jitney_runtime.batching.batcher import Batcher, Job, Plan
from jitney_runtime.batching.intake import Form
from jitney_runtime.config.spec import Spec
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.engine import OnDone, OneByOne, Start, tell
from jitney_runtime.core.errors import DeviceError, JitneyError, NotReadyError
from jitney_runtime.core.request import Request, Result, Stack, StackedAnswers

# With fewer callers in a batch, the model's own time is all that matters.
FEWEST_CALLERS_A_BATCH = 8

_ADMITTED = Request((), is_admitted=True)


def may_stack(plan: Plan, spec: Spec) -> bool:
    """Whether requests that lie end to end are already a batch, and nothing treats one otherwise than its like."""
    layout = plan.collator.layout
    if layout is None or layout.fixed_rows or plan.collator.padding or spec.sequence:
        return False
    is_batch_first = {*layout.input_axes.values(), *layout.output_axes.values()} == {0}
    has_no_rules = not plan.limits.preferred_rows and spec.queue.timeout == math.inf
    return is_batch_first and has_no_rules and plan.limits.max_rows >= FEWEST_CALLERS_A_BATCH


def queue_whole(batcher: Batcher, start: Start, stack: Stack, on_done: OnDone) -> "_Queued | None":
    """None if any of its requests might be refused, or would not batch. Each then needs an answer of its own."""
    if batcher.is_closed or any(array.ndim < 2 for array in stack.tensors.values()):
        return None
    try:
        inputs, form = batcher.intake.accept(_end_to_end(stack.tensors))
    except JitneyError:
        return None
    if form.key is None or not batcher.policy.would_admit(stack.size, form.rows, form.nbytes, form.nbytes):
        return None
    rows = form.rows // stack.size
    rows_a_batch = batcher.policy.rows_that_fit(form.width) // batcher.policy.instances  # so that each gets a share
    callers_a_batch = rows_a_batch // rows
    if callers_a_batch < FEWEST_CALLERS_A_BATCH:
        return None
    # A job cannot be divided between batches. So the first tops up the one that is forming; the rest fill their own.
    first_stop = (rows_a_batch - batcher.policy.rows % rows_a_batch) // rows or callers_a_batch
    stops = [*range(first_stop, stack.size, callers_a_batch), stack.size]
    return _Queued(batcher, start, stack, inputs, form, stops, on_done)


def _end_to_end(tensors: Tensors) -> Tensors:
    return {name: array.reshape(array.shape[0] * array.shape[1], *array.shape[2:]) for name, array in tensors.items()}


class _Queued:
    """The ticket of a stack."""

    def __init__(
        self,
        batcher: Batcher,
        start: Start,
        stack: Stack,
        inputs: Tensors,
        form: Form,
        stops: Sequence[int],
        on_done: OnDone,
    ) -> None:
        self._batcher, self._start, self._stack, self._on_done = batcher, start, stack, on_done
        self._rows = rows = form.rows // stack.size
        self._stops = stops  # of each job's places
        self._jobs: dict[int, Job] = {}  # by number
        self._places: dict[int, Sequence[int]] = {}  # whose rows each job has
        self._gone: set[int] = set()  # cancelled, too late to take their rows out
        self._alone: dict[int, OneByOne] = {}
        for number, (first, stop) in enumerate(pairwise([0, *stops])):
            places = self._places[number] = range(first, stop)
            piece = {name: array[first * rows : stop * rows] for name, array in inputs.items()}
            its_form = Form(len(places) * rows, form.width, form.nbytes // stack.size * len(places), form.key)
            self._jobs[number] = batcher.submit(_ADMITTED, piece, its_form, partial(self._on_job, number), len(places))

    def cancel(self, place: int) -> None:
        number = bisect_right(self._stops, place)
        job = self._jobs.get(number)
        if place in self._alone:
            self._alone.pop(place).cancel(0)
        elif job is None or place in self._gone or place not in self._places[number]:
            self._gone.add(place)
        elif len(self._places[number]) == 1:
            self._jobs.pop(number).cancel()
        elif self._batcher.policy.lighten(job):
            rest = self._places[number] = [each for each in self._places[number] if each != place]
            job.inputs = _end_to_end({name: array[rest] for name, array in self._stack.tensors.items()})
        else:
            self._gone.add(place)

    def _on_job(self, number: int, result: Tensors | Exception) -> None:
        del self._jobs[number]
        places = self._places.pop(number)
        count, rows = len(places), self._rows
        if not isinstance(result, Exception) and all(each.shape[:1] == (count * rows,) for each in result.values()):
            tensors = {name: array.reshape(count, rows, *array.shape[1:]) for name, array in result.items()}
            self._tell(places, StackedAnswers(tensors, count))
        elif isinstance(result, DeviceError | NotReadyError) and self._batcher.is_closed:
            self._tell(places, [result] * count)
        else:
            # Whose fault it is, only running each on its own can tell.
            for place in places:
                if place not in self._gone:
                    request = Request([self._stack.of(place)], is_admitted=True)
                    self._alone[place] = OneByOne(self._start, [request], partial(self._tell_one, place))

    def _tell_one(self, place: int, _: Sequence[int], results: Sequence[Result]) -> None:
        self._alone.pop(place, None)
        self._on_done([place], results)

    def _tell(self, places: Sequence[int], results: Sequence[Result]) -> None:
        if not self._gone.isdisjoint(places):
            kept = [index for index, place in enumerate(places) if place not in self._gone]
            places, results = [places[index] for index in kept], [results[index] for index in kept]
        if places:
            tell(self._on_done, places, results)
