"""Connects the policy to an event loop, a clock and a runner."""

import asyncio
import contextlib
import logging
import math
import queue
import time
from collections.abc import Callable
from dataclasses import dataclass
from threading import get_ident

from jitney_runtime.batching.collate import Collator, Run
from jitney_runtime.batching.costs import CostModel
from jitney_runtime.batching.execute import Execution, Shortage
from jitney_runtime.batching.intake import Form, Intake
from jitney_runtime.batching.policy import Policy, Ticket
from jitney_runtime.core.breadcrumbs import breadcrumbs
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.errors import DeviceError, DeviceLostError, ExpiredError, NotReadyError
from jitney_runtime.core.limits import BatchLimits, QueueLimits
from jitney_runtime.core.request import Interval, Request
from jitney_runtime.core.stats import ModelStats
from jitney_runtime.core.threads import background
from jitney_runtime.devices.runners import Runner

# A batch predicted to take less than this is not worth two thread switches.
INLINE_SECONDS = 0.001
# Texts take time by their length, which no prediction knows.
INLINE_TEXT_BYTES = 2**17
# One inline batch that uses this much CPU sends the model to its thread for good.
INLINE_OVERRUN_SECONDS = 0.02
# The runner stops a run at its limit. One that goes on for as long again, or for this long, is stuck.
MAX_GRACE_SECONDS = 10

OnAnswer = Callable[[Tensors | Exception], None]

log = logging.getLogger(__name__)
clock = time.monotonic


class Job(Ticket, kw_only=True):
    """A ticket, with what the policy never sees."""

    batcher: "Batcher"
    inputs: Tensors
    on_done: OnAnswer | None  # None once answered or cancelled
    timeline: list[Interval] | None
    timer: asyncio.TimerHandle | None = None
    run_started: float = 0  # of the batch that it leads, which runs again each time that it is halved

    def cancel(self) -> None:
        self.batcher.policy.remove(self)
        self.on_done = None
        if self.timer is not None:
            self.timer.cancel()

    def finish(self, result: Tensors | Exception) -> None:
        on_done, self.on_done = self.on_done, None
        if self.timer is not None:
            self.timer.cancel()
        if on_done is not None:
            on_done(result)


@dataclass(frozen=True)
class Plan:
    """How one graph is served, as the audit found."""

    intake: Intake
    collator: Collator
    runner: Runner
    limits: BatchLimits
    costs: CostModel
    instances: int
    may_run_inline: bool


@dataclass(frozen=True)
class Watch:
    """What a batcher does about a run that goes badly."""

    max_run_seconds: float
    on_shortage: Callable[[str, Shortage], None]  # called on the model's thread
    last_stop: Callable[[], float]  # of a run on the model's devices, for which others may have been waiting
    on_fault: Callable[[str], None]  # called on the loop, once the model has broken down


