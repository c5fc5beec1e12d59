"""What ten times the clients, the body or the models does to the server's CPU time for each unit of work."""

import shutil
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from benchmarks import servers, workloads
from benchmarks.bare import Bare
from benchmarks.comparison import CLIENTS, Plan, check_and_warm_up, load, turns
from benchmarks.paths import BUILD
from benchmarks.processes import cpu_seconds
from benchmarks.results import Figure, Result, ratio
from benchmarks.servers import ServerError
from benchmarks.workloads import Workload

MAX_GROWTH = 1.3


class Case(NamedTuple):
    served: Path
    workload: Workload
    clients: int = CLIENTS
    units_a_request: float = 1


def clients(plan: Plan) -> Result:
    workload = workloads.small_mlp(BUILD)
    cases = {f"{count} clients": Case(workload.model, workload, count) for count in (CLIENTS, 10 * CLIENTS)}
    return growth(cases, "us a request", plan)


def body_size(plan: Plan) -> Result:
    """Two steps, as small and large bodies take different paths through the server."""
    cases = {}
    for height in (5, 50, 500):
        workload = workloads.channel_means(BUILD, (3, height, 100))
        kilobytes = mean(len(body.data) for body in workload.bodies) / 1e3
        cases[f"{kilobytes:,.0f} kB"] = Case(workload.model, workload, units_a_request=kilobytes)
    return growth(cases, "us a kB", plan)


def models(plan: Plan) -> Result:
    """One model gets all the load. Spreading it would measure smaller batches, and not the cost of holding models."""
    workload, cases = workloads.small_mlp(BUILD), {}
    for count in (5, 50):
        folder = BUILD / f"{count}_models"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for name in [workload.model.name, *(f"other{number}.onnx" for number in range(1, count))]:
            shutil.copy(workload.model, folder / name)
        cases[f"{count} models"] = Case(folder, workload)
    return growth(cases, "us a request", plan)


def growth(cases: dict[str, Case], unit: str, plan: Plan) -> Result:
    """Holds each case to the one before it."""
    figures, started = {name: Figure(unit) for name in cases}, {}
    with ExitStack() as stack:
        for name, case in cases.items():
            started[name] = stack.enter_context(servers.jitney(case.served))
            check_and_warm_up(started[name], case.workload, Bare(case.workload), case.clients)
        for name in turns(list(cases), plan.rounds):
            case, server = cases[name], started[name]
            before = cpu_seconds(server.pid)
            run = load(server, case.workload, case.clients, plan.seconds)
            if not run.completed:
                raise ServerError(f"jitney completed no request with {name}")
            microseconds = (cpu_seconds(server.pid) - before) * 1e6
            figures[name].add(microseconds / run.completed / case.units_a_request, run)
    steps = pairwise(cases)
    return Result(figures, [each for small, large in steps for each in ratio(figures, large, small, "<=", MAX_GROWTH)])
