"""graph -> session -> verdict -> padding -> warm-up -> runner -> engine."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from jitney_runtime.batching.audit import AuditError, tolerance_of
from jitney_runtime.batching.batcher import Batcher
from jitney_runtime.batching.buckets import open_bucketed, why_not_bucketed
from jitney_runtime.batching.candidates import Candidate, candidates
from jitney_runtime.batching.collate import Collator
from jitney_runtime.batching.costs import CostModel
from jitney_runtime.batching.inline import may_run_inline
from jitney_runtime.batching.intake import Intake
from jitney_runtime.batching.padding import Padding
from jitney_runtime.batching.padding_plan import audit_padding, automatic_padding, owners_padding
from jitney_runtime.batching.policy import BatchLimits, Policy
from jitney_runtime.batching.samples import LENGTHS, Packed, Sampler
from jitney_runtime.batching.sequences import Sequences
from jitney_runtime.batching.verdict import Subject, Verdict, judge
from jitney_runtime.batching.warmup import Timing, sweep, time_run
from jitney_runtime.devices.device import Device
from jitney_runtime.devices.instances import Instances
from jitney_runtime.devices.memory import require_memory
from jitney_runtime.devices.runners import PlainRunner, Runner
from jitney_runtime.devices.sessions import create_session
from jitney_runtime.engine import GraphEngine
from jitney_runtime.errors import LoadError
from jitney_runtime.graph.files import Graph, weight_bytes
from jitney_runtime.graph.indices import find_index_ranges
from jitney_runtime.graph.prepare import Prepared
from jitney_runtime.graph.signature import Signature
from jitney_runtime.options import LoadOptions
from jitney_runtime.report import Report
from jitney_runtime.repository.config import BatchingConfig, ModelConfig
from jitney_runtime.repository.sources import Source

UNMEASURED_MAX_ROWS = 32


@dataclass(frozen=True)
class Blueprint:
    source: Source
    config: ModelConfig
    options: LoadOptions
    devices: Sequence[Device]  # one for each instance
    prepared: Prepared
    notes: tuple[str, ...] = ()
    packed: tuple[Packed, ...] = ()
    candidate: Candidate | None = None  # where the batch axis is, if that is already known


def assemble(blueprint: Blueprint) -> tuple[GraphEngine, Graph]:
    """The engine, and the graph that it runs."""
    source, config, options, devices = blueprint.source, blueprint.config, blueprint.options, blueprint.devices
    graph, signature, notes = blueprint.prepared.graph, blueprint.prepared.signature, list(blueprint.notes)
    device, threads = devices[0], config.threads or max(1, options.threads // len(devices))
    cuda_graphs, tf32 = (bool(setting) and device.kind == "cuda" for setting in (config.cuda_graphs, config.tf32))

    def open_runner(graph: Graph, device: Device = device) -> PlainRunner:
        require_memory(device, weight_bytes(graph), options.memory_reserve)
        return PlainRunner(
            create_session(graph, device, threads, cuda_graphs, tf32, options.session), signature, device
        )

    first_runner = open_runner(graph)
    started = time.monotonic()
    tolerance = tolerance_of(graph.proto.graph, tf32)
    index_ranges = find_index_ranges(graph.proto.graph, signature)
    length = config.padding.length if config.padding and config.padding.length != "longest" else LENGTHS[0]
    subject = Subject(
        graph,
        first_runner,
        Sampler(signature, index_ranges, {}, length, packed=blueprint.packed),
        tolerance,
        open_runner,
    )
    possible = [blueprint.candidate] if blueprint.candidate else candidates(signature)
    verdict = judge(subject, possible, config.batching.enabled)
    layout, sampler = verdict.layout, verdict.sampler
    padding = _plan_padding(config, verdict, signature, tolerance, notes)
    collator = Collator(layout, padding)

    timings = sweep(verdict.runner.run, collator, sampler, device, config.batching.max_rows) if sampler else []
    limits = replace(_batch_limits(config.batching, verdict, timings, notes), preferred_rows=options.preferred_rows)
    runner = _choose_runner(config, verdict, limits, tolerance, cuda_graphs, notes)
    is_plain = runner is verdict.runner
    if sampler and not is_plain:
        timings = [time_run(runner.run, collator, sampler.make(each.rows), each.rows, device) for each in timings]
    if len(devices) > 1:
        copies = [replace(verdict, runner=open_runner(verdict.graph, other)) for other in devices[1:]]
        runner = Instances([runner, *(_warm_copy(copy, config, limits, tolerance, cuda_graphs) for copy in copies)])

    signature = _widened(signature, collator)
    state = config.sequence.state if config.sequence else {}
    report = Report(
        name=source.name,
        version=source.version,
        device=", ".join(map(str, devices)),
        tf32=tf32,
        threads=threads,
        runner="plain" if is_plain else "bucketed, with CUDA graphs" if cuda_graphs else "bucketed",
        signature=signature.without_inputs(state),
        labels=blueprint.prepared.labels,
        verdict=verdict.outcome,
        reason=verdict.reason,
        tolerance=tolerance,
        layout=layout,
        limits=limits,
        padding=padding,
        sequence=config.sequence,
        notes=notes,
        example={name: array for name, array in sampler.make(1).items() if name not in state} if sampler else None,
        check_seconds=time.monotonic() - started,
    )
    is_timed_on_cpu = bool(timings) and is_plain and list(map(str, devices)) == ["cpu"]
    inline = is_timed_on_cpu and layout is not None and may_run_inline(graph.proto.graph, signature, layout)
    costs = CostModel([(each.work, each.seconds) for each in timings])
    batcher = Batcher(
        source.name, Policy(limits, options.queue, costs, len(devices)), collator, runner, inline, options.watch
    )
    engine = GraphEngine(report, Intake(signature, collator, index_ranges), batcher, sampler)
    if config.sequence:
        engine.sequences = Sequences(
            config.sequence, signature, batcher, engine.enqueue, sampler.make(1) if sampler else None
        )
    return engine, verdict.graph


def _plan_padding(
    config: ModelConfig, verdict: Verdict, signature: Signature, tolerance: float, notes: list[str]
) -> Padding | None:
    run, layout, sampler = verdict.runner.run, verdict.layout, verdict.sampler
    if config.padding is None:
        if layout is None or sampler is None or verdict.outcome == "forced":
            return None
        try:
            return automatic_padding(run, layout, sampler, tolerance)
        except AuditError as error:
            notes.append(f"only equal lengths share a batch: {error}")
            return None
    padding = owners_padding(config.padding, run, signature, layout, sampler)
    if layout and sampler and not padding.fixed_length:
        try:
            return audit_padding(run, layout, padding, sampler, tolerance)
        except AuditError as error:
            problem = f"padding to the longest makes an answer depend on its neighbours: {error}"
            if not config.batching.enabled:
                raise LoadError(
                    f"{problem}. Change padding.side or padding.values, set a fixed padding.length, "
                    "or accept it with batching.enabled: true"
                ) from error
            notes.append(problem)
    return padding


def _batch_limits(config: BatchingConfig, verdict: Verdict, timings: list[Timing], notes: list[str]) -> BatchLimits:
    if verdict.layout is None:
        if config.max_rows or config.max_delay_ms:
            notes.append("batching.max_rows and max_delay_ms have no effect on a model that is not batched")
        return BatchLimits()
    limits = BatchLimits(config.max_rows or UNMEASURED_MAX_ROWS, max_delay=config.max_delay_ms / 1000)
    if fixed_rows := verdict.layout.fixed_rows:
        return replace(limits, max_rows=min(fixed_rows, config.max_rows or fixed_rows))
    if config.max_rows or not timings:
        return limits
    return replace(limits, max_rows=timings[-1].rows, max_work=max(timings[-1].work, 1))


def _choose_runner(
    config: ModelConfig, verdict: Verdict, limits: BatchLimits, tolerance: float, cuda_graphs: bool, notes: list[str]
) -> Runner:
    if cuda_graphs and config.runner == "plain":
        raise LoadError("cuda_graphs needs the bucketed runner; remove `runner: plain`")
    is_required = config.runner == "bucketed" or cuda_graphs
    if not is_required and (config.runner == "plain" or verdict.runner.device.kind == "cpu"):
        return verdict.runner
    obstacle = why_not_bucketed(verdict)
    if obstacle is None:
        try:
            return open_bucketed(verdict, limits.max_rows, tolerance, cuda_graphs)
        except AuditError as error:
            obstacle = str(error)
            notes.append(f"the bucketed runner is not used: {obstacle}")
    if is_required:
        raise LoadError(f"model.yaml needs the bucketed runner, which cannot serve this model: {obstacle}")
    return verdict.runner


def _warm_copy(
    verdict: Verdict, config: ModelConfig, limits: BatchLimits, tolerance: float, cuda_graphs: bool
) -> Runner:
    runner = _choose_runner(config, verdict, limits, tolerance, cuda_graphs, [])
    if sampler := verdict.sampler:
        runner.run(sampler.smallest())
    return runner


def _widened(signature: Signature, collator: Collator) -> Signature:
    """Callers may send any number of rows, and any length that padding will fit to the graph."""
    if layout := collator.layout:
        signature = signature.with_variable_axes(layout.input_axes, layout.output_axes)
    if padding := collator.padding:
        trimmed = {name: lengths[0].axis for name, lengths in padding.outputs.items() if lengths}
        signature = signature.with_variable_axes(padding.axes, trimmed)
    return signature
