"""The engine of a model that is all code."""

from collections.abc import Callable, Sequence
from functools import partial

from jitney_runtime.batching.scatter import Line, scatter_items
from jitney_runtime.config.spec import Spec
from jitney_runtime.core.code import row_name
from jitney_runtime.core.datatypes import BY_DTYPE, Tensors
from jitney_runtime.core.description import Description
from jitney_runtime.core.engine import Cancellable, Lease, OnDone, OneByOne, Snapshot, Ticket
from jitney_runtime.core.errors import CodeError, InvalidRequestError, JitneyError, quote
from jitney_runtime.core.layout import Layout
from jitney_runtime.core.limits import BatchLimits, QueueLimits
from jitney_runtime.core.request import Request, Result, Stack, StackedAnswers
from jitney_runtime.core.signature import Signature
from jitney_runtime.core.stats import ModelStats
from jitney_runtime.handlers.instances import Instances
from jitney_runtime.handlers.queueing import CodeQueue, QueuedStack, Work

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
    ) -> None:
        """With `alone`, each request of tensors has a batch to itself."""
        self.description = description
        self._queue = CodeQueue(description.name, instances, description.limits, queue_limits, stats)
        self._line = Line(self._queue.policy)
        self._alone = alone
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
                on_stack = on_done if work is _PREDICT else partial(self._on_stack, on_done)
                return QueuedStack(self._queue, work, group, on_stack)
        return OneByOne(self._start, group, on_done)

    def snapshot(self) -> Snapshot:
        return self._queue.added_to(Snapshot(self._queue.stats, leases=len(self._leases)))

    def close(self) -> None:
        self._queue.close()

    def _start(self, request: Request, on_done: Callable[[Result], None]) -> Cancellable:
        if request.sequence_id is not None:
            raise InvalidRequestError("the model keeps no state, so it takes no sequence_id")
        return scatter_items(request, on_done, self._start_item, self.description.limits.max_rows, self._line)

    def _start_item(self, request: Request, on_done: Callable[[Result], None]) -> Cancellable:
        work = self._work_for(request.items[0])
        on_result = on_done if work is _PREDICT else lambda result: on_done(self._checked(result))
        return self._queue.start(work, request, on_result)

    def _work_for(self, item: Tensors) -> Work:
        description = self.description
        if description.handler and row_name(item):
            return _PREDICT
        if not description.signature.outputs:
            raise InvalidRequestError(f"model {quote(description.name)} takes rows, not tensors; call its :predict")
        description.signature.check(item)
        if description.layout is None:
            return Work("infer", 1, None)
        counts, most = {len(array) for array in item.values()} or {1}, description.limits.max_rows
        if len(counts) > 1:
            raise InvalidRequestError(f"the inputs must have one batch size, and they have {sorted(counts)}")
        if not 0 < (rows := counts.pop()) <= most:
            raise InvalidRequestError(f"the request's batch size is {rows}, and the model takes 1 to {most}")
        shapes = frozenset([(name, array.shape[1:]) for name, array in item.items()])
        return Work("infer", rows, None if self._alone else shapes)

    def _on_stack(self, on_done: OnDone, places: Sequence[int], results: Sequence[Result]) -> None:
        if not isinstance(results, StackedAnswers):
            on_done(places, list(map(self._checked, results)))
        elif isinstance(first := self._checked(results[0]), Exception):
            on_done(places, [first] * len(places))
        else:
            on_done(places, StackedAnswers({name: results.tensors[name] for name in first[0]}, results.size))

    def _checked(self, result: Result) -> Result:
        """With the signature's outputs and no others, since callers and later steps rely on it."""
        if isinstance(result, Exception):
            return result
        (outputs,), specs = result, self.description.signature.outputs
        for name, spec in specs.items():
            if name not in outputs:
                return CodeError(f"the model's code gave no output {quote(name)}")
            array = outputs[name]
            if array.dtype != spec.datatype.dtype or not spec.accepts(array.shape):
                given = BY_DTYPE[array.dtype].name if array.dtype in BY_DTYPE else array.dtype
                return CodeError(f"the model's code gave {given} {list(array.shape)} for the output {spec}")
        return [{name: outputs[name] for name in specs}]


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
        example=None,
        check_seconds=instances.load_seconds,
        takes_stacks=True,
    )
