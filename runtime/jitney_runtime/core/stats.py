"""Counts of a model's work, in plain numbers that only the event loop writes."""

import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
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

    def observe(self, value: float, times: int = 1) -> None:
        self.counts[bisect_left(self.bounds, value)] += times
        self.sum += value * times

    def add(self, other: "Histogram") -> None:
        self.counts = [own + more for own, more in zip(self.counts, other.counts, strict=True)]
        self.sum += other.sum

    @property
    def count(self) -> int:
        return sum(self.counts)


class RequestCounts:
    def __init__(self) -> None:
        self.by_outcome: dict[str, int] = defaultdict(int)
        self.success_seconds = Histogram(SECONDS)
        self.failure_seconds = Histogram(SECONDS)

    def add(self, other: "RequestCounts") -> None:
        add_counts(self.by_outcome, other.by_outcome)
        self.success_seconds.add(other.success_seconds)
        self.failure_seconds.add(other.failure_seconds)


class ShadowCounts:
    def __init__(self) -> None:
        self.by_outcome = dict.fromkeys(("agreed", "disagreed", "failed", "skipped"), 0)
        self.difference = Histogram(DIFFERENCES)

    def add(self, other: "ShadowCounts") -> None:
        add_counts(self.by_outcome, other.by_outcome)
        self.difference.add(other.difference)


def add_counts(counts: dict[str, int], more: Mapping[str, int]) -> None:
    for key, count in more.items():
        counts[key] = counts.get(key, 0) + count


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

    def add(self, other: "TimeTotals") -> None:
        self.count += other.count
        self.collate += other.collate
        self.compute += other.compute
        self.split += other.split

    def record(self, run: RunTime, times: int) -> None:
        self.count += times
        self.collate += run.collate * times
        self.compute += run.compute * times
        self.split += run.split * times


@dataclass(slots=True)
class StepTotals:
    """The requests that pipelines have sent a model. The server counts only those of its own callers."""

    successes: int = 0
    success_seconds: float = 0.0
    failures: int = 0
    failure_seconds: float = 0.0

    def add(self, other: "StepTotals") -> None:
        self.successes += other.successes
        self.success_seconds += other.success_seconds
        self.failures += other.failures
        self.failure_seconds += other.failure_seconds


class ModelStats:
    def __init__(self) -> None:
        self.queue_seconds = Histogram(SECONDS)
        self.compute_seconds = Histogram(SECONDS)
        self.batch_rows = Histogram(ROWS)
        self.per_request = TimeTotals()
        self.per_batch_size: dict[int, TimeTotals] = {}
        self.as_step = StepTotals()
        self.last_run = 0.0
        self.last_seconds = (0.0, 0.0, 0.0)  # of the last run: to collate, to compute and to split

    def add(self, other: "ModelStats") -> None:
        self.queue_seconds.add(other.queue_seconds)
        self.compute_seconds.add(other.compute_seconds)
        self.batch_rows.add(other.batch_rows)
        self.per_request.add(other.per_request)
        self.as_step.add(other.as_step)
        self.last_run = max(self.last_run, other.last_run)
        if other.last_run:
            self.last_seconds = other.last_seconds
        for rows, totals in other.per_batch_size.items():
            if rows in self.per_batch_size or len(self.per_batch_size) < MAX_BATCH_SIZES:
                self.per_batch_size.setdefault(rows, TimeTotals()).add(totals)

    def take(self) -> "ModelStats":
        """The counts so far. These start again from zero."""
        taken = ModelStats()
        taken.__dict__, self.__dict__ = self.__dict__, taken.__dict__
        return taken

    def record(self, run: RunTime) -> None:
        self.compute_seconds.observe(run.compute)
        self.batch_rows.observe(run.rows)
        self.per_request.record(run, run.requests)
        self.last_run = time.time()
        self.last_seconds = run.collate, run.compute, run.split
        if run.rows in self.per_batch_size:
            self.per_batch_size[run.rows].record(run, 1)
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
