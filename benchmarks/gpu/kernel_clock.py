"""Times calls by the wall clock."""

import statistics
import timeit

from benchmarks.gpu.kernel_case import Work

TURNS = 9
SECONDS_PER_TURN = 0.02


def median_seconds(*works: Work) -> list[float]:
    """The median time of a call to each. They take turns, so that a change in the machine's load falls on all."""
    timings: list[list[float]] = [[] for _ in works]
    for _ in range(TURNS):
        for work, seconds in zip(works, timings, strict=True):
            work()  # Refills the cache after the others' turns.
            spent = 0.0
            while spent < SECONDS_PER_TURN:
                seconds.append(timeit.timeit(work, number=1))
                spent += seconds[-1]
    return [statistics.median(seconds) for seconds in timings]
