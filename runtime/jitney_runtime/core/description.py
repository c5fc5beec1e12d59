"""What loading decided about a model, and why. The start-up table and `jitney inspect` print it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from jitney_runtime.audit.verdict import Outcome
from jitney_runtime.batching.padding import Padding
from jitney_runtime.batching.policy import BatchLimits
from jitney_runtime.config.model_yaml import SequenceConfig
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.layout import Layout
from jitney_runtime.core.signature import Signature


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


@dataclass(frozen=True)
class Report:
    name: str
    version: str
    device: str
    threads: int
    runner: str
    signature: Signature  # as callers see it
    labels: dict[str, list[str]]
    verdict: Outcome
    reason: str
    tolerance: float
    layout: Layout | None
    limits: BatchLimits
    padding: Padding | None
    sequence: SequenceConfig | None
    notes: list[str]
    example: Tensors | None  # inputs that the model is known to run
    check_seconds: float  # tracing, auditing and warming up
    tf32: bool = False
    precision: Conversion | None = None
    gpu: OnGpu | None = None
    steps: Sequence[str] = ()  # a pipeline's, and what crosses between them
    declared: dict[str, Any] = field(default_factory=dict)  # the tensors as config.pbtxt has them
