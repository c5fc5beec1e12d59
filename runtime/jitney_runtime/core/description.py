"""What an engine is, and why. The metadata routes, the decoders, the start-up table and `jitney inspect` read it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from jitney_runtime.core.code import Handler
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.layout import Layout
from jitney_runtime.core.limits import BatchLimits
from jitney_runtime.core.signature import Signature
from jitney_runtime.core.table import Table
from jitney_runtime.core.tasks.task import Task

Outcome = Literal["proved", "tested", "forced", "not batched", "by step"]
ModelVersion = tuple[str, str]


@dataclass(frozen=True)
class Conversion:
    precision: str
    scheme: str
    error: float
    checked_on: str
    speed_up: float

    def __str__(self) -> str:
        speed = f"{self.speed_up:.2f} x the speed of fp32{'' if self.speed_up > 1.05 else ', so no speed-up here'}"
        return f"{self.precision} ({self.scheme}): error {self.error:.3%} on {self.checked_on}, {speed}"


@dataclass(frozen=True)
class OnGpu:
    rewrites: Sequence[str]
    buckets: int
    graphs: int  # captured, on each device
    cpu_nodes: Sequence[str]

    @property
    def lines(self) -> list[str]:
        lines = list(self.rewrites)
        if self.buckets:
            lines.append(f"{self.buckets} buckets, {self.graphs or 'no'} graphs captured")
        return [*lines, f"{len(self.cpu_nodes) or 'no'} nodes on the CPU"]


@dataclass(frozen=True)
class KeptState:
    inputs: Sequence[str]
    idle_seconds: float


class LabelLines(list[str]):
    """Those of a `label_filename`. Line N names class N, though it be blank, and however many classes there are."""


@dataclass(frozen=True)
class Description:
    name: str
    version: str
    signature: Signature  # as callers see it
    verdict: Outcome
    reason: str
    layout: Layout | None  # None: it is not batched
    limits: BatchLimits
    tolerance: float
    devices: Sequence[str]  # one for each instance; a pipeline's are those of its steps
    gpus: Sequence[int]
    threads: int
    runner: str
    example: Tensors | None  # inputs that the model is known to run
    check_seconds: float  # tracing, auditing and warming up
    notes: Sequence[str] = ()
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    padding: str | None = None
    sequence: KeptState | None = None
    task: Task | None = None
    why_no_task: str | None = None  # if its files suggested one
    refused_task: str | None = None  # the task that it would have, but for a field of its files
    is_second_choice: bool = False  # for a call that names no model
    unknown_fields: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by file
    table: Table | None = None  # if its inputs are a table's columns
    takes_stacks: bool = False  # whether a `Stack` costs it less than the same requests one by one
    tf32: bool = False
    precision: Conversion | None = None
    gpu: OnGpu | None = None
    steps: Sequence[str] = ()  # a pipeline's, and what crosses between them
    declared: Mapping[str, Any] = field(default_factory=dict)  # fields of /config that its files decide
    has_batch_axis: bool | None = None  # whether Triton would take axis 0 for the batch; None without a config.pbtxt
    handler: Handler | None = None
    python_models: frozenset[ModelVersion] = frozenset()  # of Triton's Python backend: itself, or some of its steps

    def input_axis(self, name: str) -> int | None:
        """Where an input's rows are. None: each instance holds the whole of it."""
        if self.layout:
            return self.layout.input_axes.get(name)
        spec = self.signature.inputs[name]
        return None if spec.optional or spec.shape == () else 0

    @property
    def device(self) -> str:
        return ", ".join(self.devices)


def models_for(task: str, descriptions: Mapping[str, Description]) -> list[str]:
    """Those that a call to `task` may mean, if it names none. One that refuses the task will say why."""
    serving = [name for name, each in descriptions.items() if each.task and each.task.name == task]
    refusing = [name for name, each in descriptions.items() if each.refused_task == task]
    return [name for name in (*serving, *refusing) if not descriptions[name].is_second_choice] or serving or refusing
