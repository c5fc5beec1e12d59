"""graph -> examination -> rewrites -> warm-up -> runner -> engine."""

import time
from collections.abc import Sequence
from dataclasses import replace

from jitney_runtime.audit.buckets import length_steps, open_bucketed, why_not_bucketed
from jitney_runtime.audit.examination import Blueprint, Examined, examine
from jitney_runtime.audit.inline import may_run_inline
from jitney_runtime.audit.rewriting import rewrite
from jitney_runtime.audit.timing import MAX_BUCKETED_TOKENS, Timing, sweep, time_size
from jitney_runtime.audit.trials import AuditError
from jitney_runtime.batching.batcher import Batcher, Job
from jitney_runtime.batching.costs import CostModel
from jitney_runtime.batching.engine import GraphEngine
from jitney_runtime.batching.policy import BatchLimits, Policy
from jitney_runtime.batching.sequences import Sequences
from jitney_runtime.core.description import OnGpu, Report
from jitney_runtime.core.errors import LoadError, shorten
from jitney_runtime.devices.bucketed import BucketedRunner
from jitney_runtime.devices.instances import Instances
from jitney_runtime.devices.runners import PlainRunner, Runner
from jitney_runtime.devices.sessions import CpuNode
from jitney_runtime.graph.files import Graph
from jitney_runtime.graph.nodes import name_nodes

UNMEASURED_MAX_ROWS = 32


def assemble(blueprint: Blueprint) -> tuple[GraphEngine, Graph]:
    """The engine, and the graph that it runs."""
    started, prepared = time.monotonic(), blueprint.prepared
    if blueprint.is_on_gpu and name_nodes(prepared.graph.proto.graph):
        blueprint = replace(blueprint, prepared=replace(prepared, graph=replace(prepared.graph, rewritten=True)))
    examined, conversion = rewrite(examine(blueprint))
    engine = start(examined)
    engine.report = replace(engine.report, precision=conversion, check_seconds=time.monotonic() - started)
    return engine, examined.verdict.graph


def start(examined: Examined, most_rows: int | None = None) -> GraphEngine:
    blueprint, verdict = examined.blueprint, examined.verdict
    config, options, devices = blueprint.config, blueprint.options, blueprint.devices
    layout, sampler, started = verdict.layout, verdict.sampler, time.monotonic()
    notes = [*blueprint.notes, *examined.notes, *_about_cpu_nodes(examined)]
    unrounded = examined
    use_buckets = _use_buckets(examined)
    if use_buckets and examined.padding:
        examined = replace(examined, padding=replace(examined.padding, steps=length_steps(examined.padding)))

    max_rows = config.batching.max_rows or most_rows
    timings = sweep(verdict.runner.run, examined.collator, sampler, devices[0], max_rows) if sampler else []
    verdict.runner.give_back_memory()
    limits = replace(_batch_limits(examined, timings, use_buckets, notes), preferred_rows=options.preferred_rows)
    try:
        runners = _open_runners(examined, limits, use_buckets)
    except AuditError as error:
        if _needs_buckets(blueprint):
            raise _cannot_bucket(str(error)) from error
        notes.append(f"the bucketed runner is not used: {error}")
        examined, limits = unrounded, replace(limits, max_bytes=None)
        runners = _open_runners(examined, limits, use_buckets=False)
    bucketed = runners[0] if isinstance(runners[0], BucketedRunner) else None
    collator = examined.collator
    if sampler and bucketed:
        timings = [time_size(bucketed.run, collator, sampler, each.rows, each.length, devices[0]) for each in timings]

    signature, state = examined.signature, config.sequence.state if config.sequence else {}
    report = Report(
        name=blueprint.source.name,
        version=blueprint.source.version,
        device=", ".join(map(str, devices)),
        tf32=blueprint.session_settings.tf32,
        threads=blueprint.session_settings.threads,
        runner=_describe(bucketed),
        signature=signature.without_inputs(state),
        labels=blueprint.prepared.labels,
        verdict=verdict.outcome,
        reason=verdict.reason,
        tolerance=examined.tolerance,
        layout=layout,
        limits=limits,
        padding=examined.padding,
        sequence=config.sequence,
        notes=notes,
        example={name: array for name, array in sampler.make(1).items() if name not in state} if sampler else None,
        check_seconds=time.monotonic() - started,
        gpu=_on_gpu(examined, bucketed) if blueprint.is_on_gpu else None,
    )
    is_timed_on_cpu = bool(timings) and not bucketed and list(map(str, devices)) == ["cpu"]
    inline = is_timed_on_cpu and layout is not None and may_run_inline(verdict.graph.proto.graph, signature, layout)
    policy: Policy[Job] = Policy(
        limits, options.queue, CostModel([(each.work, each.seconds) for each in timings]), len(devices)
    )
    runner = runners[0] if len(runners) == 1 else Instances(runners)
    batcher = Batcher(blueprint.source.name, policy, collator, runner, inline, options.watch)
    engine = GraphEngine(report, examined.intake, batcher, sampler)
    if config.sequence:
        engine.sequences = Sequences(
            config.sequence, signature, batcher, engine.enqueue, sampler.make(1) if sampler else None
        )
    return engine


