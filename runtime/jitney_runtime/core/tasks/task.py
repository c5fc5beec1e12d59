"""A task is a reader, an engine and a head: items become tensors, and outputs become answers."""

from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from jitney_runtime.batching.engine import GraphEngine
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.tasks.pictures import PictureReader
from jitney_runtime.core.tasks.sparse_rows import SparseReader
from jitney_runtime.core.tasks.texts import TextReader


@dataclass(frozen=True)
class Options:
    """What a caller may ask of a head."""

    top_k: int | None = None
    score_threshold: float | None = None
    raw_scores: bool = False
    dimensions: int | None = None


class Head(Protocol):
    options: ClassVar[tuple[str, ...]]  # the ones that it takes

    def check(self, options: Options) -> None:
        """Refuse, before the queue, values that this model cannot honour."""

    def answer(self, inputs: Tensors, outputs: Tensors, options: Options) -> Any:
        """One item's answer, from its one row."""


@dataclass(frozen=True)
class Task:
    name: str
    reader: TextReader | PictureReader | SparseReader
    engine: GraphEngine
    head: Head | None  # None: the answer is the model's own outputs
    details: list[str]  # the settings in force, and where they came from
