"""The queue in front of a model's instances. It is the ordinary batcher, whose batches cross to a process whole."""

import math
import time
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

from msgspec.structs import replace

from jitney_runtime.batching.batcher import Batcher, Job, Plan, Watch
from jitney_runtime.batching.collate import Collator, Run
from jitney_runtime.batching.costs import CostModel
from jitney_runtime.batching.execute import Execution
from jitney_runtime.batching.intake import Form, Intake
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.engine import OnDone, Snapshot, tell
from jitney_runtime.core.envelope import Envelope
from jitney_runtime.core.limits import BatchLimits, QueueLimits
from jitney_runtime.core.request import Request, Result, Stack, StackedAnswers
from jitney_runtime.core.signature import Signature
from jitney_runtime.core.stats import ModelStats, RunTime
from jitney_runtime.handlers.instances import Instances, Outcome, Ran
from jitney_runtime.handlers.program import batches_in

# Batches share a crossing only if it should end within this, since the first waits for the last.
SHARED_CROSSING_SECONDS = 0.002
MOST_ROWS_A_CROSSING = 64
# With each request. It takes hundreds of quick ones to outweigh a slow one, or the lack of any.
FADING = 0.995

_ADMITTED = Request((), is_admitted=True)
# Instances keep their own time, and a stuck one is no fault of this process.
_UNWATCHED = Watch(math.inf, lambda model, shortage: None, lambda: 0, lambda model: None)


class Work(NamedTuple):
    """What a program is asked to do with some requests, and how they may be batched."""

    verb: str
    rows: int = 1  # of each request
    shares_by: Hashable = ()


class _Inputs(Tensors):
    """A job's stacked tensors. The batcher passes them on unread, so they also carry its envelope."""

    __slots__ = ("envelope",)

    def __init__(self, tensors: Tensors, envelope: Envelope | None) -> None:
        super().__init__(tensors)
        self.envelope = envelope


class _LearntCosts(CostModel):
    """Users' code cannot be tried at load. All that a run shows is that a full batch takes at least as long."""

    def __init__(self, max_rows: int) -> None:
        super().__init__([(max_rows, 1e-6)])

    def observe(self, work: int, seconds: float) -> None:
        # It rises slowly and falls at once, so that one freak run cannot make the queue look hopeless.
        self._scale = min(seconds / 1e-6, max(2 * self._scale, 1e4))


class _Crossing(Execution):
    """The program finds whose fault an error is, so nothing is halved here."""

    def __init__(self, run: Callable[[list[Stack]], Ran], batch: Sequence[Job]) -> None:
        self.runs, self.shortages, started = [], [], time.perf_counter()
        outcomes: Sequence[Any]
        try:
            outcomes, self.seconds_inside = run(
                [Stack(job.inputs, job.callers, cast(_Inputs, job.inputs).envelope) for job in batch]
            )
        except Exception as error:
            outcomes = [error.with_traceback(None)] * len(batch)
        else:
            callers, rows = sum([job.callers for job in batch]), sum([job.rows for job in batch])
            self.runs.append(RunTime(callers, rows, rows, 0, time.perf_counter() - started, 0))
        self.results = cast(Any, outcomes)


class CodeQueue(Batcher):
    """Every job is a stack, if only of one request. Its `rows` are also its work."""

    def __init__(
        self, name: str, instances: Instances, limits: BatchLimits, queue_limits: QueueLimits, stats: ModelStats
    ) -> None:
        intake, costs = Intake(Signature({}, {}), Collator(), {}), _LearntCosts(limits.max_rows)
        plan = Plan(intake, Collator(), cast(Any, instances), limits, costs, instances.depth, may_run_inline=False)
        super().__init__(name, plan, queue_limits, stats, _UNWATCHED)
        self.instances, self.batch_limits = instances, limits

    def start(self, work: Work, request: Request, on_done: Callable[[Result], None]) -> Job:
        """For a request of one item. Raises its refusal."""

        def on_job(outcome: Any) -> None:
            result = outcome[0] if isinstance(outcome, list) else outcome
            on_done(result if isinstance(result, Exception) else StackedAnswers(result, 1)[0])

        stacked = {name: array[None] for name, array in request.items[0].items()}
        return self.submit(request, _Inputs(stacked, request.envelope), _form(work, stacked, 1), on_job)

    def would_admit(self, work: Work, stack: Stack) -> bool:
        limits, form = self.policy.queue_limits, _form(work, stack.tensors, stack.size)
        has_rules = self.batch_limits.preferred_rows or limits.timeout != math.inf or limits.levels
        return not (self.is_closed or has_rules) and self.policy.would_admit(
            stack.size, form.rows, form.nbytes, form.rows
        )

    def check_room(self, priority: int | None) -> None:
        self.policy.check_room()
        if priority is not None:
            level = self.policy.queue_limits.priority_of(priority)
            self.policy.check_room(level)
            self.policy.check_wait(level)

    def added_to(self, now: Snapshot) -> Snapshot:
        policy = self.policy
        return replace(
            now,
            running_batches=now.running_batches + policy.running,
            queued_requests=now.queued_requests + policy.tickets,
            held_requests=now.held_requests + policy.held,
            queued_rows=now.queued_rows + policy.rows,
            queued_bytes=now.queued_bytes + policy.nbytes,
            limits=now.limits or [policy.limits],
            is_returning=now.is_returning or self.instances.is_returning,
        )

    def close(self) -> None:
        self.instances.close()
        super().close()

    def _execute(self, run: Run, batch: list[Job]) -> Execution:
        assert self._loop is not None
        verb, _ = cast(tuple[str, Hashable], batch[0].key)
        return _Crossing(partial(self.instances.run, verb, loop=self._loop), batch)


