"""Runs each request through a pipeline's steps, each as soon as its inputs exist."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from time import monotonic

from msgspec import structs

from jitney_runtime.batching.collate import Collator
from jitney_runtime.batching.intake import Intake
from jitney_runtime.batching.scatter import scatter_items
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.description import Description
from jitney_runtime.core.engine import Cancellable, Lease, OnDone, OneByOne, Snapshot, Ticket
from jitney_runtime.core.envelope import Envelope
from jitney_runtime.core.errors import CodeError, InvalidRequestError, JitneyError, quote
from jitney_runtime.core.layout import Layout
from jitney_runtime.core.limits import BatchLimits
from jitney_runtime.core.request import Request, Result, Stack
from jitney_runtime.core.stats import ModelStats, RunTime
from jitney_runtime.pipelines.convoy import Convoy, takes_stacks
from jitney_runtime.pipelines.steps import count_arrivals, count_failure, count_successes
from jitney_runtime.pipelines.wiring import Step, Wiring


class Pipeline:
    """An engine with no queue. It knows its steps only as engines."""

    def __init__(self, description: Description, wiring: Wiring, stats: ModelStats, owns_steps: bool) -> None:
        """It owns its steps if they are stages of one graph, and not models that are also served themselves."""
        self.description = description
        self.stats = stats
        self.feeder_counts = {step: len(wiring.feeders(step)) for step in wiring.steps}
        self.followers = {
            step: [each for each in wiring.steps if step in wiring.feeders(each)] for step in wiring.steps
        }
        self.step_stats = {step: step.engine.snapshot().stats for step in wiring.steps}
        self._intake = Intake(wiring.signature, Collator(), {})
        self._engines = [step.engine for step in wiring.steps]
        self._owns_steps = owns_steps
        self._borrowed = [engine.lease() for engine in self._engines]
        self._leases: set[Lease] = set()

    def check_room(self, priority: int | None = None) -> None:
        # Every step's queue, so that few requests are refused after their first steps have run.
        for engine in self._engines:
            engine.check_room(priority)

    def lease(self) -> Lease:
        return Lease(self._leases)

    def submit(self, group: Sequence[Request], on_done: OnDone) -> Ticket:
        if type(group) is Stack and self.description.takes_stacks and self._would_admit(group):
            return Convoy(self.description, self.stats, self.step_stats, group, on_done)
        return OneByOne(self._start, group, on_done)

    def snapshot(self) -> Snapshot:
        steps = [engine.snapshot() for engine in self._engines]
        own = steps if self._owns_steps else []
        return Snapshot(
            self.stats,
            next((step.fault for step in steps if step.fault), None),
            len(self._leases),
            running_batches=sum(step.running_batches for step in own),
            queued_requests=sum(step.queued_requests for step in own),
            held_requests=sum(step.held_requests for step in own),
            queued_rows=sum(step.queued_rows for step in own),
            queued_bytes=sum(step.queued_bytes for step in own),
            limits=[limits for step in own for limits in step.limits],
            is_returning=any(step.is_returning for step in steps),
        )

    def close(self) -> None:
        for lease in self._borrowed:
            lease.release()
        for engine in self._engines if self._owns_steps else ():
            engine.close()

    def _would_admit(self, stack: Stack) -> bool:
        try:
            self._intake.accept(stack.of(0))  # the others have the same names, types and shapes
            self.check_room()
        except JitneyError:
            return False
        return True

    def _start(self, request: Request, on_done: Callable[[Result], None]) -> Cancellable:
        if request.sequence_id is not None:
            raise InvalidRequestError("the model keeps no state, so it takes no sequence_id")
        return scatter_items(request, on_done, self._start_item, self.description.limits.max_rows, None)

    def _start_item(self, request: Request, on_done: Callable[[Result], None]) -> Cancellable:
        self._intake.accept(request.items[0])
        if not request.is_admitted:
            self.check_room(request.priority)
        return _Journey(self, request, on_done)


class _Journey:
    """One item's way through the steps. Its constructor is a `Start`."""

    __slots__ = ("_error", "_on_done", "_pipeline", "_request", "_running", "_spent", "_tensors", "_unfed")

    def __init__(self, pipeline: Pipeline, request: Request, on_done: Callable[[Result], None]) -> None:
        self._pipeline = pipeline
        self._on_done: Callable[[Result], None] | None = None  # until it has started: a refusal is raised instead
        self._error: Exception | None = None
        self._spent = RunTime(1, 1, 0, 0, 0, 0)  # in all its steps
        self._tensors = dict(request.items[0])
        self._unfed = dict(pipeline.feeder_counts)
        self._running: dict[Step, Ticket] = {}
        self._request = request
        # The timeout is on the wait to start.
        self._start([step for step, count in self._unfed.items() if not count], request.timeout)
        if self._error is not None:
            raise self._error
        self._on_done = on_done

    def cancel(self) -> None:
        for ticket in self._running.values():
            ticket.cancel(0)
        self._running.clear()

    def _start(self, steps: Sequence[Step], timeout: float | None) -> None:
        tensors, request = self._tensors, self._request
        for step in steps:
            if self._error is not None:
                return
            inputs = {own: tensors[name] for own, name in step.inputs.items() if name in tensors}
            passed = Request(
                [inputs], request.priority, timeout, is_admitted=request.is_admitted, timeline=request.timeline
            )
            if self._pipeline.description.python_models:
                try:
                    step.engine.description.signature.check_texts(inputs)
                except InvalidRequestError as error:
                    self._on_step(step, monotonic(), (0,), [error])
                    return
                passed.envelope = structs.replace(request.envelope or Envelope(), outputs=tuple(step.outputs))
            ticket = step.engine.submit([passed], partial(self._on_step, step, monotonic()))
            if self._error is None:
                self._running[step] = ticket

    def _on_step(self, step: Step, started: float, _: Sequence[int], results: Sequence[Result]) -> None:
        self._running.pop(step, None)
        (result,) = results
        if not isinstance(result, Exception) and not result[0].keys() >= step.outputs.keys():
            result = CodeError(f"it gave no output {quote(min(step.outputs.keys() - result[0].keys()))}")
        stats = self._pipeline.step_stats[step]
        if isinstance(result, Exception):
            self._error = count_failure(step, stats, started, result)
            self.cancel()
            if self._on_done is not None:
                self._on_done(self._error)
            return
        count_successes(stats, started, self._spent)
        for own, name in step.outputs.items():
            self._tensors[name] = result[0][own]
        for follower in self._pipeline.followers[step]:
            self._unfed[follower] -= 1
        self._start([each for each in self._pipeline.followers[step] if not self._unfed[each]], None)
        if not self._running and self._error is None:
            self._finish()

    def _finish(self) -> None:
        description, stats = self._pipeline.description, self._pipeline.stats
        self._spent.rows = (description.layout.rows(self._tensors) if description.layout else None) or 1
        count_arrivals(stats, self._spent)
        assert self._on_done is not None
        self._on_done([{name: self._tensors[name] for name in description.signature.outputs}])