def _captures(blueprint: Blueprint) -> bool:
    return bool(blueprint.config.cuda_graphs) and blueprint.is_on_gpu


def _needs_buckets(blueprint: Blueprint) -> bool:
    return blueprint.config.runner == "bucketed" or _captures(blueprint)


def _cannot_bucket(obstacle: str) -> LoadError:
    return LoadError(f"the settings need the bucketed runner, which cannot serve this model: {obstacle}")


def _use_buckets(examined: Examined) -> bool:
    blueprint, obstacle = examined.blueprint, why_not_bucketed(examined.verdict, examined.padding)
    if _captures(blueprint) and blueprint.config.runner == "plain":
        raise LoadError("cuda_graphs needs the bucketed runner; remove `runner: plain`")
    if _captures(blueprint) and (on_cpu := examined.verdict.runner.cpu_nodes):
        raise LoadError(f"cuda_graphs needs every node on the GPU, and these run on the CPU: {_listed(on_cpu)}")
    if _needs_buckets(blueprint) and obstacle:
        raise _cannot_bucket(obstacle)
    return _needs_buckets(blueprint) or (blueprint.is_on_gpu and blueprint.config.runner == "auto" and not obstacle)


def _batch_limits(examined: Examined, timings: list[Timing], use_buckets: bool, notes: list[str]) -> BatchLimits:
    config, layout, sampler = examined.blueprint.config.batching, examined.verdict.layout, examined.verdict.sampler
    if layout is None:
        if config.max_rows or config.max_delay_ms:
            notes.append("batching.max_rows and max_delay_ms have no effect on a model that is not batched")
        return BatchLimits()
    limits = BatchLimits(config.max_rows or UNMEASURED_MAX_ROWS, max_delay=config.max_delay_ms / 1000)
    if layout.fixed_rows:
        return replace(limits, max_rows=min(layout.fixed_rows, config.max_rows or layout.fixed_rows))
    if timings and not config.max_rows:
        limits = replace(limits, max_rows=timings[-1].rows, max_work=max(timings[-1].work, 1))
    if not use_buckets or sampler is None:
        return limits
    if examined.padding and examined.padding.steps:
        # Buckets hold their memory for good, so even the owner's count of rows is for short ones only.
        tokens = max(MAX_BUCKETED_TOKENS, limits.max_rows * sampler.length)
        token_bytes = examined.collator.work(sampler.make(1)) / sampler.length
        limits = replace(limits, max_work=min(limits.max_work, int(tokens * token_bytes)))
    room = [
        each.room * sampler.signature.inputs[name].datatype.dtype.itemsize
        for each in sampler.packed
        for name in each.data
    ]
    return replace(limits, max_bytes=min(room, default=None))


def _open_runners(examined: Examined, limits: BatchLimits, use_buckets: bool) -> list[Runner]:
    """One for each instance. Raises AuditError if buckets cannot serve after all."""
    blueprint, verdict = examined.blueprint, examined.verdict
    captures, sampler = _captures(blueprint), verdict.sampler
    runners: list[Runner] = []
    for device in blueprint.devices:
        plain: PlainRunner = verdict.runner
        if runners or captures:
            plain = blueprint.open_runner(verdict.graph, device, captures)
            if sampler:
                plain.run(sampler.smallest())
        if use_buckets and sampler:
            runners.append(open_bucketed(plain, examined.collator, sampler, limits, examined.tolerance, captures))
        else:
            runners.append(plain)
    return runners


def _describe(bucketed: BucketedRunner | None) -> str:
    if bucketed is None:
        return "plain"
    return "bucketed, with CUDA graphs" if bucketed.graphs else "bucketed"


def _on_gpu(examined: Examined, bucketed: BucketedRunner | None) -> OnGpu:
    buckets, graphs = (bucketed.buckets, bucketed.graphs) if bucketed else (0, 0)
    return OnGpu(examined.blueprint.rewrites, buckets, graphs, list(map(str, examined.verdict.runner.cpu_nodes)))


def _about_cpu_nodes(examined: Examined) -> list[str]:
    notes, on_cpu = [], examined.verdict.runner.cpu_nodes
    if on_cpu:
        notes.append(f"these nodes have no CUDA kernel, and run on the CPU with a copy each way: {_listed(on_cpu)}")
    if examined.blueprint.is_on_gpu and examined.blueprint.config.precision == "int8":
        cost = "those nodes fall to the CPU" if on_cpu else "no node falls to the CPU, but the sums are still in floats"
        notes.append(f"int8 is made for CPUs: on CUDA {cost}; precision: fp16 should be faster")
    return notes


def _listed(nodes: Sequence[CpuNode]) -> str:
    return f"{shorten(', '.join(map(str, nodes)), 400)} ({len(nodes)} in all)"
