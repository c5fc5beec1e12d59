"""A load from end to end: source -> spec -> graph -> examination -> rewrites -> task -> plan -> engine."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from jitney_runtime.audit.examination import Blueprint, examine
from jitney_runtime.audit.planning import make_plan
from jitney_runtime.audit.rewriting import rewrite
from jitney_runtime.batching.batcher import Batcher, Watch
from jitney_runtime.batching.engine import GraphEngine
from jitney_runtime.batching.execute import Shortage
from jitney_runtime.batching.sequences import Sequences, check_state
from jitney_runtime.config.model_yaml import PIPELINE_KEYS, ROLL_OUT_KEYS
from jitney_runtime.config.options import Options
from jitney_runtime.config.spec import Spec, resolve
from jitney_runtime.core.code import NEEDS_THE_FLAG
from jitney_runtime.core.engine import Engine
from jitney_runtime.core.errors import LoadError, LoadLaterError, RunStoppedError, quote
from jitney_runtime.core.stats import ModelStats
from jitney_runtime.core.table import TABLE_KEY, table_of
from jitney_runtime.devices.device import Cpu, Device
from jitney_runtime.devices.discovery import count_gpus, find_device
from jitney_runtime.devices.memory import require_memory
from jitney_runtime.devices.watchdog import last_stop, stuck_work
from jitney_runtime.graph.cutting import cut, prune
from jitney_runtime.graph.files import Graph, read_graph, weight_files
from jitney_runtime.graph.prepare import prepare
from jitney_runtime.handlers.instances import CodeHost
from jitney_runtime.loading.declared import check_types, declare_tensors
from jitney_runtime.loading.describing import describe_graph, with_declared, with_table
from jitney_runtime.loading.handler import load_handled, load_handler, open_steps
from jitney_runtime.loading.named_files import named_files
from jitney_runtime.loading.snapshots import listed_on_disk, snapshot
from jitney_runtime.loading.triton_python import load_triton_python
from jitney_runtime.loading.warm_up import warm_up
from jitney_runtime.pipelines.pipeline import Pipeline, describe_pipeline
from jitney_runtime.pipelines.wiring import make_step, wire
from jitney_runtime.sources.hub import downloaded
from jitney_runtime.sources.source import HANDLER_FILE, Source
from jitney_runtime.tasks.choice import OpenTask, open_task
from jitney_runtime.tasks.sparse import untranspose

_KEYS_WITH_PLACEMENT = {
    "placement",
    "device",
    "threads",
    "runner",
    "cuda_graphs",
    "tf32",
    "batching",
    "outputs",
    "isolate",
}
_KEYS_OF_CODE = {"batching", "threads", "isolate"}


class IsolationWantedError(Exception):
    """The model is to be loaded in a process of its own."""


@dataclass(frozen=True)
class Host:
    """What whoever asks for a load lends it."""

    find_model: Callable[[str, str | None], Engine] | None = None  # a pipeline's step, by name and version
    models: int = 1  # how many share the threads
    stats: ModelStats = field(default_factory=ModelStats)  # an earlier engine's counts go on in it
    with_task: bool = True
    on_weights: Callable[[Collection[Path]], None] = lambda paths: None  # external ones, before they are read
    on_shortage: Callable[[str, Shortage], None] = lambda model, shortage: None
    on_fault: Callable[[str], None] = lambda model: None
    on_restart: Callable[[bool], None] = lambda has_died: None  # as `CodeHost` has it
    isolates: Callable[[Spec], bool] | None = None  # whether a model gets a process of its own; None: none can


def load(source: Source, options: Options, host: Host | None = None) -> Engine:
    """Blocks. Raises LoadError or DeviceError."""
    host = host or Host()
    if source.problem:
        raise LoadError(source.problem)
    source = downloaded(source, named_files, options.allow_code)
    spec = resolve(source, options, count_gpus, host.models)
    code = source.code_file
    code_host = CodeHost(host.stats, host.find_model, host.on_weights, host.on_restart)
    if code == source.path:
        return _load_code(spec, code_host)
    if spec.is_set("instances") and not code:
        raise LoadError(
            f"{spec.origin('instances')}: `instances` counts the processes of a handler.py, and there is none; "
            "for several copies of an ONNX model, list its device several times, as in `device: [cpu, cpu]`"
        )
    is_pipeline = bool(spec.pipeline) or source.path.is_dir()
    if not is_pipeline and host.isolates and host.isolates(spec):
        raise IsolationWantedError
    load_model = partial(_load_pipeline if is_pipeline else _load_file, host=host)
    engine = load_handled(spec, code_host, load_model) if code and options.allow_code else load_model(spec)
    notes = list(engine.description.notes)
    if code and not options.allow_code:
        notes.append(f"{code.name} is not run: {NEEDS_THE_FLAG}")
    if spec.isolate and not host.isolates:
        notes.append("isolate: only `jitney serve`, on Linux, gives a model a process of its own")
    engine.description = replace(engine.description, notes=notes)
    return engine


def _load_code(spec: Spec, host: CodeHost) -> Engine:
    if not spec.options.allow_code:
        raise LoadError(f"{spec.source.path} is Python code, and {NEEDS_THE_FLAG}")
    _allow_only(spec, _KEYS_OF_CODE, "a model that is Python code")
    is_handler = spec.source.path.name.lower() == HANDLER_FILE
    return load_handler(spec, host) if is_handler else load_triton_python(spec, host)


def _load_file(spec: Spec, host: Host) -> Engine:
    source, options = spec.source, spec.options
    # The file's bytes, and the graph parsed from them.
    require_memory(Cpu(), 2 * source.path.stat().st_size, options.memory_reserve_bytes)
    graph = read_graph(source.path)
    if spec.declared:
        graph = declare_tensors(graph, spec.declared)
    if spec.outputs:
        graph = prune(graph, spec.outputs)
    weights = weight_files(graph)
    host.on_weights(weights.values())
    # Only the CPU packs listed weights, and a lower precision makes constants of them for good.
    may_move = not weights and spec.precision == "fp32" and _devices(spec.device)[0].kind == "cpu"
    cache = options.cache_folder
    with listed_on_disk(graph, cache) if may_move else snapshot(graph, weights, cache) as graph:
        try:
            return _load_stages(spec, graph, host) if spec.placement else _load_graph(spec, graph, host)
        except RunStoppedError as error:  # a device's error would be tried again, and hold up other loads each time
            raise LoadError(
                f"a trial run was stopped after {options.max_run_seconds:g} s, the limit that --max-run-seconds sets; "
                "check that the model's loops end, or raise the limit"
            ) from error


def _load_graph(spec: Spec, graph: Graph, host: Host, is_stage: bool = False) -> GraphEngine:
    started, devices, stated_table = time.monotonic(), _devices(spec.device), _stated_table(graph)
    graph, signature, labels = prepare(untranspose(graph, spec.sparse), name_all=devices[0].kind == "cuda")
    if spec.sequence:
        check_state(spec.sequence, signature)
    table = table_of(stated_table, signature) if stated_table and not is_stage else None
    examined = examine(Blueprint(spec, devices, graph, signature, table=table))
    examined, conversion = rewrite(examined)
    task = open_task(examined) if host.with_task else OpenTask()
    planned = make_plan(examined, task.open_own)
    description = describe_graph(planned, task, labels, conversion, time.monotonic() - started)
    if not is_stage:
        warmed = warm_up(planned, spec.declared, spec.source.folder) if spec.declared and spec.source.folder else []
        description = with_declared(with_table(description, stated_table), spec, warmed, signature)

    watch = Watch(spec.options.max_run_seconds, host.on_shortage, partial(last_stop, devices), host.on_fault)
    open_batcher = partial(Batcher, spec.source.name, queue_limits=spec.queue, stats=host.stats, watch=watch)
    batcher, sampler = open_batcher(planned.plan), examined.verdict.sampler
    sequences = None
    if spec.sequence:
        sequences = partial(
            Sequences, spec.sequence, examined.signature, batcher, sample=sampler.make(1) if sampler else None
        )
    return GraphEngine(description, batcher, open_batcher(task.planned.plan) if task.planned else None, sequences)


def _load_stages(spec: Spec, graph: Graph, host: Host) -> Pipeline:
    _allow_only(spec, _KEYS_WITH_PLACEMENT, "placement")
    if len(spec.device) > 1:
        raise LoadError("with placement, `device` is the one device for nodes that follow nothing")
    stages = cut(graph, spec.placement, str(_devices(spec.device)[0]))
    share = max(1, spec.thread_share // len({stage.device for stage in stages}))
    steps, notes = [], []
    for stage in stages:
        device = spec.options.device if stage.device == "auto" else stage.device
        its_spec = spec.model_copy(update={"device": [device], "thread_share": share})
        try:
            engine = _load_graph(its_spec, stage.graph, replace(host, stats=ModelStats(), with_task=False), True)
        except LoadError as error:
            raise LoadError(f"stage {quote(stage.name)}: {error}") from error
        notes += [f"stage {quote(stage.name)}: {note}" for note in engine.description.notes]
        steps.append(make_step(stage.name, engine, {name: name for name in engine.description.signature.inputs}, {}))
    taken = {name for step in steps for name in step.inputs}  # not the weights that old graphs list as inputs
    inputs = [value.name for value in graph.proto.graph.input if value.name in taken]
    wiring = wire(steps, inputs, [value.name for value in graph.proto.graph.output])
    description = describe_pipeline(spec.source.name, spec.source.version, wiring, notes)
    description = with_table(description, _stated_table(graph))
    return Pipeline(with_declared(description, spec), wiring, host.stats, owns_steps=True)


def _load_pipeline(spec: Spec, host: Host) -> Pipeline:
    if not spec.source.path.is_dir():
        raise LoadError(f"the settings describe a pipeline, but there is also {spec.source.path.name}; keep one")
    _allow_only(spec, PIPELINE_KEYS, "a folder with no ONNX file")
    if host.find_model is None:
        raise LoadError("a pipeline needs its steps' models beside it, so only a server can load it")
    engines = [host.find_model(step.model, str(step.version) if step.version else None) for step in spec.pipeline]
    steps, notes = open_steps(spec, engines)
    inputs, outputs = ([each.name for each in getattr(spec.declared, role, ())] for role in ("input", "output"))
    wiring = wire(steps, inputs or None, spec.outputs or outputs or None)
    if spec.declared:
        check_types(spec.declared, wiring.signature)
    description = describe_pipeline(spec.source.name, spec.source.version, wiring, notes)
    scheduling = [
        {"model_name": stated.model, "model_version": stated.version or -1}
        | {"input_map": step.inputs, "output_map": step.outputs}
        for stated, step in zip(spec.pipeline, steps, strict=True)
    ]
    description = replace(description, declared={"ensemble_scheduling": {"step": scheduling}})
    return Pipeline(with_declared(with_table(description, None), spec), wiring, host.stats, owns_steps=False)


def _stated_table(graph: Graph) -> str | None:
    return next((entry.value for entry in graph.proto.metadata_props if entry.key == TABLE_KEY), None)


def _devices(names: Sequence[str]) -> list[Device]:
    devices = [find_device(name, copy=names[:position].count(name)) for position, name in enumerate(names)]
    if len({device.kind for device in devices}) > 1:
        raise LoadError("device: instances must be all on CPUs or all on GPUs, since they share one batch limit")
    if held := [work.device for work in stuck_work() if work.device in devices]:
        raise LoadLaterError(f"{held[0]} is held by a run that could not be stopped; restart the server")
    return devices


def _allow_only(spec: Spec, keys: set[str], beside: str) -> None:
    if others := {key for key in spec.origins if "." not in key} - keys - ROLL_OUT_KEYS - {"instances"}:
        raise LoadError(f"{spec.origin(min(others))}: `{min(others)}` cannot be used with {beside}")
