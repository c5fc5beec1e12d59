"""Carries figures from a child to the parent: only those of the versions that have changed since it last heard.

Each version is pickled by itself, so that neither end holds its loop for all of them at once.
"""

import asyncio
import pickle
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from jitney.telemetry.figures import Key
from jitney_runtime.core.turns import in_turns

# A version's key, a mark that differs whenever its figures do, and the figures.
Item = tuple[Key, object, object]


class Report(NamedTuple):
    number: int
    keys: list[Key] | None  # None: the same as before
    changed: dict[Key, bytes]
    rest: Any = None  # what belongs to no version


class Reporter:
    """The child's end."""

    def __init__(self) -> None:
        self._number = 0
        self._marks: dict[Key, tuple[object, int]] = {}  # with the first report that saw each
        self._keys_changed_in = 0
        self._turn = asyncio.Lock()

    async def report(self, since: int, items: Callable[[], Iterable[Item]]) -> Report:
        """`since` is the last report that the parent took. It drops one that comes late."""
        async with self._turn:
            self._number += 1
            marks, changed = {}, {}
            async for key, mark, figures in in_turns(items()):
                known = self._marks.get(key)
                marks[key] = known if known and known[0] == mark else (mark, self._number)
                if marks[key][1] > since:
                    changed[key] = pickle.dumps(figures)
            if list(marks) != list(self._marks):
                self._keys_changed_in = self._number
            self._marks = marks
            return Report(self._number, list(marks) if self._keys_changed_in > since else None, changed)


class Heard:
    """The parent's end, for the life of one child."""

    def __init__(self) -> None:
        self.number = 0
        self.figures: dict[Key, Any] = {}

    def take(self, report: Report) -> None:
        if report.number > self.number:
            self.number = report.number
            self.figures |= {key: pickle.loads(each) for key, each in report.changed.items()}
            if report.keys is not None:
                self.figures = {key: self.figures[key] for key in report.keys}
