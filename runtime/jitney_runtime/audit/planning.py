"""Warms an examined graph up, and chooses its batch limits and its runner."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from jitney_runtime.audit.buckets import length_steps, open_bucketed, why_not_bucketed
from jitney_runtime.audit.examination import Blueprint, Examined
from jitney_runtime.audit.timing import MAX_BUCKETED_TOKENS, Timing, sweep, time_size
from jitney_runtime.audit.trials import AuditError
from jitney_runtime.batching.batcher import Plan
from jitney_runtime.batching.costs import CostModel
from jitney_runtime.core.datatypes import BYTES
from jitney_runtime.core.description import OnGpu
from jitney_runtime.core.errors import LoadError, shorten
from jitney_runtime.core.limits import BatchLimits
from jitney_runtime.devices.bucketed import BucketedRunner
from jitney_runtime.devices.device import Device
from jitney_runtime.devices.instances import Instances
from jitney_runtime.devices.runners import OpenSession, PlainRunner, Runner
from jitney_runtime.devices.sessions import CpuNode, create_session
from jitney_runtime.devices.sharing import SharedWeights
from jitney_runtime.graph.nodes import all_nodes

UNMEASURED_MAX_ROWS = 32
# No value can make one of these slow.
STEADY_OPS = frozenset(
    """
    Abs Add ArgMax ArgMin AveragePool BatchNormalization Cast Clip Concat Constant Conv Div Dropout Elu Equal Erf Exp
    Flatten Gather Gelu Gemm GlobalAveragePool GlobalMaxPool Greater HardSigmoid HardSwish Identity LayerNormalization
    LeakyRelu Less LinearClassifier LinearRegressor Log LogSoftmax MatMul Max MaxPool Min Mul Neg Normalizer PRelu
    Reciprocal ReduceMax ReduceMean ReduceMin ReduceSum Relu Reshape Scaler Shape Sigmoid Slice Softmax Softplus Split
    Sqrt Squeeze Sub Sum Tanh Transpose TreeEnsembleClassifier TreeEnsembleRegressor Unsqueeze Where
    And ArrayFeatureExtractor Binarizer Floor GreaterOrEqual Imputer IsInf IsNaN LabelEncoder LessOrEqual Not
    OneHotEncoder Or Pow TreeEnsemble
    """.split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Planned:
    plan: Plan
    examined: Examined
    notes: Sequence[str]
    runner: str  # its kind, in words
    gpu: OnGpu | None


def make_plan(examined: Examined, open_session: OpenSession | None = None) -> Planned:
    """With `open_session`, the sessions that serve come from it, and not the one that was examined."""
    blueprint, verdict, unrounded = examined.blueprint, examined.verdict, examined
    devices, sampler = blueprint.devices, verdict.sampler
    notes = [*blueprint.notes, *examined.notes, *_about_cpu_nodes(examined)]
    use_buckets = _use_buckets(examined)
    if use_buckets and examined.padding:
        examined = replace(examined, padding=replace(examined.padding, steps=length_steps(examined.padding)))

    max_rows = blueprint.spec.batching.max_rows
    timings = sweep(verdict.runner.run, examined.collator, sampler, devices[0], max_rows) if sampler else []
    verdict.runner.give_back_memory()
    limits = replace(_batch_limits(examined, timings, use_buckets, notes), preferred_rows=blueprint.spec.preferred_rows)
    try:
        runners = _open_runners(examined, limits, use_buckets, open_session)
    except AuditError as error:
        if _needs_buckets(blueprint):
            raise _cannot_bucket(str(error)) from error
        notes.append(f"the bucketed runner is not used: {error}")
        examined, limits = unrounded, replace(limits, max_bytes=None)
        runners = _open_runners(examined, limits, False, open_session)
    bucketed, collator = runners[0] if isinstance(runners[0], BucketedRunner) else None, examined.collator
    if sampler and bucketed:
        timings = [time_size(bucketed.run, collator, sampler, each.rows, each.length, devices[0]) for each in timings]

    is_timed_on_cpu = bool(timings) and not bucketed and list(map(str, devices)) == ["cpu"]
    plan = Plan(
        examined.intake,
        collator,
        runners[0] if len(runners) == 1 else Instances(runners),
        limits,
        CostModel([(each.work, each.seconds) for each in timings]),
        len(devices),
        is_timed_on_cpu and _may_run_inline(examined),
    )
    gpu = _on_gpu(examined, bucketed) if blueprint.is_on_gpu else None
    return Planned(plan, examined, notes, _describe(bucketed), gpu)


def _captures(blueprint: Blueprint) -> bool:
    return bool(blueprint.spec.cuda_graphs) and blueprint.is_on_gpu


def _needs_buckets(blueprint: Blueprint) -> bool:
    return blueprint.spec.runner == "bucketed" or _captures(blueprint)


def _cannot_bucket(obstacle: str) -> LoadError:
    return LoadError(f"the settings need the bucketed runner, which cannot serve this model: {obstacle}")


def _use_buckets(examined: Examined) -> bool:
    blueprint, obstacle = examined.blueprint, why_not_bucketed(examined.verdict, examined.padding)
    if _captures(blueprint) and blueprint.spec.runner == "plain":
        raise LoadError("cuda_graphs needs the bucketed runner; remove `runner: plain`")
    if _captures(blueprint) and (on_cpu := examined.verdict.runner.cpu_nodes):
        raise LoadError(f"cuda_graphs needs every node on the GPU, and these run on the CPU: {_listed(on_cpu)}")
    if _needs_buckets(blueprint) and obstacle:
        raise _cannot_bucket(obstacle)
    return _needs_buckets(blueprint) or (blueprint.is_on_gpu and blueprint.spec.runner == "auto" and not obstacle)


def _batch_limits(examined: Examined, timings: list[Timing], use_buckets: bool, notes: list[str]) -> BatchLimits:
    config = examined.blueprint.spec.batching
    layout = examined.verdict.layout
    sampler = examined.verdict.sampler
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


def _open_runners(
    examined: Examined, limits: BatchLimits, use_buckets: bool, open_session: OpenSession | None
) -> list[Runner]:
    """One for each instance. Raises AuditError if buckets cannot serve after all."""
    blueprint, verdict = examined.blueprint, examined.verdict
    captures, sampler = _captures(blueprint), verdict.sampler
    # What fits no bucket takes memory that must be given back, and the buckets' must not be. So each has a session.
    needs_two = use_buckets and blueprint.is_on_gpu and (captures or bool(examined.padding and examined.padding.steps))
    if needs_two and open_session is None and blueprint.open_session is create_session:
        open_session = SharedWeights(verdict.graph).open_own
    blueprint = replace(blueprint, open_session=open_session or blueprint.open_session, inherited=examined.bounds)

    def open_warm(device: Device, cuda_graphs: bool = False) -> PlainRunner:
        runner = blueprint.open_runner(verdict.graph, device, cuda_graphs)
        if sampler:
            runner.run(sampler.smallest())
        return runner

    runners: list[Runner] = []
    for device in blueprint.devices:
        plain = open_warm(device) if runners or open_session else verdict.runner
        if use_buckets and sampler:
            fixed = open_warm(device, captures) if needs_two else plain
            runners.append(
                open_bucketed(fixed, plain, examined.collator, sampler, limits, examined.tolerance, captures)
            )
        else:
            runners.append(plain)
    return runners


def _may_run_inline(examined: Examined) -> bool:
    """Whether its smallest batches may run on the event loop, where a slow one would stall every caller."""
    layout = examined.verdict.layout
    if layout is None or layout.shared_inputs:
        return False
    # The number of rows must be all that can differ between the shapes of two batches.
    for spec in examined.signature.required:
        is_free_text = spec.datatype is BYTES and examined.blueprint.table is None
        if is_free_text or set(spec.variable_axes) - {layout.input_axes[spec.name]}:
            return False
    return all(node.op_type in STEADY_OPS for node in all_nodes(examined.verdict.graph.proto.graph))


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
    for node in examined.bounds.unchecked:
        notes.append(f"the indices of {node} cannot be checked, and on a GPU a bad one gives no error")
    if examined.blueprint.is_on_gpu and examined.blueprint.spec.precision == "int8":
        cost = "those nodes fall to the CPU" if on_cpu else "no node falls to the CPU, but the sums are still in floats"
        notes.append(f"int8 is made for CPUs: on CUDA {cost}; precision: fp16 should be faster")
    return notes


def _listed(nodes: Sequence[CpuNode]) -> str:
    return f"{shorten(', '.join(map(str, nodes)), 400)} ({len(nodes)} in all)"
