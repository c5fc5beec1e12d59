"""The engine's entry: what serves one loaded model."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any, TypeVar

from jitney_runtime.audit.samples import Sampler
from jitney_runtime.batching.batcher import Batcher, Job
from jitney_runtime.batching.intake import Intake
from jitney_runtime.batching.policy import Policy
from jitney_runtime.batching.scatter import FanOut
from jitney_runtime.batching.sequences import Sequences
from jitney_runtime.batching.splitting import SplitRequest
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.description import Report
from jitney_runtime.core.errors import InvalidRequestError
from jitney_runtime.core.request import Cancellable, OnDone, Request
from jitney_runtime.core.signature import Signature
from jitney_runtime.core.stats import ModelStats

if TYPE_CHECKING:
    from jitney_runtime.core.tasks.task import Task

T = TypeVar("T")

_serials = count()


class Engine(ABC):
    """One graph, or a pipeline of engines."""

    def __init__(self, report: Report, stats: ModelStats) -> None:
        self.report = report
        self.stats = stats
        self.sequences: Sequences | None = None
        self.task: Task | None = None
        self.why_no_task: str | None = None  # if its files suggested one
        self.borrowed: Sequence[Engine] = ()  # the other models that a pipeline uses
        self.serial = next(_serials)
        self.callers = 0  # the requests, and the pipelines, that it must stay open for
        self.companions: dict[Any, Any] = {}  # what its callers keep for as long as it lives, such as decoders

    @property
    def signature(self) -> Signature:
        return self.report.signature

    @property
    @abstractmethod
    def batchers(self) -> list[Batcher]:
        """Those that it owns."""

    @property
    @abstractmethod
    def policy(self) -> Policy[Job]:
        """The queue that a request meets first."""

    @property
    def fault(self) -> str | None:
        """Why it can no longer serve."""
        return next(filter(None, (batcher.fault for batcher in self.batchers)), None)

    @property
    def is_idle(self) -> bool:
        is_running = any(batcher.policy.running and not batcher.fault for batcher in self.batchers)
        return not (self.callers or self.sequences or is_running)

    def take_over_from(self, earlier: "Engine | None") -> None:
        """Called on the loop, before it serves. The counts of the engine that it replaces go on."""
        for step in self.borrowed:
            step.callers += 1
        if earlier is not None:
            for batcher in self.batchers:
                batcher.stats = earlier.stats if batcher.stats is self.stats else batcher.stats
            self.stats = earlier.stats

    @abstractmethod
    def check_room(self) -> None: ...

    @abstractmethod
    def enqueue(self, request: Request, on_done: OnDone, admitted: bool) -> Cancellable: ...

    def submit(self, request: Request, on_done: OnDone) -> Cancellable:
        """Raise a refusal, or queue the request.

        `on_done` then runs exactly once, on the loop, never inside `submit` and never after `cancel`.
        """
        if self.sequences is not None:
            return self.sequences.submit(request, on_done)
        if request.sequence_id is not None:
            raise InvalidRequestError(
                "the model keeps no state, so it takes no sequence_id; name its state under `sequence` in model.yaml"
            )
        return self.enqueue(request, on_done, False)

    async def infer(self, request: Request) -> Tensors:
        """Cancelling the call drops the request."""
        return await _wait_for(lambda on_done: self.submit(request, on_done))

    async def infer_all(self, requests: Sequence[Request]) -> list[Tensors]:
        """One caller's independent requests. If one fails, the rest are dropped."""
        if len(requests) < 2:
            return [await self.infer(request) for request in requests]
        return await _wait_for(lambda on_done: FanOut(self.policy, self.enqueue, requests, on_done))

    def close(self) -> None:
        for batcher in self.batchers:
            batcher.close()


class GraphEngine(Engine):
    def __init__(self, report: Report, intake: Intake, batcher: Batcher, sampler: Sampler | None) -> None:
        super().__init__(report, batcher.stats)
        self.intake = intake
        self.batcher = batcher
        self.sampler = sampler

    @property
    def batchers(self) -> list[Batcher]:
        """Its task's too, if that runs a graph of its own."""
        has_second = self.task is not None and self.task.engine is not self
        return [self.batcher, self.task.engine.batcher] if self.task and has_second else [self.batcher]

    @property
    def policy(self) -> Policy[Job]:
        return self.batcher.policy

    def check_room(self) -> None:
        self.batcher.policy.check_room()
        if self.task is not None:
            self.task.engine.batcher.policy.check_room()

    def enqueue(self, request: Request, on_done: OnDone, admitted: bool) -> Cancellable:
        batcher = self.batcher
        inputs, form = self.intake.accept(request.inputs)
        if form.rows > 1 and form.key is not None and form.rows > batcher.policy.rows_that_fit(form.width):
            assert batcher.collator.layout is not None
            return SplitRequest(batcher, batcher.collator.layout, request, inputs, form, on_done, admitted)
        return batcher.submit(request, inputs, form, on_done, admitted)


async def _wait_for(start: Callable[[Callable[[T | Exception], None]], Cancellable]) -> T:
    future: asyncio.Future[T | Exception] = asyncio.get_running_loop().create_future()
    ticket = start(lambda result: None if future.done() else future.set_result(result))
    try:
        result = await future
    except asyncio.CancelledError:
        ticket.cancel()
        raise
    if isinstance(result, Exception):
        raise result
    return result
