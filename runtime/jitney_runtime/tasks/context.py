"""What a task is built from: the loaded model, and the files beside it."""

import re
from dataclasses import dataclass, replace
from typing import Any

from jitney_runtime.audit.candidates import Candidate
from jitney_runtime.audit.examination import Blueprint, examine
from jitney_runtime.audit.planning import start
from jitney_runtime.audit.samples import Packed
from jitney_runtime.batching.engine import GraphEngine
from jitney_runtime.config.model_yaml import BatchingConfig, ModelConfig, PaddingConfig
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.errors import LoadError, quote, suggest
from jitney_runtime.core.signature import Signature, TensorSpec
from jitney_runtime.graph.editor import Editor
from jitney_runtime.graph.files import Graph
from jitney_runtime.graph.prepare import Prepared
from jitney_runtime.graph.signature import read_signature
from jitney_runtime.sources.source import Source


@dataclass(frozen=True)
class Context:
    blueprint: Blueprint
    engine: GraphEngine  # serves the model's own tensors
    graph: Graph

    @property
    def config(self) -> ModelConfig:
        return self.blueprint.config

    @property
    def source(self) -> Source:
        return self.blueprint.source

    @property
    def signature(self) -> Signature:
        """The graph's own, with any fixed length that padding hides from callers."""
        return self.blueprint.prepared.signature

    def settings(self, name: str) -> dict[str, Any]:
        """One of Hugging Face's JSON files; empty if it is absent."""
        found = self.source.read_json(name)
        if not isinstance(found, dict | None):
            raise LoadError(f"{name} should hold a JSON object")
        return found or {}

    def architecture_is(self, suffix: str) -> bool:
        return suffix in str(self.settings("config.json").get("architectures"))

    @property
    def metadata(self) -> dict[str, str]:
        return {entry.key: entry.value for entry in self.graph.proto.metadata_props}

    @property
    def trained_size(self) -> dict[str, list[int]]:
        """The picture size that Ultralytics' exporter records, as a setting."""
        sides = [int(side) for side in re.findall("[0-9]{1,5}", self.metadata.get("imgsz", ""))]
        return {"size": sides} if len(sides) == 2 else {}

    def float_outputs(self, rank: int) -> list[TensorSpec]:
        specs = self.signature.outputs.values()
        return [spec for spec in specs if spec.datatype.is_float and len(spec.shape or ()) == rank]

    def choose_output(self, possible: list[TensorSpec], usual_names: tuple[str, ...], needed: str) -> TensorSpec:
        by_name, named = {spec.name: spec for spec in possible}, self.config.task_output
        if named is not None and named not in by_name:
            raise LoadError(f"task_output: {quote(named)} is not an output with {needed}; {suggest(named, by_name)}")
        chosen = named or next((name for name in usual_names if name in by_name), None)
        if chosen is None and len(possible) != 1:
            repair = "; name one with task_output in model.yaml" if possible else ""
            raise LoadError(f"it needs one output with {needed}, and the model has {len(possible)}{repair}")
        return by_name[chosen] if chosen else possible[0]

    def assemble(self, editor: Editor, *packed: Packed) -> GraphEngine:
        """An engine for the edited graph. It batches only if the model itself does, and is checked afresh."""
        layout = self.engine.report.layout
        if layout and layout.fixed_rows:
            raise LoadError(f"the graph's batch is fixed at {layout.fixed_rows}; export it with a variable one")
        graph = editor.finish()
        signature = read_signature(graph.proto)
        axes = {
            spec.name: layout.input_axes.get(spec.name) if layout else 0 if 0 in spec.variable_axes else None
            for spec in signature.required
        }
        for each in packed:
            axes |= {each.table: 0, **dict.fromkeys(each.data)}
        batching = self.config.batching if layout else BatchingConfig(enabled=False)
        config = self.config.model_copy(update={"batching": batching, "padding": self._padding(signature)})
        prepared = Prepared(graph, signature, {})
        changes: dict[str, Any] = {"config": config, "prepared": prepared, "packed": packed, "notes": ()}
        examined = examine(replace(self.blueprint, candidate=Candidate(axes), **changes))
        # A picture's few bytes of table hide the memory that its run takes, so the model's own limit holds.
        engine = start(examined, self.engine.report.limits.max_rows if packed and self.blueprint.is_on_gpu else None)
        engine.stats = engine.batcher.stats = self.engine.stats
        notes = self.engine.report.notes
        notes += [f"with the task's ops, {note}" for note in engine.report.notes if note not in notes]
        return engine

    def _padding(self, signature: Signature) -> PaddingConfig | None:
        """The owner's, for the tensors that the edited graph has. A mask that the task has added hides the filler."""
        padding = self.config.padding
        values = {
            name: value for name, value in (padding.values if padding else {}).items() if name in signature.inputs
        }
        if padding is None or not values:
            return None
        added = [spec for spec in signature.required if spec.name not in self.signature.inputs]
        values |= {spec.name: 0 for spec in added if spec.is_mask}
        axes = {name: axis for name, axis in padding.axes.items() if name in values or name in signature.outputs}
        return padding.model_copy(update={"values": values, "axes": axes})


def try_once(engine: GraphEngine) -> Tensors:
    """The outputs for one valid row, which show the sizes that a graph leaves open."""
    if engine.report.example is None:
        raise LoadError("the model fails on every trial input")
    return engine.batcher.runner.run(engine.report.example)