def describe_pipeline(name: str, version: str, wiring: Wiring, notes: Sequence[str]) -> Description:
    parts = [step.engine.description for step in wiring.steps]
    example: Tensors = {}
    axes: dict[str, int | None] = {}
    labels: dict[str, Sequence[str]] = {}
    for step, part in zip(wiring.steps, parts, strict=True):
        example |= {step.inputs[own]: array for own, array in (part.example or {}).items() if own in step.inputs}
        labels |= {name: part.labels[own] for own, name in step.outputs.items() if own in part.labels}
        if part.layout:
            axes |= {name: part.layout.input_axes.get(own) for own, name in step.inputs.items() if name not in axes}
            axes |= {name: part.layout.output_axes[own] for own, name in step.outputs.items()}
    required, outputs = [spec.name for spec in wiring.signature.required], wiring.signature.outputs
    is_batched = all(part.layout for part in parts)
    return replace(
        parts[0],
        name=name,
        version=version,
        devices=list(dict.fromkeys(part.device for part in parts)),
        gpus=sorted({gpu for part in parts for gpu in part.gpus}),
        task=None,
        why_no_task=None,
        refused_task=None,
        unknown_fields={},
        takes_stacks=takes_stacks(wiring),
        handler=None,
        python_models=frozenset(each for part in parts for each in part.python_models),
        runner="pipeline",
        signature=wiring.signature,
        labels={name: names for name, names in labels.items() if name in outputs},
        verdict="by step",
        reason="each step is batched on its own",
        tolerance=max(part.tolerance for part in parts),
        layout=Layout({name: axes[name] for name in required}, {name: axes[name] for name in outputs})
        if is_batched
        else None,
        limits=BatchLimits(min(part.limits.max_rows for part in parts)),
        padding=None,
        precision=None,
        gpu=None,
        steps=[_describe(step) for step in wiring.steps],
        notes=list(notes),
        declared={},
        example={name: example[name] for name in required} if all(name in example for name in required) else None,
        check_seconds=sum(part.check_seconds for part in parts),
    )


def _describe(step: Step) -> str:
    part = step.engine.description
    crossing = f"{', '.join(step.inputs.values())} -> {', '.join(step.outputs.values())}"
    batching = part.verdict if part.layout else f"{part.verdict}: {part.reason}"
    return f"{step.name} on {part.device}: {crossing} ({batching})"