class SharingQueue(CodeQueue):
    """For a program that cuts what it is sent into batches. Quick ones cross together, which is most of their cost."""

    def __init__(
        self, name: str, instances: Instances, limits: BatchLimits, queue_limits: QueueLimits, stats: ModelStats
    ) -> None:
        super().__init__(name, instances, limits, queue_limits, stats)
        self._seconds_a_row = SHARED_CROSSING_SECONDS  # the most of late
        most = limits.max_rows
        # By the number of batches, from 0. With these preferences, a crossing leaves once its first batch is full.
        self._choices = [limits, limits] + [
            BatchLimits(rows, max_delay=limits.max_delay, preferred_rows=tuple(range(most, rows + 1, most)))
            for rows in range(2 * most, MOST_ROWS_A_CROSSING + 1, most)
            if not limits.preferred_rows
        ]

    def _finish(self, batch: list[Job], started: float, execution: Execution | str) -> None:
        if isinstance(execution, _Crossing) and execution.runs:
            (whole,), most = execution.runs, self.batch_limits.max_rows
            faded = self._seconds_a_row * FADING**whole.requests
            self._seconds_a_row = max(execution.seconds_inside / whole.rows, faded)
            batches = int(SHARED_CROSSING_SECONDS / (most * self._seconds_a_row))
            self.policy.limits = self._choices[min(batches, len(self._choices) - 1)]
            if whole.rows > most:
                rows = [job.rows // job.callers for job in batch for _ in range(job.callers)]
                execution.runs = [_part_of(whole, rows[span]) for span in batches_in(rows, most)]
        super()._finish(batch, started, execution)


def _part_of(whole: RunTime, rows: list[int]) -> RunTime:
    total = sum(rows)
    return RunTime(len(rows), total, total, 0, whole.compute * total / whole.rows, 0)


def _form(work: Work, stacked: Tensors, size: int) -> Form:
    nbytes = sum([sum(map(len, array.flat)) if array.dtype.hasobject else array.nbytes for array in stacked.values()])
    return Form(size * work.rows, 1, nbytes, (work.verb, work.shares_by))


class QueuedStack:
    """The ticket of a stack that has been admitted. It is cut into jobs, so that each instance gets a share."""

    def __init__(self, queue: CodeQueue, work: Work, stack: Stack, on_done: OnDone) -> None:
        self._queue, self._on_done = queue, on_done
        self._places: dict[int, list[int]] = {}  # whose requests each job has, by its first place
        self._jobs: dict[int, Job] = {}
        self._gone: set[int] = set()  # cancelled, too late to take them out
        limits = queue.policy.limits
        most = max(1, limits.max_rows // work.rows)
        self._step = step = min(most, math.ceil(stack.size / queue.instances.depth))
        for first in range(0, stack.size, step):
            places = self._places[first] = list(range(first, min(first + step, stack.size)))
            piece = {name: array[first : first + step] for name, array in stack.tensors.items()}
            form, on_job = _form(work, piece, len(places)), partial(self._on_job, first)
            self._jobs[first] = queue.submit(_ADMITTED, _Inputs(piece, stack.envelope), form, on_job, len(places))

    def cancel(self, place: int) -> None:
        first = place - place % self._step
        job, places = self._jobs.get(first), self._places.get(first, [])
        if job is None or place not in places:
            self._gone.add(place)
        elif len(places) == 1:
            self._jobs.pop(first).cancel()
        elif self._queue.policy.lighten(job):
            kept = [index for index, each in enumerate(places) if each != place]
            job.inputs.update({name: array[kept] for name, array in job.inputs.items()})
            places.remove(place)
        else:
            self._gone.add(place)

    def _on_job(self, first: int, outcome: Any) -> None:
        del self._jobs[first]
        places = self._places.pop(first)
        if isinstance(outcome, dict) and self._gone.isdisjoint(places):
            tell(self._on_done, places, StackedAnswers(outcome, len(places)))
            return
        for index, place in enumerate(places):
            if place not in self._gone:
                tell(self._on_done, [place], [_result(outcome, index)])


def _result(outcome: Outcome | Exception, index: int) -> Result:
    if isinstance(outcome, list):
        outcome, index = outcome[index], 0
    return outcome if isinstance(outcome, Exception) else [StackedAnswers(outcome, index + 1).of(index)]
