"""Drives the real batching policy on a simulated clock, with and without each of its rules.

Run it as `python -m benchmarks.simulator`. The cost curves are made up; nothing here is a measurement of a device.
"""

import heapq
import math
import random
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count, product

from jitney_runtime.batching.costs import CostModel
from jitney_runtime.batching.policy import Policy, Ticket
from jitney_runtime.core.errors import OverloadedError
from jitney_runtime.core.limits import DEFAULT_PRIORITY, BatchLimits, QueueLimits

MAX_ROWS = 64
MEDIAN_LENGTH = 14
CLIENTS = 64
BURST = 24
TURNAROUND = 0.00002  # between one closed-loop client's answer and the next one's new request

# Seconds for a run of so many tokens, padding included.
CURVES: dict[str, Callable[[int], float]] = {
    "CPU-like": lambda work: 0.001 + 0.00015 * work,
    "GPU-like": lambda work: 0.003 + 0.000002 * work + 0.000004 * max(0, work - 1024),
}


class NeverLingers(Policy[Ticket]):
    def _linger(self) -> float:
        return -math.inf


class NeverPads(Policy[Ticket]):
    def _choose_by_length(self, lead: Ticket, window: list[Ticket]) -> list[Ticket]:
        return self._fill([ticket for ticket in window if ticket.width == lead.width], lead.width)


class AlwaysPads(Policy[Ticket]):
    def _choose_by_length(self, lead: Ticket, window: list[Ticket]) -> list[Ticket]:
        return window[: self.limits.max_rows]


POLICIES: dict[str, type[Policy[Ticket]]] = {
    "jitney": Policy,
    "never lingers": NeverLingers,
    "never pads": NeverPads,
    "always pads": AlwaysPads,
}


@dataclass(frozen=True)
class Scenario:
    curve: str
    arrivals: str  # closed loop, Poisson, bursty or overload
    mixed_lengths: bool

    def __str__(self) -> str:
        return f"{self.curve}, {'mixed' if self.mixed_lengths else 'equal'} lengths, {self.arrivals}"


@dataclass(frozen=True)
class Outcome:
    rate: float
    mean: float
    p99: float


SCENARIOS = [
    Scenario(curve, arrivals, mixed)
    for curve, mixed, arrivals in product(CURVES, (False, True), ("closed loop", "Poisson", "bursty", "overload"))
]


def simulate(scenario: Scenario, policy_class: type[Policy[Ticket]], requests: int = 20_000) -> Outcome:
    chooser, cost = random.Random(0), CURVES[scenario.curve]
    works = [MEDIAN_LENGTH * 2**power for power in range(10)]
    limits = BatchLimits(MAX_ROWS, max(work for work in works if cost(work) < 0.2))
    policy = policy_class(limits, QueueLimits(), CostModel([(work, cost(work)) for work in works]))
    arrivals = sorted(_planned_arrivals(scenario, requests, chooser))
    now, latencies, sent, done_at = 0.0, [], 0, math.inf
    running: list[Ticket] = []
    while sent < requests:
        departure = math.inf if running else policy.departure()
        now = max(now, min(arrivals[0] if arrivals else math.inf, done_at, departure))
        if arrivals and arrivals[0] <= now:
            length = round(chooser.lognormvariate(math.log(MEDIAN_LENGTH), 0.6 * scenario.mixed_lengths)) or 1
            sent += 1
            try:
                policy.admit(Ticket(1, length, length, "key", heapq.heappop(arrivals), math.inf, DEFAULT_PRIORITY))
            except OverloadedError:
                continue
        elif done_at <= now:
            policy.finish()
            policy.note_answers(now)
            latencies += [now - ticket.arrival for ticket in running]
            for order in range(len(running) if scenario.arrivals == "closed loop" else 0):
                heapq.heappush(arrivals, now + TURNAROUND * (order + 1))
            running, done_at = [], math.inf
        else:
            running, _ = policy.take(now)
            done_at = now + cost(len(running) * max(ticket.width for ticket in running))
    return Outcome(len(latencies) / now, statistics.fmean(latencies), statistics.quantiles(latencies, n=100)[-1])


def _planned_arrivals(scenario: Scenario, requests: int, chooser: random.Random) -> Iterator[float]:
    if scenario.arrivals == "closed loop":
        yield from (client * 20 * TURNAROUND for client in range(CLIENTS))
        return
    mean_length = MEDIAN_LENGTH * (1.2 if scenario.mixed_lengths else 1)
    capacity = MAX_ROWS / CURVES[scenario.curve](round(MAX_ROWS * mean_length))
    rate = capacity * (2 if scenario.arrivals == "overload" else 0.5)
    group, now = BURST if scenario.arrivals == "bursty" else 1, 0.0
    for sent in count(step=group):
        if sent >= requests:
            return
        now += chooser.expovariate(rate / group)
        yield from (now + index * TURNAROUND for index in range(group))


def main() -> None:
    print("Requests a second / mean latency in ms / p99 in ms\n")
    print(f"| Scenario | {' | '.join(POLICIES)} |\n|{'---|' * (len(POLICIES) + 1)}")
    for scenario in SCENARIOS:
        outcomes = [simulate(scenario, policy_class) for policy_class in POLICIES.values()]
        cells = [f"{each.rate:.0f} / {each.mean * 1000:.1f} / {each.p99 * 1000:.0f}" for each in outcomes]
        print(f"| {scenario} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
