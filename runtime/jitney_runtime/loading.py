"""source -> settings -> graph or steps -> engine -> task."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from jitney_runtime.assembly import Blueprint, LoadOptions, assemble
from jitney_runtime.batching.sequences import check_state
from jitney_runtime.devices.device import Cpu, Device
from jitney_runtime.devices.discovery import find_device
from jitney_runtime.devices.memory import require_memory
from jitney_runtime.engine import Engine
from jitney_runtime.errors import LoadError, quote
from jitney_runtime.graph.cutting import cut, prune
from jitney_runtime.graph.files import Graph, read_graph
from jitney_runtime.graph.prepare import prepare
from jitney_runtime.pipelines.ensembles import Ensemble
from jitney_runtime.pipelines.pipeline import Pipeline
from jitney_runtime.pipelines.wiring import make_step, wire
from jitney_runtime.precision import assemble_converted
from jitney_runtime.repository.config import ModelConfig, read_config
from jitney_runtime.repository.labels import read_labels
from jitney_runtime.repository.sources import Source, downloaded
from jitney_runtime.tasks.choice import open_task
from jitney_runtime.tasks.context import Context

# Gives a pipeline the engine of another model, by name and version.
FindModel = Callable[[str, str | None], Engine]

_KEYS_WITH_PLACEMENT = {"placement", "device", "threads", "runner", "cuda_graphs", "tf32", "batching", "outputs"}


def load(source: Source, options: LoadOptions, find_model: FindModel | None = None) -> Engine:
    """Raises LoadError or DeviceError."""
    if source.problem:
        raise LoadError(source.problem)
    source = downloaded(source)
    config = read_config(source.side_file("model.yaml", "model.yml"))
    if config.pipeline or source.path.is_dir():
        return _load_pipeline(source, config, find_model)
    # The file's bytes, and the graph parsed from them.
    require_memory(Cpu(), 2 * source.path.stat().st_size, options.memory_reserve)
    graph = read_graph(source.path)
    graph = prune(graph, config.outputs) if config.outputs else graph
    notes = ["config.pbtxt is not read; settings come from model.yaml"] if source.side_file("config.pbtxt") else []
    engine = (_load_stages if config.placement else _load_graph)(source, config, options, graph, notes)
    if (config.cuda_graphs or config.tf32) and "cuda" not in engine.report.device:
        engine.report.notes.append("cuda_graphs and tf32 have no effect on the CPU")
    return engine


def _load_graph(source: Source, config: ModelConfig, options: LoadOptions, graph: Graph, notes: list[str]) -> Engine:
    prepared = prepare(graph)
    if labels_file := source.side_file("labels.txt"):
        prepared = replace(prepared, labels=prepared.labels | read_labels(labels_file, prepared.signature))
    if config.sequence:
        check_state(config.sequence, prepared.signature)
    blueprint = Blueprint(source, config, options, _devices(config.device, options), prepared, tuple(notes))
    engine, graph = (assemble if config.precision == "fp32" else assemble_converted)(blueprint)
    if options.with_task:
        engine.task = open_task(Context(blueprint, engine, graph))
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
        steps.append(make_step(stage.name, engine, {name: name for name in engine.signature.inputs}, {}))
    taken = {name for step in steps for name in step.inputs}  # not the weights that old graphs list as inputs
    inputs = [value.name for value in graph.proto.graph.input if value.name in taken]
    wiring = wire(steps, inputs, [value.name for value in graph.proto.graph.output])
    return _labelled(Pipeline(source, wiring, owns_steps=True, notes=notes), source)


def _load_pipeline(source: Source, config: ModelConfig, find_model: FindModel | None) -> Engine:
    if not source.path.is_dir():
        raise LoadError(f"model.yaml describes a pipeline, but there is also {source.path.name}; keep one")
    _allow_only(config, {"pipeline", "outputs"} if config.pipeline else set(), "a folder with no ONNX file")
    triton_file = None if config.pipeline else source.side_file("config.pbtxt")
    ensemble = Ensemble(triton_file) if triton_file else None
    described = ensemble.steps if ensemble else config.pipeline
    if not described:
        raise LoadError(f"{source.path} holds no ONNX file, and describes no pipeline")
    if find_model is None:
        raise LoadError("a pipeline needs its steps' models beside it, so only a server can load it")
    steps = [
        make_step(
            each.name or each.model, find_model(each.model, str(each.version or "") or None), each.inputs, each.outputs
        )
        for each in described
    ]
    wiring = wire(steps, ensemble.inputs, ensemble.outputs) if ensemble else wire(steps, None, config.outputs or None)
    if ensemble:
        ensemble.check_types(wiring.signature)
    return _labelled(Pipeline(source, wiring, owns_steps=False), source)


def _labelled(pipeline: Pipeline, source: Source) -> Engine:
    if labels_file := source.side_file("labels.txt"):
        pipeline.report.labels.update(read_labels(labels_file, pipeline.signature))
    return pipeline


def _allow_only(config: ModelConfig, keys: set[str], beside: str) -> None:
    if others := config.model_fields_set - keys:
        raise LoadError(f"model.yaml: `{min(others)}` cannot be used with {beside}")
