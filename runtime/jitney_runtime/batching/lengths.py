"""Decides which lengths are worth padding into one batch."""

import math
from collections.abc import Callable, Mapping

from jitney_runtime.batching.costs import CostModel

# The search is quadratic, so it looks at this many widths on each side of the lead's.
REACH = 24


def widths_to_join(
    lead: int, rows_by_width: Mapping[int, int], costs: CostModel, rows_that_fit: Callable[[int], int]
) -> tuple[int, int]:
    """The narrowest and widest of `lead`'s batch, in the quickest way to cut the sorted widths into batches."""
    widths = sorted(rows_by_width)
    middle = widths.index(lead)
    widths = widths[max(0, middle - REACH) : middle + REACH + 1]
    # quickest[n] is the time for the first n widths; starts[n - 1] is where its last batch starts.
    quickest, starts = [0.0], []
    for last, widest in enumerate(widths):
        rows, room, best = 0, rows_that_fit(widest), (math.inf, last)
        for first in range(last, -1, -1):
            rows += rows_by_width[widths[first]]
            if rows > room and first < last:
                break
            best = min(best, (quickest[first] + costs.predict(rows * widest), first))
        quickest.append(best[0])
        starts.append(best[1])
    last = len(widths) - 1
    while widths[starts[last]] > lead:
        last = starts[last] - 1
    return widths[starts[last]], widths[last]
