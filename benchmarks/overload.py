"""Offers jitney twice the load it can take."""

from threading import Timer

from benchmarks import servers
from benchmarks.bare import Bare
from benchmarks.comparison import CLIENTS, Plan, check_and_warm_up, load
from benchmarks.processes import resident_mb, wait_until_idle
from benchmarks.results import Figure, Result, Target
from benchmarks.servers import Server, ServerError
from benchmarks.workloads import Workload
from jitney.bench.load import open_loop, poisson_schedule
from jitney.bench.tally import Tally


def overload(workload: Workload, plan: Plan) -> Result:
    seconds, peaks, runs = plan.overload_seconds, [], []
    with servers.jitney(workload.model) as server:
        check_and_warm_up(server, workload, Bare(workload), CLIENTS)
        for _ in range(plan.rounds):
            peaks.append(load(server, workload, CLIENTS, plan.seconds))
            if not peaks[-1].per_second:
                raise ServerError(f"jitney completed no request from {CLIENTS} clients")
            wait_until_idle(server.pid)
            runs.append(offer(server, workload, 2 * peaks[-1].per_second, seconds))

    loops = [run for run, _ in runs]
    rates = [each.per_second for each in peaks]
    peak = Figure("req/s", rates, sum(each.non_200 for each in peaks), sum(each.socket_errors for each in peaks))
    completed = Figure(
        "req/s",
        [run.per_second_under_load for run in loops],
        sum(run.statuses.total() - run.statuses[503] for run in loops),
        sum(run.unanswered for run in loops),
    )
    figures = {
        "peak": peak,
        "completed": completed,
        "refused with 503": Figure("req/s", [run.statuses[503] / seconds for run in loops]),
        "p99 of the 200s": Figure("ms", [run.latency_ms(99) for run in loops]),
        "resident, mid-run": Figure("MB", [resident[0] for _, resident in runs]),
        "resident, end of run": Figure("MB", [resident[1] for _, resident in runs]),
    }
    flaw = "requests failed" if peak.errors or completed.errors else ""
    if limit := next(filter(None, (run.generator_limit() for run in loops)), ""):
        flaw = f"the generator was the limit ({limit})"
    return Result(figures, [Target("completed / peak", completed.median / peak.median, ">=", 0.9, flaw)])


def offer(server: Server, workload: Workload, per_second: float, seconds: int) -> tuple[Tally, list[float]]:
    """The run, and the server's resident MB in its middle and at its end."""
    resident: list[float] = []
    probes = [Timer(delay, lambda: resident.append(resident_mb(server.pid))) for delay in (seconds / 2, seconds)]
    schedule = poisson_schedule(per_second, seconds)
    for probe in probes:
        probe.daemon = True
        probe.start()
    run = open_loop(server.endpoint(workload), workload.bodies, schedule, seconds)
    probes[-1].join()
    return run, resident