class Batcher:
    """Everything here runs on the event loop, but `_run_on_worker` and `_execute`."""

    def __init__(self, name: str, plan: Plan, queue_limits: QueueLimits, stats: ModelStats, watch: Watch) -> None:
        self.fault: str | None = None  # why it will never run again
        self._name = name
        self._watch = watch
        self._on_workers: dict[Job, tuple[float, list[Job]]] = {}  # each running batch and its start, by its first job
        self._watchdog: asyncio.TimerHandle | None = None
        self.policy: Policy[Job] = Policy(plan.limits, queue_limits, plan.costs, plan.instances)
        self.intake = plan.intake
        self.collator = plan.collator
        self.runner = plan.runner
        self.may_run_inline = plan.may_run_inline
        self.stats = stats
        # One is taken for each batch on a thread, so that `close` can wait for them all.
        self._places: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(self.runner.depth):
            self._places.put(None)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._loop_thread = 0
        self._dispatch_is_due = False
        self._departure_timer: asyncio.Handle | None = None
        self.is_closed = False

    def submit(self, request: Request, inputs: Tensors, form: Form, on_done: OnAnswer, callers: int = 1) -> Job:
        """Queue `inputs`, which `intake` has accepted, as the request asks. Raises a refusal."""
        loop = self._loop
        # Asking asyncio for the loop costs a system call.
        if loop is None or self._loop_thread != get_ident() or not loop.is_running():
            loop = self._adopt(asyncio.get_running_loop())
        if self.is_closed:
            raise NotReadyError("the model has failed, and needs a restart" if self.fault else "the model is closed")
        now, limits = clock(), self.policy.queue_limits
        priority = limits.priority_of(request.priority) if request.priority else limits.default_priority
        timeout = limits.level(priority).timeout if limits.levels else limits.timeout
        if request.timeout is not None:
            timeout = min(request.timeout, timeout)
        job = Job(
            form.rows,
            form.width,
            form.nbytes,
            form.key,
            now,
            now + timeout,
            priority,
            callers,
            batcher=self,
            inputs=inputs,
            on_done=on_done,
            timeline=request.timeline,
        )
        if request.is_admitted:
            self.policy.add(job)
        else:
            self.policy.admit(job)
        if timeout != math.inf:
            job.timer = loop.call_later(timeout, self._expire, job)
        if self.policy.running < self.runner.depth:
            self._dispatch_soon(loop)
        return job

    def close(self) -> None:
        """Fail whoever waits, and block until the running batches end."""
        self.is_closed = True
        for job in self._drain():
            job.finish(NotReadyError("the model was closed before this request ran"))
        if self._watchdog is not None:
            self._watchdog.cancel()  # it would keep the model in memory
        if self.fault is None:
            for place in [self._places.get() for _ in range(self.runner.depth)]:
                self._places.put(place)

    def _adopt(self, loop: asyncio.AbstractEventLoop) -> asyncio.AbstractEventLoop:
        if loop is not self._loop:
            if self._loop is not None and not self._loop.is_closed():
                raise RuntimeError("a model serves one event loop at a time")
            self._drain()
            self._loop, self._dispatch_is_due, self._departure_timer = loop, False, None
            self.policy.running, self._on_workers, self._watchdog = 0, {}, None
        self._loop_thread = get_ident()
        return loop

    def _drain(self) -> list[Job]:
        waiting = self.policy.waiting()
        for job in waiting:
            self.policy.remove(job)
        return waiting

    def _expire(self, job: Job) -> None:
        if self.policy.remove(job):
            job.finish(_expired(job))

    def _dispatch_soon(self, loop: asyncio.AbstractEventLoop) -> None:
        """Not at once: the requests that the loop has already read, alone or as a group, join this batch."""
        if not self._dispatch_is_due:
            self._dispatch_is_due = True
            loop.call_soon(self._dispatch)

    def _dispatch(self) -> None:
        self._dispatch_is_due = False
        if self._departure_timer is not None:
            self._departure_timer.cancel()
            self._departure_timer = None
        policy, loop, now = self.policy, asyncio.get_running_loop(), clock()
        departure = policy.departure()
        if policy.running >= self.runner.depth or departure == math.inf:
            return
        if departure > now:
            # Timers count in milliseconds, so a shorter wait polls the sockets once and looks again.
            delay = departure - now
            self._departure_timer = loop.call_later(delay if delay >= 0.001 else 0, self._dispatch_soon, loop)
            return
        batch, expired = policy.take(now)
        if batch:
            self._start(loop, batch, now)
        for job in expired:
            job.finish(_expired(job))

    def _start(self, loop: asyncio.AbstractEventLoop, batch: list[Job], now: float) -> None:
        for job in batch:
            self.stats.queue_seconds.observe(now - job.arrival, job.callers)
        if not self._is_cheap(batch):
            self._on_workers[batch[0]] = (now, batch)
            self._watchdog = self._watchdog or loop.call_later(self._watch.max_run_seconds, self._look_for_stuck_runs)
            background.start(lambda: self._run_on_worker(loop, batch, now))
            if self.policy.running < self.runner.depth:
                self._dispatch()
            return
        # CPU time, because being descheduled is not the model's doing.
        started = time.thread_time()
        execution = self._execute(self.runner.run, batch)
        if time.thread_time() - started > INLINE_OVERRUN_SECONDS:
            self.may_run_inline = False
        self._finish(batch, now, execution)

    def _is_cheap(self, batch: list[Job]) -> bool:
        if not self.may_run_inline or batch[0].key is None:
            return False
        if self.intake.texts and sum([job.nbytes for job in batch]) > INLINE_TEXT_BYTES:
            return False
        return self.policy.costs.predict(sum([job.rows for job in batch]) * batch[0].width) < INLINE_SECONDS

    def _run_on_worker(
        self,
        loop: asyncio.AbstractEventLoop,
        batch: list[Job],
        started: float,
    ) -> None:
        def run(inputs: Tensors) -> Tensors:
            batch[0].run_started = clock()
            return self.runner.run(inputs)

        place = self._places.get()
        execution = self._execute(run, batch)
        self._places.put(place)
        with contextlib.suppress(RuntimeError):  # the loop has closed, and its callers with it
            loop.call_soon_threadsafe(self._finish, batch, started, execution)

    def _execute(self, run: Run, batch: list[Job]) -> Execution | str:
        """The execution, or the fault that ends this model's service."""
        crumb = breadcrumbs.drop(self._name)
        try:
            execution = Execution(self.collator, run, batch)
            if execution.shortages:
                self._watch.on_shortage(self._name, execution.shortages[0])
        except DeviceLostError as error:
            return str(error)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # would end the thread, and leave its callers waiting
            return f"the model's worker died of {type(error).__name__}"
        finally:
            breadcrumbs.pick_up(crumb)
        return execution

    def _look_for_stuck_runs(self) -> None:
        self._watchdog, limit = None, self._watch.max_run_seconds
        if self._on_workers:
            oldest = min(max(started, lead.run_started) for lead, (started, _) in self._on_workers.items())
            left = max(oldest, self._watch.last_stop()) + limit + min(limit, MAX_GRACE_SECONDS) - clock()
            if left > 0:
                self._watchdog = asyncio.get_running_loop().call_later(left, self._look_for_stuck_runs)
            else:
                self._break_down(f"a run has been stuck for over {limit:g} s", [])

    def _break_down(self, fault: str, batch: list[Job]) -> None:
        if self.fault is None:
            log.error("model failed", extra={"model": self._name, "error": fault})
            asyncio.get_running_loop().call_soon(self._watch.on_fault, self._name)
        self.fault, self.is_closed = self.fault or fault, True
        # The cause stays in the log: it may quote some caller's data.
        for job in [*batch, *(job for _, running in self._on_workers.values() for job in running)]:
            job.finish(DeviceError("the model failed while running this request's batch, and needs a restart"))
        for job in self._drain():
            job.finish(NotReadyError("the model failed before this request ran, and needs a restart"))

    def _finish(self, batch: list[Job], started: float, execution: Execution | str) -> None:
        policy = self.policy
        self._on_workers.pop(batch[0], None)
        if isinstance(execution, str):
            policy.finish()
            self._break_down(execution, batch)
            return
        # One row that does not fit is that request's fault, and must not shrink everyone's batches.
        if execution.shortages and (smallest := min(execution.shortages, key=lambda each: each.rows)).rows > 1:
            policy.shrink(smallest.work)
        for run in execution.runs:
            self.stats.record(run)
            policy.costs.observe(run.work, run.compute)
        policy.finish()
        if policy.is_full and not self.may_run_inline:
            # Nothing is gained by waiting, so the device works while the answers are written.
            self._dispatch()
        ended = clock()
        for job, result in zip(batch, execution.results, strict=True):
            if job.timeline is not None:
                job.timeline.append(Interval("queue", job.arrival, started, {"model": self._name}))
                job.timeline.append(
                    Interval(
                        "run", started, ended, {"model": self._name, "batch_size": sum(each.callers for each in batch)}
                    )
                )
            job.finish(result)
        policy.note_answers(clock())
        if policy.tickets:
            self._dispatch_soon(asyncio.get_running_loop())


def _expired(job: Job) -> ExpiredError:
    return ExpiredError(f"the request's timeout of {job.deadline - job.arrival:.3g} s passed while it was queued")
