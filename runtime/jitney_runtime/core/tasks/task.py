"""A task is a reader and a head around a graph: items become tensors, and outputs become answers."""

from collections.abc import Sequence
from dataclasses import dataclass

from jitney_runtime.core.layout import Layout
from jitney_runtime.core.tasks.heads import Head
from jitney_runtime.core.tasks.pictures import PictureReader
from jitney_runtime.core.tasks.sparse_rows import SparseReader
from jitney_runtime.core.tasks.texts import TextReader

Reader = TextReader | PictureReader | SparseReader


@dataclass(frozen=True)
class Task:
    name: str
    reader: Reader
    head: Head | None  # None: the answer is the model's own outputs
    layout: Layout | None  # of the graph with the task's ops
    details: Sequence[str]  # the settings in force, and where they came from
