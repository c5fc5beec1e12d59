"""source -> files -> graph -> engine -> task."""

from dataclasses import dataclass, field, replace

from jitney_runtime.assembly import Blueprint, assemble
from jitney_runtime.batching.policy import QueueLimits
from jitney_runtime.batching.sequences import check_state
from jitney_runtime.devices.discovery import find_device
from jitney_runtime.engine import Engine
from jitney_runtime.errors import LoadError
from jitney_runtime.graph.files import read_graph
from jitney_runtime.graph.prepare import prepare
from jitney_runtime.repository.config import read_config
from jitney_runtime.repository.labels import read_labels
from jitney_runtime.repository.sources import Source, downloaded
from jitney_runtime.tasks.choice import open_task
from jitney_runtime.tasks.context import Context


@dataclass(frozen=True)
class LoadOptions:
    device: str = "auto"
    threads: int = 1
    queue: QueueLimits = field(default_factory=QueueLimits)
    with_task: bool = True


def load(source: Source, options: LoadOptions) -> Engine:
    """Raises LoadError or DeviceError."""
    if source.problem:
        raise LoadError(source.problem)
    source = downloaded(source)
    config = read_config(source.side_file("model.yaml", "model.yml"))
    device = find_device(options.device if config.device in (None, "auto") else str(config.device))
    notes = ["config.pbtxt is not read; settings come from model.yaml"] if source.side_file("config.pbtxt") else []
    if config.cuda_graphs and device.kind != "cuda":
        notes.append("cuda_graphs has no effect on the CPU")

    prepared = prepare(read_graph(source.path))
    if labels_file := source.side_file("labels.txt"):
        prepared = replace(prepared, labels=prepared.labels | read_labels(labels_file, prepared.signature))
    if config.sequence:
        check_state(config.sequence, prepared.signature)
    threads = config.threads or options.threads
    blueprint = Blueprint(source, config, device, threads, options.queue, prepared, tuple(notes))
    engine, graph = assemble(blueprint)
    if options.with_task:
        engine.task = open_task(Context(blueprint, engine, graph))
    return engine
