"""source -> settings -> graph or steps -> engine -> task."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

from jitney_runtime.audit.examination import Blueprint
from jitney_runtime.audit.planning import assemble
from jitney_runtime.batching.engine import Engine
from jitney_runtime.batching.sequences import check_state
from jitney_runtime.config.labels import read_labels
from jitney_runtime.config.model_yaml import PIPELINE_KEYS, ROLL_OUT_KEYS, ModelConfig
from jitney_runtime.config.options import LoadOptions
from jitney_runtime.config.spec import read_settings
from jitney_runtime.config.triton_file import TritonConfig
from jitney_runtime.config.triton_settings import instance_devices, warnings, with_triton_options
from jitney_runtime.core.errors import LoadError, quote
from jitney_runtime.core.signature import Signature
from jitney_runtime.devices.device import Cpu, Device
from jitney_runtime.devices.discovery import find_device
from jitney_runtime.devices.memory import require_memory
from jitney_runtime.graph.cutting import cut, prune
from jitney_runtime.graph.declared import check_types, declare_tensors, declared_config, declared_labels
from jitney_runtime.graph.files import Graph, read_graph, weight_files
from jitney_runtime.graph.prepare import prepare
from jitney_runtime.loading.snapshots import snapshot
from jitney_runtime.loading.warm_up import warm_up
from jitney_runtime.pipelines.pipeline import Pipeline
from jitney_runtime.pipelines.wiring import make_step, wire
from jitney_runtime.sources.hub import downloaded
from jitney_runtime.sources.source import Source
from jitney_runtime.tasks.choice import open_task
from jitney_runtime.tasks.context import Context

# Gives a pipeline the engine of another model, by name and version.
FindModel = Callable[[str, str | None], Engine]

_KEYS_WITH_PLACEMENT = {"placement", "device", "threads", "runner", "cuda_graphs", "tf32", "batching", "outputs"}


def load(
    source: Source,
    options: LoadOptions,
    find_model: FindModel | None = None,
    on_weights: Callable[[Collection[Path]], None] = lambda paths: None,
) -> Engine:
    """Raises LoadError or DeviceError. `on_weights` is told the files of external weights before they are read."""
    if source.problem:
        raise LoadError(source.problem)
    source = downloaded(source)
    config, triton = read_settings(source)
    notes = warnings(triton, source.name) if triton else []
    if config.pipeline or source.path.is_dir():
        return _described(_load_pipeline(source, config, triton, find_model, notes), source, triton)
    # The file's bytes, and the graph parsed from them.
    require_memory(Cpu(), 2 * source.path.stat().st_size, options.memory_reserve)
    graph = read_graph(source.path)
    if triton:
        graph, options = declare_tensors(graph, triton), with_triton_options(options, triton)
        if "device" not in config.model_fields_set and not config.placement:
            config = config.model_copy(update={"device": instance_devices(triton, options.device, notes)})
    graph = prune(graph, config.outputs) if config.outputs else graph
    weights = weight_files(graph)
    on_weights(weights.values())
    with snapshot(graph, weights, options.cache_folder) as graph:
        if config.placement:
            engine = _load_stages(source, config, options, graph, notes)
        else:
            engine = _load_graph(source, config, triton, options, graph, notes)
    if (config.cuda_graphs or config.tf32) and "cuda" not in engine.report.device:
        engine.report.notes.append("cuda_graphs and tf32 have no effect on the CPU")
    return _described(engine, source, triton)


def _load_graph(
    source: Source, config: ModelConfig, triton: TritonConfig, options: LoadOptions, graph: Graph, notes: list[str]
) -> Engine:
    prepared = prepare(graph)
    prepared = replace(prepared, labels=prepared.labels | _labels(source, triton, prepared.signature))
    if config.sequence:
        check_state(config.sequence, prepared.signature)
    blueprint = Blueprint(source, config, options, _devices(config.device, options), prepared, tuple(notes))
    engine, graph = assemble(blueprint)
    if triton and source.folder:
        warm_up(engine, triton, source.folder)
    if options.with_task:
        engine.task = open_task(Context(blueprint, engine, graph))
    return engine


def _labels(source: Source, triton: TritonConfig | None, signature: Signature) -> dict[str, list[str]]:
    if triton and source.folder and (declared := declared_labels(triton, source.folder, signature)):
        return declared
    labels_file = source.side_file("labels.txt")
    return read_labels(labels_file, signature) if labels_file else {}


def _described(engine: Engine, source: Source, triton: TritonConfig | None) -> Engine:
    if isinstance(engine, Pipeline):
        engine.report.labels.update(_labels(source, triton, engine.signature))
    if triton:
        engine.report.declared.update(declared_config(triton))
    return engine


def _devices(names: Sequence[str], options: LoadOptions) -> list[Device]:
    names = [options.device if name == "auto" else name for name in names]
    devices = [find_device(name, copy=names[:position].count(name)) for position, name in enumerate(names)]
    if len({device.kind for device in devices}) > 1:
        raise LoadError("device: instances must be all on CPUs or all on GPUs, since they share one batch limit")
    return devices


def _load_stages(source: Source, config: ModelConfig, options: LoadOptions, graph: Graph, notes: list[str]) -> Engine:
    _allow_only(config, _KEYS_WITH_PLACEMENT, "placement")
    if len(config.device) > 1:
        raise LoadError("with placement, `device` is the one device for nodes that follow nothing")
    stages = cut(graph, config.placement, str(_devices(config.device, options)[0]))
    options = replace(options, threads=max(1, options.threads // len({stage.device for stage in stages})))
    steps = []
    for stage in stages:
        try:
            engine, _ = assemble(
                Blueprint(source, config, options, _devices([stage.device], options), prepare(stage.graph))
            )
        except LoadError as error:
            raise LoadError(f"stage {quote(stage.name)}: {error}") from error
        notes += [f"stage {quote(stage.name)}: {note}" for note in engine.report.notes]
        steps.append(make_step(stage.name, engine, {name: name for name in engine.signature.inputs}, {}))
    taken = {name for step in steps for name in step.inputs}  # not the weights that old graphs list as inputs
    inputs = [value.name for value in graph.proto.graph.input if value.name in taken]
    wiring = wire(steps, inputs, [value.name for value in graph.proto.graph.output])
    return Pipeline(source, wiring, owns_steps=True, notes=notes)


def _load_pipeline(
    source: Source, config: ModelConfig, triton: TritonConfig | None, find_model: FindModel | None, notes: list[str]
) -> Engine:
    if not source.path.is_dir():
        raise LoadError(f"the settings describe a pipeline, but there is also {source.path.name}; keep one")
    _allow_only(config, PIPELINE_KEYS, "a folder with no ONNX file")
    if find_model is None:
        raise LoadError("a pipeline needs its steps' models beside it, so only a server can load it")
    steps = [
        make_step(
            each.name or each.model, find_model(each.model, str(each.version or "") or None), each.inputs, each.outputs
        )
        for each in config.pipeline
    ]
    inputs, outputs = ([each.name for each in getattr(triton, role, ())] for role in ("input", "output"))
    wiring = wire(steps, inputs or None, config.outputs or outputs or None)
    if triton:
        check_types(triton, wiring.signature)
    return Pipeline(source, wiring, owns_steps=False, notes=notes)


def _allow_only(config: ModelConfig, keys: set[str], beside: str) -> None:
    if others := config.model_fields_set - keys - ROLL_OUT_KEYS:
        raise LoadError(f"model.yaml: `{min(others)}` cannot be used with {beside}")
