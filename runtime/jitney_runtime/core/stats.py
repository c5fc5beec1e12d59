"""Counts of a model's work, in plain numbers that only the event loop writes."""

import time
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
ROWS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024)
DIFFERENCES = (0, 1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 1)
# Callers choose the size of a request that runs alone, so the table of sizes needs a bound.
MAX_BATCH_SIZES = 512


class Histogram:
    __slots__ = ("bounds", "counts", "sum")

    def __init__(self, bounds: Sequence[float]) -> None:
        self.bounds = [float(bound) for bound in bounds]
        self.counts = [0] * (len(bounds) + 1)
        self.sum = 0.0

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.sum += value

    def observe_all(self, values: Sequence[float]) -> None:
        ordered, below = sorted(values), 0
        while below < len(ordered):
            bucket = bisect_left(self.bounds, ordered[below])
            stop = bisect_right(ordered, self.bounds[bucket]) if bucket < len(self.bounds) else len(ordered)
            self.counts[bucket] += stop - below
            below = stop
        self.sum += sum(ordered)

    @property
    def count(self) -> int:
        return sum(self.counts)


class RequestCounts:
    def __init__(self) -> None:
        self.by_outcome: dict[str, int] = defaultdict(int)
        self.success_seconds = Histogram(SECONDS)
        self.failure_seconds = Histogram(SECONDS)


class ShadowCounts:
    def __init__(self) -> None:
        self.by_outcome = dict.fromkeys(("agreed", "disagreed", "failed", "skipped"), 0)
        self.difference = Histogram(DIFFERENCES)


@dataclass(slots=True)
class RunTime:
    """One successful run of the model."""

    requests: int
    rows: int
    work: int
    collate: float
    compute: float
    split: float


@dataclass(slots=True)
class TimeTotals:
    count: int = 0
    collate: float = 0.0
    compute: float = 0.0
    split: float = 0.0

    def add(self, run: RunTime, times: int) -> None:
        self.count += times
        self.collate += run.collate * times
        self.compute += run.compute * times
        self.split += run.split * times


class ModelStats:
    def __init__(self) -> None:
        self.queue_seconds = Histogram(SECONDS)
        self.compute_seconds = Histogram(SECONDS)
        self.batch_rows = Histogram(ROWS)
        self.per_request = TimeTotals()
        self.per_batch_size: dict[int, TimeTotals] = {}
        self.last_run = 0.0

    def record(self, run: RunTime) -> None:
        self.compute_seconds.observe(run.compute)
        self.batch_rows.observe(run.rows)
        self.per_request.add(run, run.requests)
        self.last_run = time.time()
        if run.rows in self.per_batch_size:
            self.per_batch_size[run.rows].add(run, 1)
        elif len(self.per_batch_size) < MAX_BATCH_SIZES:
            self.per_batch_size[run.rows] = TimeTotals(1, run.collate, run.compute, run.split)


@dataclass(frozen=True)
class GpuReading:
    uuid: str
    # Each is None where the GPU does not report it, as a MIG slice does not.
    utilization: float | None
    used_bytes: int | None
    total_bytes: int | None
    watts: float | None
