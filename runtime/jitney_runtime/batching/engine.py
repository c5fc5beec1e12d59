"""The engine of one graph, and of its task."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from jitney_runtime.batching.batcher import Batcher
from jitney_runtime.batching.intake import Form
from jitney_runtime.batching.scatter import Line, Scatter, scatter_items
from jitney_runtime.batching.sequences import Sequences
from jitney_runtime.batching.stacks import queue_whole
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.description import Description
from jitney_runtime.core.engine import Cancellable, Lease, OnDone, OneByOne, Snapshot, Start, Ticket
from jitney_runtime.core.errors import InvalidRequestError
from jitney_runtime.core.layout import LayoutError
from jitney_runtime.core.request import Request, Result, Stack


class GraphEngine:
    def __init__(
        self,
        description: Description,
        batcher: Batcher,
        task_batcher: Batcher | None = None,
        sequences: Callable[[Start], Sequences] | None = None,
    ) -> None:
        """A task has a batcher of its own if it adds ops to the graph."""
        self.description = description
        self.batcher = batcher
        self.task_batcher = task_batcher or batcher
        self._lines = {each: Line(each.policy) for each in (batcher, self.task_batcher)}
        self.sequences = sequences(self._start_item) if sequences else None
        self._leases: set[Lease] = set()

    def check_room(self, priority: int | None = None) -> None:
        for batcher in self._lines:
            batcher.policy.check_room()
        if priority is not None:
            policy = self.batcher.policy
            level = policy.queue_limits.priority_of(priority)
            policy.check_room(level)
            policy.check_wait(level)

    def lease(self) -> Lease:
        return Lease(self._leases)

    def submit(self, group: Sequence[Request], on_done: OnDone) -> Ticket:
        if (
            type(group) is Stack
            and self.description.takes_stacks
            and (whole := queue_whole(self.batcher, self._start, group, on_done))
        ):
            return whole
        return OneByOne(self._start, group, on_done)

    def snapshot(self) -> Snapshot:
        policies = [batcher.policy for batcher in self._lines]
        return Snapshot(
            self.batcher.stats,
            self.batcher.fault or self.task_batcher.fault,
            len(self._leases),
            open_sequences=len(self.sequences or ()),
            running_batches=sum(policy.running for policy in policies),
            queued_requests=sum(policy.tickets for policy in policies),
            held_requests=sum(policy.held for policy in policies),
            queued_rows=sum(policy.rows for policy in policies),
            queued_bytes=sum(policy.nbytes for policy in policies),
            limits=[policy.limits for policy in policies],
        )

    def close(self) -> None:
        for batcher in self._lines:
            batcher.close()

    def _start(self, request: Request, on_done: Callable[[Result], None]) -> Cancellable:
        if self.sequences is not None and request.items:
            return self.sequences.submit(request, on_done)
        if self.sequences is not None and request.sequence_id is not None:
            self.sequences.forget(request.sequence_id)
        elif request.sequence_id is not None:
            raise InvalidRequestError(
                "the model keeps no state, so it takes no sequence_id; name its state under `sequence` in model.yaml"
            )
        batcher = self.task_batcher if request.for_task else self.batcher
        return scatter_items(request, on_done, self._start_item, batcher.policy.limits.max_rows, self._lines[batcher])

    def _start_item(self, request: Request, on_done: Callable[[Result], None]) -> Cancellable:
        batcher = self.task_batcher if request.for_task else self.batcher
        inputs, form = batcher.intake.accept(request.items[0])
        if form.rows == 1 or form.key is None or form.rows <= batcher.policy.rows_that_fit(form.width):
            return batcher.submit(request, inputs, form, partial(_listed, on_done))
        # Each piece joins the back of the queue as an earlier one ends, so that other callers run in between.
        pieces, start = _pieces(batcher, inputs, form), partial(_start_piece, batcher, form)
        line = None if request.is_admitted else self._lines[batcher]
        rejoin = partial(_rejoin, batcher, form, on_done)
        return Scatter(request, rejoin, pieces, start, lambda: batcher.runner.depth, line)


def _listed(on_done: Callable[[Result], None], result: Tensors | Exception) -> None:
    on_done(result if isinstance(result, Exception) else [result])


def _pieces(batcher: Batcher, inputs: Tensors, form: Form) -> Iterator[Tensors]:
    assert batcher.collator.layout is not None
    start = 0
    while start < form.rows:
        # Asked each time, since the limit shrinks if memory runs out.
        stop = start + batcher.policy.rows_that_fit(form.width)
        yield batcher.collator.layout.piece(inputs, start, stop)
        start = stop


def _start_piece(batcher: Batcher, whole: Form, request: Request, on_done: Callable[[Result], None]) -> Cancellable:
    assert batcher.collator.layout is not None
    piece = request.items[0]
    rows = batcher.collator.layout.rows(piece) or 1
    form = replace(whole, rows=rows, nbytes=whole.nbytes * rows // whole.rows)
    return batcher.submit(request, piece, form, partial(_listed, on_done))


def _rejoin(batcher: Batcher, whole: Form, on_done: Callable[[Result], None], result: Result) -> None:
    assert batcher.collator.layout is not None
    try:
        result = result if isinstance(result, Exception) else [batcher.collator.layout.rejoin(result, whole.rows)]
    except LayoutError as error:
        result = error
    on_done(result)
