"""Runs a model at rising sizes. That warms it up, and gives its costs and its batch limit."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from jitney_runtime.audit.samples import MAX_SAMPLE_BYTES, Sampler
from jitney_runtime.batching.collate import Collator, Run
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.errors import InvalidRequestError, OutOfMemoryError
from jitney_runtime.devices.device import Device

MAX_ROWS = 256
MAX_LENGTH = 512
# Buckets' memory is held for good, so with them a batch has at most this many tokens, or whatever its lengths count.
MAX_BUCKETED_TOKENS = 8192
# Every caller in a batch waits for all of it, so one grows past this only while that clearly pays.
LONG_RUN_SECONDS = 0.1
BUDGET_SECONDS = {"cpu": 1.5, "cuda": 10.0}
# Sizes up to this are kept even if they gain nothing here: a served batch also saves the work around each run.
SMALLEST_LIMIT = 4


@dataclass(frozen=True)
class Timing:
    rows: int
    work: int
    seconds: float
    own_seconds: float  # without any wait for a core, which would make a good size look bad
    length: int | None = None

    @property
    def rate(self) -> float:
        return self.own_seconds / max(self.work, 1)


def time_run(run: Run, collator: Collator, inputs: Tensors, rows: int, device: Device) -> Timing:
    times: list[float] = []
    busy = math.inf
    # A GPU's first run at a size chooses its kernels, so it says nothing about the next.
    while len(times) < (1 if device.kind == "cpu" else 2) or (len(times) < 5 and sum(times) < 0.03):
        started, busy_before = time.perf_counter(), time.process_time()
        run(inputs)
        times.append(time.perf_counter() - started)
        if device.kind == "cpu":
            busy = min(busy, time.process_time() - busy_before)
        if device.kind == "cpu" and len(times) > 1 and sorted(times)[1] < 1.1 * min(times):
            break  # the best has been seen twice
    return Timing(rows, collator.work(inputs), min(times), min(busy, *times))


def time_size(run: Run, collator: Collator, sampler: Sampler, rows: int, length: int | None, device: Device) -> Timing:
    return replace(time_run(run, collator, sampler.make(rows, length=length), rows, device), length=length)


def sweep(run: Run, collator: Collator, sampler: Sampler, device: Device, max_rows: int | None) -> list[Timing]:
    """Timings of the sizes worth running, smallest first."""
    timings = [time_run(run, collator, sampler.smallest(), sampler.fixed_rows or 1, device)]
    if collator.layout is None or sampler.fixed_rows:
        return timings
    deadline = time.monotonic() + BUDGET_SECONDS[device.kind]
    free_at_start = device.call(device.free_memory)
    for rows, length in _sizes(sampler, collator, max_rows or MAX_ROWS, timings):
        # The next size needs up to four times the working memory used so far, and may have a quarter of what was free.
        if 16 * (free_at_start - device.call(device.free_memory)) > free_at_start:
            break
        is_first_step = len(timings) == 1 and length == sampler.length
        if not is_first_step and (time.monotonic() > deadline or sampler.nbytes(rows, length) > MAX_SAMPLE_BYTES):
            break
        try:
            timings.append(time_size(run, collator, sampler, rows, length, device))
        except (InvalidRequestError, OutOfMemoryError):  # too long for the model, or too large for the device
            break
        if not is_first_step and timings[-1].seconds > LONG_RUN_SECONDS and timings[-1].rate > 0.8 * timings[-2].rate:
            break
    if device.kind == "cuda":
        return timings  # a larger batch is no slower a row there, and these times include copies that buckets hide
    best = min(timing.rate for timing in timings)
    while timings[-1].rows > SMALLEST_LIMIT and timings[-1].rate > 1.25 * best and timings[-1].seconds > 0.01:
        timings.pop()
    return timings


def _sizes(sampler: Sampler, collator: Collator, max_rows: int, timings: list[Timing]) -> Iterator[tuple[int, int]]:
    rows, length = 1, sampler.length
    while rows < max_rows:
        # A slow model whose cost is flat would use up the budget before its batches got large.
        is_flat = rows > 1 and timings[-1].seconds > 0.02 and timings[-1].seconds < 1.2 * timings[-2].seconds
        rows = min(rows * (4 if is_flat else 2), max_rows)
        yield rows, length
    has_one_length = collator.padding is not None and collator.padding.fixed_length is not None
    while not has_one_length and length < MAX_LENGTH and sampler.nbytes(1, 2 * length) > sampler.nbytes(1, length):
        length *= 2
        if collator.padding and collator.padding.steps and rows * length > MAX_BUCKETED_TOKENS:
            break
        yield rows, length
