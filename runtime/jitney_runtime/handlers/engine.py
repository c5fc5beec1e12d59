"""The engine of a model that is all code."""

from collections.abc import Callable, Container, Hashable, Sequence

import numpy as np

from jitney_runtime.batching.intake import MAX_REMEMBERED_SHAPES
from jitney_runtime.batching.scatter import Line, scatter_items
from jitney_runtime.config.spec import Spec
from jitney_runtime.core.code import check_row, row_name
from jitney_runtime.core.datatypes import BYTES, Array, Tensors
from jitney_runtime.core.description import Description
from jitney_runtime.core.engine import Cancellable, Lease, OnDone, OneByOne, Snapshot, Ticket
from jitney_runtime.core.errors import InvalidRequestError, JitneyError, quote
from jitney_runtime.core.layout import Layout
from jitney_runtime.core.limits import BatchLimits, QueueLimits
from jitney_runtime.core.request import Request, Result, Stack
from jitney_runtime.core.signature import Signature, TensorSpec
from jitney_runtime.core.stats import ModelStats
from jitney_runtime.handlers.instances import Instances
from jitney_runtime.handlers.queueing import CodeQueue, QueuedStack, SharingQueue, Work

_PREDICT = Work("predict")


class CodeEngine:
    """A request is a handler's row, or else tensors, which reach the code as they came: never joined, and never cut."""

    def __init__(
        self,
        description: Description,
        instances: Instances,
        queue_limits: QueueLimits,
        stats: ModelStats,
        alone: bool = False,
        ragged: Container[str] = (),
    ) -> None:
        """With `alone`, the program runs each request on its own. The `ragged` inputs' shapes may differ in a batch."""
        self.description = description
        kind = SharingQueue if description.python_models else CodeQueue
        limits = BatchLimits(1) if alone else description.limits
        self._queue = kind(description.name, instances, limits, queue_limits, stats)
        self._line = Line(self._queue.policy)
        self._ragged = description.signature.inputs if alone else ragged
        self._works: dict[Hashable, Work] = {}
        self._leases: set[Lease] = set()

    def check_room(self, priority: int | None = None) -> None:
        self._queue.check_room(priority)

    def lease(self) -> Lease:
        return Lease(self._leases)

    def submit(self, group: Sequence[Request], on_done: OnDone) -> Ticket:
        if type(group) is Stack and group.size:
            try:
                work = self._work_for(group.of(0))
            except JitneyError:
                return OneByOne(self._start, group, on_done)
            if self._queue.would_admit(work, group):
                return QueuedStack(self._queue, work, group, on_done)
        return OneByOne(self._start, group, on_done)

    def snapshot(self) -> Snapshot:
        return self._queue.added_to(
            Snapshot(self._queue.stats, leases=len(self._leases), limits=[self.description.limits])
        )

    def close(self) -> None:
        self._queue.close()

    def _start(self, request: Request, on_done: Callable[[Result], None]) -> Cancellable:
        if request.sequence_id is not None:
            raise InvalidRequestError("the model keeps no state, so it takes no sequence_id")
        return scatter_items(request, on_done, self._start_item, self.description.limits.max_rows, self._line)

    def _start_item(self, request: Request, on_done: Callable[[Result], None]) -> Cancellable:
        return self._queue.start(self._work_for(request.items[0]), request, on_done)

    def _work_for(self, item: Tensors) -> Work:
        description = self.description
        if description.handler and row_name(item):
            check_row(item)
            return _PREDICT
        shapes = tuple([(name, array.dtype, array.shape) for name, array in item.items()])
        if shapes not in self._works:
            if len(self._works) >= MAX_REMEMBERED_SHAPES:
                self._works.clear()
            self._works[shapes] = self._checked_work(item)
        return self._works[shapes]

    def _checked_work(self, item: Tensors) -> Work:
        description = self.description
        if not description.signature.outputs:
            raise InvalidRequestError(f"model {quote(description.name)} takes rows, not tensors; call its :predict")
        description.signature.check(item)
        if description.layout is None:
            return Work("infer")
        counts, most = {len(array) for array in item.values()} or {1}, description.limits.max_rows
        if len(counts) > 1:
            raise InvalidRequestError(f"the inputs must have one batch size, and they have {sorted(counts)}")
        if not 0 < (rows := counts.pop()) <= most:
            raise InvalidRequestError(f"the request's batch size is {rows}, and the model takes 1 to {most}")
        shapes = [(name, array.shape[1:]) for name, array in item.items() if name not in self._ragged]
        return Work("infer", rows, frozenset(shapes))


def describe_code(
    spec: Spec, instances: Instances, signature: Signature, limits: BatchLimits, layout: Layout | None
) -> Description:
    is_batched = layout is not None and limits.max_rows > 1
    return Description(
        name=spec.source.name,
        version=spec.source.version,
        signature=signature,
        verdict="forced" if is_batched else "not batched",
        reason="its code is given a list, and must answer each on its own" if is_batched else "as its settings say",
        layout=layout,
        limits=limits,
        tolerance=1e-4,
        devices=["cpu"] * instances.depth,
        gpus=[],
        threads=instances.threads,
        runner="python",
        example={each.name: _guess(each) for each in signature.required} or None,
        check_seconds=instances.load_seconds,
        takes_stacks=True,
    )


def _guess(spec: TensorSpec) -> Array:
    """It fits the signature. Users' code is never run at load, so whether that takes it is not known."""
    shape = [max(size, 1) for size in spec.shape or ()]
    return np.full(shape, "a" if spec.datatype is BYTES else 1, spec.datatype.dtype)
