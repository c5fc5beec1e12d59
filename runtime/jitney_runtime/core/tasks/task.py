"""A task is a reader and a head around a graph: items become tensors, and outputs become answers."""

from collections.abc import Sequence
from dataclasses import dataclass

from jitney_runtime.core.layout import Layout
from jitney_runtime.core.tasks.answers import AnswerFinder
from jitney_runtime.core.tasks.entities import EntityFinder
from jitney_runtime.core.tasks.heads import Head
from jitney_runtime.core.tasks.pictures import PictureReader
from jitney_runtime.core.tasks.sparse_rows import SparseReader
from jitney_runtime.core.tasks.texts import TextReader

# These are their own heads, since one answer comes from all of a text's windows.
Finder = EntityFinder | AnswerFinder
Reader = TextReader | PictureReader | SparseReader | Finder


@dataclass(frozen=True)
class Task:
    name: str
    reader: Reader
    head: Head | None  # None: a finder's, or the model's own outputs
    layout: Layout | None  # of the graph with the task's ops
    details: Sequence[str]  # the settings in force, and where they came from

    @property
    def gives_outputs(self) -> bool:
        return self.head is None and not isinstance(self.reader, Finder)
