"""What front processes gain, and how many of them one engine process could keep up with."""

import os

import psutil

from benchmarks import servers, workloads
from benchmarks.bare import Bare
from benchmarks.comparison import CLIENTS, Plan, check_and_warm_up, load, throughputs
from benchmarks.paths import BUILD
from benchmarks.processes import BOTH_CORES, LOAD_CORE, cpu_seconds, family, pinned
from benchmarks.results import Figure, Result, ratio
from benchmarks.servers import Server, ServerError

# CPU time is counted in ticks of 10 ms, and the engine's share of a run is small.
FRONT_COST_LENGTH = 3


def two_workers(plan: Plan) -> Result:
    """The server and the load may each use both cores."""
    workload = workloads.records(BUILD)
    with (
        pinned(*BOTH_CORES),
        servers.jitney(workload.model, cores=BOTH_CORES, name="0-workers", workers=0) as alone,
        servers.jitney(workload.model, cores=BOTH_CORES, name="2-workers", workers=2) as helped,
    ):
        figures = throughputs({"0 workers": (alone, workload), "2 workers": (helped, workload)}, plan)
    return Result(figures, ratio(figures, "2 workers", "0 workers", ">=", 1.5))


def front_cost(plan: Plan) -> Result:
    """The model's time is by the wall clock. So that it holds no other process's, the engine has a core to itself."""
    workload = workloads.small_mlp(BUILD)
    figures = {name: Figure("us a request") for name in ("front", "engine", "model")}
    figures["engine"].note = "without the model"
    with servers.jitney(workload.model, workers=1) as server:
        for thread in child(server.pid, "front").threads():
            os.sched_setaffinity(thread.id, [LOAD_CORE])
        check_and_warm_up(server, workload, Bare(workload), CLIENTS)
        for _ in range(plan.rounds):
            before = seconds_spent(server)
            run = load(server, workload, CLIENTS, FRONT_COST_LENGTH * plan.seconds)
            if not run.completed:
                raise ServerError(f"jitney completed no request from {CLIENTS} clients")
            for name, seconds in seconds_spent(server).items():
                figures[name].add((seconds - before[name]) * 1e6 / run.completed, run)
    if figures["engine"].median <= 0:
        figures["engine"].flaw = "the model's time was more than the engine's CPU time"
    return Result(figures, ratio(figures, "front", "engine", ">=", 5))


def seconds_spent(server: Server) -> dict[str, float]:
    model = server.metric("jitney_compute_duration_seconds_sum")
    front, engine = child(server.pid, "front"), child(server.pid, "engine")
    return {"front": cpu_seconds(front.pid), "engine": cpu_seconds(engine.pid) - model, "model": model}


def child(pid: int, role: str) -> psutil.Process:
    """The one descendant whose command line ends in that word."""
    found = [process for process in family(pid)[1:] if process.cmdline()[-1:] == [role]]
    if len(found) != 1:
        raise ServerError(f'jitney should have one child whose command line ends in "{role}", and has {len(found)}')
    return found[0]
