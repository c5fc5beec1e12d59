"""The 99th percentile of latency, under random arrivals at a share of Mosec's capacity."""

import math
from statistics import median

import numpy as np

from benchmarks.comparison import CLIENTS, FULL_BATCHES, Plan, all_started, best_settings, load, turns
from benchmarks.processes import wait_until_idle
from benchmarks.results import Figure, Result, ratio
from benchmarks.servers import PeerSettings, Server, ServerError
from benchmarks.workloads import Workload
from jitney.bench.load import open_loop, poisson_schedule
from jitney.bench.tally import Tally

SHARE_OF_CAPACITY = 0.7
TRIAL_SECONDS = 1.5
# Ample for a server that keeps up, and it bounds the backlog of one that does not.
MAX_CONNECTIONS = 2048
PATIENCE_SECONDS = 2

# Below capacity a batch seldom fills, so the wait that suits 64 clients is pure latency. Mosec's least wait is 1 ms.
CANDIDATES = {
    "mosec": [FULL_BATCHES, PeerSettings(64, 4), PeerSettings(256, 1), PeerSettings(32, 1)],
    "triton": [FULL_BATCHES, PeerSettings(64, 4), PeerSettings(256, 0), PeerSettings(32, 0)],
}


def tail_latency(workload: Workload, plan: Plan) -> Result:
    rate = SHARE_OF_CAPACITY * mosec_capacity(workload, plan)

    def offer(server: Server, seconds: float) -> Tally:
        schedule = poisson_schedule(rate, seconds)
        run = open_loop(
            server.endpoint(workload), workload.bodies, schedule, seconds, PATIENCE_SECONDS, MAX_CONNECTIONS
        )
        wait_until_idle(server.pid)
        return run

    settings = {
        peer: best_settings(peer, workload, CANDIDATES[peer], lambda server: p99_ms(offer(server, TRIAL_SECONDS)))
        for peer in plan.only(*CANDIDATES).servers
    }
    runs: dict[str, list[Tally]] = {name: [] for name in plan.servers}
    with all_started(plan.servers, workload, settings) as started:
        for name in turns(plan.servers, plan.rounds):
            runs[name].append(offer(started[name], plan.seconds))
    figures = {name: summary(runs[name], rate, settings.get(name)) for name in plan.servers}
    return Result(figures, [target for peer in CANDIDATES for target in ratio(figures, "jitney", peer, "<=", 1.0)])


def mosec_capacity(workload: Workload, plan: Plan) -> float:
    with all_started(["mosec"], workload, {"mosec": FULL_BATCHES}) as started:
        capacity = median(load(started["mosec"], workload, CLIENTS, 1).per_second for _ in range(plan.rounds))
    if not capacity:
        raise ServerError(f"mosec completed no request from {CLIENTS} clients")
    return capacity


def p99_ms(run: Tally) -> float:
    """Of every planned request. One that got no 200 took forever, so shedding load earns nothing."""
    latencies = run.latencies + [math.inf] * (run.failed + run.unsent)
    return float(np.percentile(latencies, 99, method="higher")) * 1e3


def summary(runs: list[Tally], rate: float, settings: PeerSettings | None) -> Figure:
    """A peer that drops requests has lost, which is a result. If jitney drops any, the figure is void."""
    figure = Figure("ms at p99", [p99_ms(run) for run in runs])
    notes = [f"completed {median(run.per_second_under_load for run in runs):,.0f} of {rate:,.0f} req/s"]
    if settings:
        notes.append(str(settings))
        if dropped := sum(run.failed + run.unsent for run in runs):
            notes.append(f"{dropped:,} failed or found no connection")
    else:
        figure.non_200 = sum(run.statuses.total() for run in runs)
        figure.socket_errors = sum(run.unanswered + run.unsent for run in runs)
    figure.note = "; ".join(notes)
    late = [reason for run in runs if (reason := run.lateness())]
    if 2 * len(late) >= len(runs):  # enough to move the median
        figure.flaw = f"the generator was the limit ({late[0]})"
    return figure
