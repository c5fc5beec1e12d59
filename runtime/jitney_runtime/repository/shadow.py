"""Repeats answered requests on another version, when there is capacity to spare, and compares the answers."""

import asyncio
import time
from collections.abc import Sequence

import numpy as np

from jitney_runtime.audit.trials import relative_difference
from jitney_runtime.batching.engine import Engine
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.errors import JitneyError
from jitney_runtime.core.request import Request
from jitney_runtime.core.stats import ShadowCounts

# There is capacity to spare while the event loop and the two versions were each busy for less than this share.
BUSY = 0.7
WINDOW_SECONDS = 0.25
MAX_AT_ONCE = 64
COMPARED_ON_THE_LOOP_BYTES = 2**16


class Shadow:
    def __init__(self, stable: Engine, engine: Engine, counts: ShadowCounts, tolerance: float | None) -> None:
        self.arrangement = (stable, engine, tolerance)
        self._stable = stable
        self._engine = engine
        self._counts = counts
        self._tolerance = tolerance or max(stable.report.tolerance, engine.report.tolerance)
        self._running: set[asyncio.Task[None]] = set()
        self._clocks: tuple[float, float, float] | None = None
        self._is_busy = False

    def offer(self, answered_by: Engine, requests: Sequence[Request], answers: Sequence[Tensors]) -> None:
        if not self._has_spare_capacity():
            self._counts.by_outcome["skipped"] += 1
            return
        is_task = answered_by is not self._stable and self._engine.task is not None
        engine = self._engine.task.engine if is_task and self._engine.task else self._engine
        self._engine.callers += 1
        task = asyncio.create_task(self._compare(engine, [Request(each.inputs) for each in requests], answers))
        self._running.add(task)
        task.add_done_callback(self._forget)

    def _forget(self, task: "asyncio.Task[None]") -> None:
        self._running.discard(task)
        self._engine.callers -= 1

    def _has_spare_capacity(self) -> bool:
        now = time.monotonic()
        if self._clocks is None or now - self._clocks[0] >= WINDOW_SECONDS:
            computing = self._stable.stats.compute_seconds.sum + self._engine.stats.compute_seconds.sum
            before, self._clocks = self._clocks, (now, time.thread_time(), computing)
            elapsed, *used = np.subtract(self._clocks, before or self._clocks)
            self._is_busy = max(used) > BUSY * elapsed
        is_waiting = self._stable.policy.tickets or any(batcher.policy.tickets for batcher in self._stable.batchers)
        is_full = len(self._running) >= min(MAX_AT_ONCE, self._engine.policy.limits.max_rows)
        return not (self._is_busy or is_waiting or is_full)

    async def _compare(self, engine: Engine, requests: Sequence[Request], expected: Sequence[Tensors]) -> None:
        try:
            found = await engine.infer_all(requests)
        except JitneyError:
            self._counts.by_outcome["failed"] += 1
            return
        is_small = sum(array.nbytes for each in found for array in each.values()) <= COMPARED_ON_THE_LOOP_BYTES
        gap = _difference(expected, found) if is_small else await asyncio.to_thread(_difference, expected, found)
        self._counts.by_outcome["agreed" if gap <= self._tolerance else "disagreed"] += 1
        self._counts.difference.observe(gap)


def _difference(expected: Sequence[Tensors], found: Sequence[Tensors]) -> float:
    gaps = [
        relative_difference(array, other[name]) if name in other else 1.0
        for one, other in zip(expected, found, strict=True)
        for name, array in one.items()
    ]
    return max(gaps, default=0.0)
