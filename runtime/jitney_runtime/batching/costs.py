"""Predicts how long a run takes from its work, the bytes of its inputs, and so which lengths are worth joining."""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate

# The search for lengths to join is quadratic, so it looks at this many widths on each side of the lead's.
REACH = 24


class CostModel:
    """Warm-up gives the curve its shape. Real runs scale it, as the machine gets busier or quieter."""

    def __init__(self, measured: Sequence[tuple[int, float]]) -> None:
        """`measured` holds (work, seconds) by rising work. With none, every prediction is 0."""
        points = measured or [(1, 0.0)]
        self._works = [max(work, 1) for work, _ in points]
        # Noise only ever adds time, so a smaller run is taken to cost no more than any larger one.
        self._seconds = list(accumulate(reversed([seconds for _, seconds in points]), min))[::-1]
        self._best_rate = min(seconds / work for work, seconds in zip(self._works, self._seconds, strict=True))
        self._overhead = max(
            seconds - work * self._best_rate for work, seconds in zip(self._works[:3], self._seconds, strict=False)
        )
        self._scale = 1.0

    def predict(self, work: int) -> float:
        works, seconds = self._works, self._seconds
        above = bisect_left(works, work)
        if above == len(works):
            return self._scale * seconds[-1] * work / works[-1]
        if above == 0:
            return self._scale * (seconds[0] - (works[0] - work) * self._best_rate)
        share = (work - works[above - 1]) / (works[above] - works[above - 1])
        return self._scale * (seconds[above - 1] + share * (seconds[above] - seconds[above - 1]))

    def at_best(self, work: int) -> float:
        """The time for `work` spread over batches of the most efficient size."""
        return self._scale * self._best_rate * work

    @property
    def overhead(self) -> float:
        """What a run costs whatever its size, and so what joining two runs saves."""
        return self._scale * self._overhead

    def observe(self, work: int, seconds: float) -> None:
        if predicted := self.predict(work):
            # Clamped, so that one freak run cannot make the queue look hopeless.
            self._scale *= 1 + 0.1 * (min(max(seconds / predicted, 0.25), 3.0) - 1)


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
