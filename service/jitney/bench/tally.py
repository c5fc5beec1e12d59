"""What happened to each request of one run."""

import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

BUSY_SHARE = 0.9
HARMLESS_LATE_SECONDS = 0.002


@dataclass
class Tally:
    """Times are in seconds from the start. Latency counts from the planned send time, so a late sender hides none."""

    seconds: float  # for which requests were sent
    latencies: list[float] = field(default_factory=list)  # of the 200s
    completed_at: list[float] = field(default_factory=list)
    statuses: Counter[int] = field(default_factory=Counter)  # other than 200
    unanswered: int = 0  # the connection failed, or no reply came in time
    reasons: dict[int | None, str] = field(default_factory=dict)  # the first for each status; None for no answer
    unsent: int = 0
    sent_late_by: list[float] = field(default_factory=list)  # in an open loop
    busy_share: float = 0  # of one core, by the generator of a closed loop

    @property
    def failed(self) -> int:
        return self.statuses.total() + self.unanswered

    @property
    def per_second(self) -> float:
        """Up to the last answer, so that slow requests and large batches are not cut off by the end of the run."""
        return len(self.completed_at) / max([self.seconds, *self.completed_at[-1:]])

    @property
    def per_second_under_load(self) -> float:
        """Leaves out the backlog that is answered after the load has stopped."""
        return len([moment for moment in self.completed_at if moment <= self.seconds]) / self.seconds

    def latency_ms(self, percentile: float) -> float:
        return float(np.percentile(self.latencies, percentile)) * 1e3 if self.latencies else math.nan

    def generator_limit(self) -> str:
        """Why the figures describe the load generator and not the server, or "" if they do not."""
        if self.busy_share > BUSY_SHARE:
            return f"it was busy {self.busy_share:.0%} of the time"
        return self.lateness() or (f"{self.unsent:,} requests could not be sent" if self.unsent else "")

    def lateness(self) -> str:
        """Says how late requests left, if that explains much of their latency or lowered their rate."""
        late = float(np.percentile(self.sent_late_by, 99)) if self.sent_late_by else 0
        matters = late * 1e3 > self.latency_ms(99) / 2 or late > self.seconds / 20
        return f"1% of requests left over {late * 1e3:.0f} ms late" if matters and late > HARMLESS_LATE_SECONDS else ""
