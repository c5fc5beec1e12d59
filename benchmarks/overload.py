"""Offers jitney twice the load it can take."""

import math
from threading import Timer

import numpy as np

from benchmarks import open_loop, servers
from benchmarks.bare import Bare
from benchmarks.comparison import CLIENTS, Plan, check_and_warm_up, load
from benchmarks.processes import resident_mb
from benchmarks.results import Figure, Result, Target
from benchmarks.servers import Server, ServerError
from benchmarks.workloads import Workload


def overload(workload: Workload, plan: Plan) -> Result:
    seconds = plan.overload_seconds
    with servers.jitney(workload.model) as server:
        check_and_warm_up(server, workload, Bare(workload), CLIENTS)
        closed = load(server, workload, CLIENTS, 2 * plan.seconds)
        if not closed.per_second:
            raise ServerError(f"jitney completed no request from {CLIENTS} clients")
        offered = 2 * closed.per_second
        run, (middle_mb, end_mb) = offer(server, workload, offered, seconds)

    peak = Figure("req/s", [closed.per_second], closed.non_200, closed.socket_errors)
    completed = Figure("req/s", [run.completed_per_second(seconds)], run.other_statuses, run.socket_errors)
    figures = {
        "peak": peak,
        "offered": Figure("req/s", [offered]),
        "completed": completed,
        "refused with 503": Figure("req/s", [run.refused / seconds]),
        "p99 of the 200s": Figure("ms", [float(np.percentile(run.latencies or math.nan, 99)) * 1e3]),
        "resident, middle": Figure("MB", [middle_mb]),
        "resident, end": Figure("MB", [end_mb]),
    }
    flaw = "requests failed" if peak.errors or completed.errors else ""
    if limit := run.generator_limit():
        flaw = f"the generator was the limit ({limit})"
    return Result(figures, [Target("completed / peak", completed.median / peak.median, ">=", 0.9, flaw)])


def offer(
    server: Server, workload: Workload, per_second: float, seconds: int
) -> tuple[open_loop.OpenLoop, list[float]]:
    """The run, and the server's resident MB in its middle and at its end."""
    resident: list[float] = []
    probes = [Timer(delay, lambda: resident.append(resident_mb(server.pid))) for delay in (seconds / 2, seconds)]
    schedule = open_loop.poisson_schedule(per_second, seconds)
    for probe in probes:
        probe.daemon = True
        probe.start()
    run = open_loop.run(server.port, workload.infer_path, workload.bodies(), schedule)
    probes[-1].join()
    return run, resident
