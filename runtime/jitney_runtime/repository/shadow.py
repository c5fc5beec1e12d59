"""Repeats answered requests on another version, when there is capacity to spare, and compares the answers."""

import asyncio
import json
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitney_runtime.core.code import ANSWER
from jitney_runtime.core.comparison import difference
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.engine import Engine, Lease, OnDone, Snapshot, Ticket, infer
from jitney_runtime.core.errors import JitneyError
from jitney_runtime.core.request import Request, Result
from jitney_runtime.core.stats import ShadowCounts
from jitney_runtime.core.threads import background

# There is capacity to spare while the event loop and the two versions were each busy for less than this share.
BUSY = 0.7
WINDOW_SECONDS = 0.25
MAX_AT_ONCE = 64
COMPARED_ON_THE_LOOP_BYTES = 2**16


class Shadowed:
    """To its callers, the stable engine."""

    def __init__(self, stable: Engine, shadow: Engine, counts: ShadowCounts, tolerance: float | None) -> None:
        self.arrangement = (stable, shadow, tolerance)
        self.description = stable.description
        self._stable = stable
        self._shadow = shadow
        self._counts = counts
        self._tolerance = tolerance or max(stable.description.tolerance, shadow.description.tolerance)
        self._running: set[asyncio.Task[None]] = set()
        self._clocks: tuple[float, float, float] | None = None
        self._is_busy = False

    def check_room(self, priority: int | None = None) -> None:
        self._stable.check_room(priority)

    def lease(self) -> Lease:
        return self._stable.lease()

    def submit(self, group: Sequence[Request], on_done: OnDone) -> Ticket:
        def repeat_afterwards(places: Sequence[int], results: Sequence[Result]) -> None:
            on_done(places, results)
            for place, result in zip(places, results, strict=True):
                if not isinstance(result, Exception):
                    self._offer(group[place], result)

        return self._stable.submit(group, repeat_afterwards)

    def snapshot(self) -> Snapshot:
        return self._stable.snapshot()

    def close(self) -> None:
        """It owns neither engine."""

    def _offer(self, request: Request, answers: Sequence[Tensors]) -> None:
        if not self._has_spare_capacity():
            self._counts.by_outcome["skipped"] += 1
            return
        lease = self._shadow.lease()
        task = asyncio.create_task(
            self._compare(Request(request.items, for_task=request.for_task, envelope=request.envelope), answers)
        )
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        task.add_done_callback(lambda _: lease.release())

    def _has_spare_capacity(self) -> bool:
        now, stable = time.monotonic(), self._stable.snapshot()
        if self._clocks is None or now - self._clocks[0] >= WINDOW_SECONDS:
            computing = stable.stats.compute_seconds.sum + self._shadow.snapshot().stats.compute_seconds.sum
            before, self._clocks = self._clocks, (now, time.thread_time(), computing)
            elapsed, *used = np.subtract(self._clocks, before or self._clocks)
            self._is_busy = max(used) > BUSY * elapsed
        is_full = len(self._running) >= min(MAX_AT_ONCE, self._shadow.description.limits.max_rows)
        return not (self._is_busy or stable.queued_requests or is_full)

    async def _compare(self, request: Request, expected: Sequence[Tensors]) -> None:
        try:
            found = await infer(self._shadow, request)
        except JitneyError:
            self._counts.by_outcome["failed"] += 1
            return
        is_small = sum(array.nbytes for each in found for array in each.values()) <= COMPARED_ON_THE_LOOP_BYTES
        gap = _largest_gap(expected, found) if is_small else await background.run(_largest_gap, expected, found)
        self._counts.by_outcome["agreed" if gap <= self._tolerance else "disagreed"] += 1
        self._counts.difference.observe(gap)


def _largest_gap(expected: Sequence[Tensors], found: Sequence[Tensors]) -> float:
    gaps = [0.0]
    for one, other in zip(expected, found, strict=True):
        for name, array in one.items():
            is_alike = name in other and other[name].dtype == array.dtype
            if is_alike and name == ANSWER:
                gaps.append(_gap_in_json(json.loads(array.item()), json.loads(other[name].item())))
            else:
                gaps.append(difference(array, other[name]).largest if is_alike else 1.0)
    return max(gaps)


def _gap_in_json(expected: Any, found: Any) -> float:
    """A handler's answers have the same tolerance for their fractions as tensors do."""
    if expected == found:
        return 0.0
    if isinstance(expected, dict) and isinstance(found, dict) and expected.keys() == found.keys():
        return max(_gap_in_json(each, found[key]) for key, each in expected.items())
    are_lists = isinstance(expected, list) and isinstance(found, list) and len(expected) == len(found)
    values = [*expected, *found] if are_lists else [expected, found]
    if all(isinstance(each, float) for each in values):
        return difference(np.array(expected, ndmin=1), np.array(found, ndmin=1)).largest
    return max(map(_gap_in_json, expected, found)) if are_lists else 1.0
