"""Predicts how long a run takes from its work: the bytes of its inputs, padding included."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate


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
