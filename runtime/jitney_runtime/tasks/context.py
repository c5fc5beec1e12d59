"""What a task is built from: the loaded model, and the files beside it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from jitney_runtime.audit.candidates import Candidate
from jitney_runtime.audit.examination import Blueprint, Examined, examine
from jitney_runtime.audit.samples import Packed
from jitney_runtime.config.model_yaml import BatchingConfig, PaddingConfig
from jitney_runtime.config.spec import Spec
from jitney_runtime.core.errors import LoadError, quote, suggest
from jitney_runtime.core.signature import Signature, TensorSpec
from jitney_runtime.core.tasks.heads import Head
from jitney_runtime.core.tasks.task import Reader
from jitney_runtime.devices.runners import OpenSession
from jitney_runtime.devices.sharing import Around, SharedWeights
from jitney_runtime.graph.editor import Editor
from jitney_runtime.graph.files import Graph
from jitney_runtime.graph.signature import read_signature
from jitney_runtime.sources.source import Source
from jitney_runtime.tasks.fields import Findings


@dataclass(frozen=True)
class Attached:
    """The model's graph with a task's ops."""

    examined: Examined
    open_own: OpenSession  # for the model's own sessions, so that the two hold one set of weights


@dataclass(frozen=True)
class Draft:
    """What a task's builder gives."""

    reader: Reader
    head: Head | None
    details: Sequence[str]
    attached: Attached | None = None  # None: the model's own graph serves


@dataclass(frozen=True)
class Context:
    examined: Examined
    findings: Findings = field(default_factory=Findings)

    @property
    def config(self) -> Spec:
        return self.examined.blueprint.spec

    @property
    def source(self) -> Source:
        return self.config.source

    @property
    def graph(self) -> Graph:
        return self.examined.verdict.graph

    @property
    def signature(self) -> Signature:
        """The graph's own, with any fixed length that padding hides from callers."""
        return self.examined.blueprint.signature

    @property
    def needs_reader(self) -> bool:
        """Not if a handler makes the model's inputs, and leaves only the answers to the task."""
        handler = self.config.handler
        return not (handler and handler.reads and not handler.answers)

    @property
    def needs_head(self) -> bool:
        """Not if a handler is given the model's own outputs."""
        return not (self.config.handler and self.config.handler.answers)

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

    def attach(
        self, editor: Editor, *packed: Packed, edits_inside: bool = False, is_new_model: bool = False
    ) -> Attached:
        """The edited graph is examined afresh. Unless `is_new_model`, it batches only if the model itself does."""
        blueprint, verdict, spec = self.examined.blueprint, self.examined.verdict, self.config
        layout = None if is_new_model else verdict.layout
        if layout and layout.fixed_rows:
            raise LoadError(f"the graph's batch is fixed at {layout.fixed_rows}; export it with a variable one")
        graph = editor.finish()
        signature = read_signature(graph.proto)
        if layout:
            # An input that the task has added, such as a mask, has its rows first.
            axes = {each.name: layout.input_axes.get(each.name, 0) for each in signature.required}
        else:
            axes = {each.name: 0 if 0 in each.variable_axes else None for each in signature.required}
            if not is_new_model:
                spec = spec.model_copy(update={"batching": BatchingConfig(enabled=False)})
        for each in packed:
            axes |= {each.table: 0, **dict.fromkeys(each.data)}
        sharing: SharedWeights | Around
        if blueprint.is_on_gpu or edits_inside or spec.runner == "bucketed":
            sharing = SharedWeights(self.graph)
        else:
            before, after = editor.parts()
            sharing = Around(before, self.graph, after, verdict.runner)
        spec = spec.model_copy(update={"padding": self._padding(signature)})
        edited = Blueprint(
            spec,
            blueprint.devices,
            graph,
            signature,
            packed=packed,
            candidate=Candidate(axes),
            open_session=sharing.open_edited,
            inherited=None if packed or is_new_model else self.examined.bounds,
        )
        return Attached(examine(edited), sharing.open_own)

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
