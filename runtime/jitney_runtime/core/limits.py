"""How large a batch may be, and a queue."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

DEFAULT_PRIORITY = 3


@dataclass(frozen=True)
class BatchLimits:
    max_rows: int = 1
    max_work: int = 2**28
    max_delay: float = 0.0
    preferred_rows: tuple[int, ...] = ()  # rising
    max_bytes: int | None = None  # for packed rows, whose work says nothing of their size

    def rows_that_fit(self, width: int) -> int:
        return max(1, min(self.max_rows, self.max_work // max(width, 1)))


@dataclass(frozen=True)
class Level:
    """The limits of one priority."""

    max_requests: float = math.inf
    timeout: float = math.inf


@dataclass(frozen=True)
class QueueLimits:
    max_requests: float = math.inf
    max_rows: float = math.inf
    max_bytes: float = math.inf
    max_seconds: float = math.inf
    timeout: float = math.inf  # a request may ask for less
    priority_levels: float = math.inf
    default_priority: int = DEFAULT_PRIORITY
    levels: Mapping[int, Level] = field(
        default_factory=dict
    )  # empty, or by priority, with 0 for all that are not listed

    def level(self, priority: int) -> Level:
        return self.levels.get(priority) or self.levels[0]

    def priority_of(self, asked: int) -> int:
        return asked if 0 < asked <= self.priority_levels else self.default_priority
