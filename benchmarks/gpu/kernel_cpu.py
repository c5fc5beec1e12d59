"""Runs and times the CPU kernels through onnxruntime, on one thread."""

import statistics
import time
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.gpu.kernel_case import Case, open_session

COPY_BYTES = 128 << 20
SECONDS_PER_TIMING = 0.1


def _median_seconds(work: Callable[[], object]) -> float:
    seconds: list[float] = []
    deadline = time.monotonic() + SECONDS_PER_TIMING
    while len(seconds) < 5 or time.monotonic() < deadline:
        seconds.append(timeit.timeit(work, number=1))
    return statistics.median(seconds)


class Cpu:
    name = "CPU, one thread"

    def copy_bandwidth(self) -> float:
        source = np.ones(COPY_BYTES, np.uint8)
        return 2 * COPY_BYTES / _median_seconds(partial(np.copyto, np.empty_like(source), source))

    def measure(self, case: Case) -> tuple[float, str]:
        ours = partial(open_session(case.model()).run, None, case.inputs)
        stock = partial(open_session(case.model(case.stock_nodes)).run, None, case.inputs)
        case.check(ours())
        seconds = _median_seconds(ours)
        return seconds, f", {_median_seconds(stock) / seconds:.1f}x the stock graph's speed"
