"""Runs one batch so that a bad request fails alone, and a batch too large for memory is halved."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from jitney_runtime.batching.collate import Collator, Run
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.errors import DeviceLostError, OutOfMemoryError
from jitney_runtime.core.layout import LayoutError
from jitney_runtime.core.stats import RunTime

MAX_SHAPES_NOTED = 8

Result = Tensors | Exception


@dataclass(frozen=True)
class Shortage:
    """A run for which memory ran out."""

    rows: int
    work: int
    shapes: list[dict[str, tuple[int, ...]]]  # of its first requests


class Part(Protocol):
    inputs: Tensors
    rows: int
    callers: int


@dataclass
class _Piece:
    inputs: Tensors
    rows: int
    callers: int = 1


class Execution:
    """A failed batch is halved until the failure is one request's own, so no message can hold a neighbour's data.

    One bad request among n costs about 2 log2(n) more runs, and any number of them fewer than 2n. Only the loss of the
    device is raised.
    """

    __slots__ = ("_collator", "_run", "results", "runs", "shortages")

    def __init__(self, collator: Collator, run: Run, batch: Sequence[Part]) -> None:
        self._collator = collator
        self._run = run
        self.runs: list[RunTime] = []  # those that succeeded
        self.shortages: list[Shortage] = []
        self.results = self._attempt(batch)

    def _attempt(self, batch: Sequence[Part]) -> Sequence[Result]:
        requests, rows = [part.inputs for part in batch], [part.rows for part in batch]
        try:
            answers, run_time = self._collator.run(self._run, requests, rows)
        except DeviceLostError:
            raise
        except (OutOfMemoryError, MemoryError):
            shapes = [{name: array.shape for name, array in each.items()} for each in requests[:MAX_SHAPES_NOTED]]
            self.shortages.append(Shortage(sum(rows), sum(map(self._collator.work, requests)), shapes))
            if len(requests) == 1:
                return [self._in_halves(requests[0], rows[0])]
        except Exception as error:
            if len(requests) == 1:
                # The traceback would keep the whole batch's tensors alive.
                return [error.with_traceback(None)]
        else:
            run_time.requests = sum([part.callers for part in batch])
            self.runs.append(run_time)
            return answers
        half = len(requests) // 2
        return [*self._attempt(batch[:half]), *self._attempt(batch[half:])]

    def _in_halves(self, request: Tensors, rows: int) -> Result:
        layout = self._collator.layout
        if rows == 1 or layout is None:
            return OutOfMemoryError("there is not enough memory to run this request, even alone")
        answers = []
        for start, stop in ((0, rows // 2), (rows // 2, rows)):
            (result,) = self._attempt([_Piece(layout.piece(request, start, stop), stop - start)])
            if isinstance(result, Exception):
                return result
            answers.append(result)
        try:
            return layout.rejoin(answers, rows)
        except LayoutError as error:
            return error
