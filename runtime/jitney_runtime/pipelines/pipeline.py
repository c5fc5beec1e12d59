"""Runs each request through a pipeline's steps, each as soon as its inputs exist."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from jitney_runtime.batching.batcher import Batcher, Job, clock, deliver
from jitney_runtime.batching.collate import Collator
from jitney_runtime.batching.engine import Engine
from jitney_runtime.batching.intake import Intake
from jitney_runtime.batching.policy import BatchLimits, Policy
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.description import Report
from jitney_runtime.core.errors import JitneyError, quote
from jitney_runtime.core.layout import Layout
from jitney_runtime.core.request import Cancellable, OnDone, Request, Result
from jitney_runtime.core.stats import ModelStats, RunTime
from jitney_runtime.pipelines.wiring import Step, Wiring
from jitney_runtime.sources.source import Source


class Pipeline(Engine):
    def __init__(self, source: Source, wiring: Wiring, owns_steps: bool, notes: Sequence[str] = ()) -> None:
        """It owns its steps if they are stages of one graph, and not models that are also served themselves."""
        super().__init__(_report(source, wiring, notes), ModelStats())
        self.wiring = wiring
        self.feeder_counts = {step: len(wiring.feeders(step)) for step in wiring.steps}
        self.followers = {
            step: [each for each in wiring.steps if step in wiring.feeders(each)] for step in wiring.steps
        }
        self._intake = Intake(wiring.signature, Collator(), {})
        self._owns_steps = owns_steps
        self.borrowed = [] if owns_steps else [step.engine for step in wiring.steps]

    @property
    def batchers(self) -> list[Batcher]:
        return [batcher for step in self.wiring.steps if self._owns_steps for batcher in step.engine.batchers]

    @property
    def policy(self) -> Policy[Job]:
        return self.wiring.steps[0].engine.policy

    @property
    def fault(self) -> str | None:
        return next(filter(None, (step.engine.fault for step in self.wiring.steps)), None)

    def check_room(self) -> None:
        # Every step's queue, so that few requests are refused after their first steps have run.
        for step in self.wiring.steps:
            step.engine.check_room()

    def enqueue(self, request: Request, on_done: OnDone, admitted: bool) -> Cancellable:
        self._intake.accept(request.inputs)
        if not admitted:
            self.check_room()
            for step in self.wiring.steps:
                step.engine.policy.check_wait(step.engine.policy.queue_limits.priority_of(request.priority))
        return _Journey(self, request, on_done, admitted)


class _Journey:
    __slots__ = ("_admitted", "_on_done", "_pipeline", "_request", "_running", "_started", "_tensors", "_unfed")

    def __init__(self, pipeline: Pipeline, request: Request, on_done: OnDone, admitted: bool) -> None:
        self._pipeline = pipeline
        self._on_done = on_done
        self._admitted = admitted
        self._started = clock()
        self._tensors = dict(request.inputs)
        self._unfed = dict(pipeline.feeder_counts)
        self._running: dict[Step, Cancellable] = {}
        self._request = request
        # The timeout is on the wait to start.
        for step, count in pipeline.feeder_counts.items():
            if not count:
                self._start(step, request.timeout)

    def cancel(self) -> None:
        for ticket in self._running.values():
            ticket.cancel()
        self._running.clear()

    def _start(self, step: Step, timeout: float | None) -> None:
        tensors = self._tensors
        inputs = {own: tensors[name] for own, name in step.inputs.items() if name in tensors}
        try:
            request = Request(inputs, self._request.priority, timeout, timeline=self._request.timeline)
            self._running[step] = step.engine.enqueue(request, partial(self._on_step, step), self._admitted)
        except JitneyError as error:
            self.cancel()
            raise _in_step(step, error) from None

    def _on_step(self, step: Step, result: Result) -> None:
        del self._running[step]
        if isinstance(result, Exception):
            self.cancel()
            deliver(self._on_done, _in_step(step, result))
            return
        for own, name in step.outputs.items():
            self._tensors[name] = result[own]
        try:
            for follower in self._pipeline.followers[step]:
                self._unfed[follower] -= 1
                if not self._unfed[follower]:
                    self._start(follower, None)
        except JitneyError as error:
            deliver(self._on_done, error)
            return
        if not self._running:
            self._finish()

    def _finish(self) -> None:
        pipeline = self._pipeline
        layout, stats = pipeline.report.layout, pipeline.stats
        rows = (layout.rows(self._tensors) if layout else None) or 1
        # The steps' own statistics have the queues and the batches. Here a request is one run, from end to end.
        stats.queue_seconds.observe(0)
        stats.record(RunTime(1, rows, 0, 0, clock() - self._started, 0))
        deliver(self._on_done, {name: self._tensors[name] for name in pipeline.signature.outputs})


def _in_step(step: Step, error: Exception) -> Exception:
    return type(error)(f"step {quote(step.name)}: {error}") if isinstance(error, JitneyError) else error


def _report(source: Source, wiring: Wiring, notes: Sequence[str]) -> Report:
    reports = [step.engine.report for step in wiring.steps]
    example: Tensors = {}
    axes: dict[str, int | None] = {}
    labels: dict[str, list[str]] = {}
    for step, report in zip(wiring.steps, reports, strict=True):
        example |= {step.inputs[own]: array for own, array in (report.example or {}).items() if own in step.inputs}
        labels |= {name: report.labels[own] for own, name in step.outputs.items() if own in report.labels}
        if report.layout:
            axes |= {name: report.layout.input_axes.get(own) for own, name in step.inputs.items() if name not in axes}
            axes |= {name: report.layout.output_axes[own] for own, name in step.outputs.items()}
    required, outputs = [spec.name for spec in wiring.signature.required], wiring.signature.outputs
    is_batched = all(report.layout for report in reports)
    return replace(
        reports[0],
        name=source.name,
        version=source.version,
        device=", ".join(dict.fromkeys(report.device for report in reports)),
        runner="pipeline",
        signature=wiring.signature,
        labels={name: names for name, names in labels.items() if name in outputs},
        verdict="by step",
        reason="each step is batched on its own",
        tolerance=max(report.tolerance for report in reports),
        layout=Layout({name: axes[name] for name in required}, {name: axes[name] for name in outputs})
        if is_batched
        else None,
        limits=BatchLimits(min(report.limits.max_rows for report in reports)),
        padding=None,
        precision=None,
        gpu=None,
        steps=[_describe(step) for step in wiring.steps],
        notes=list(notes),
        declared={},
        example={name: example[name] for name in required} if all(name in example for name in required) else None,
        check_seconds=sum(report.check_seconds for report in reports),
    )


def _describe(step: Step) -> str:
    report = step.engine.report
    crossing = f"{', '.join(step.inputs.values())} -> {', '.join(step.outputs.values())}"
    batching = report.verdict if report.layout else f"{report.verdict}: {report.reason}"
    return f"{step.name} on {report.device}: {crossing} ({batching})"
