"""Times several servers on one workload, in turns."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass

from benchmarks import servers, wrk
from benchmarks.bare import Bare
from benchmarks.processes import wait_until_idle
from benchmarks.results import Figure
from benchmarks.servers import Batching, Server
from benchmarks.workloads import Workload

CLIENTS = 64
WARM_UP_SECONDS = 1
CHECKED_REQUESTS = 16


@dataclass(frozen=True)
class Plan:
    servers: list[str]
    seconds: int
    rounds: int
    overload_seconds: int


def compare(workload: Workload, plan: Plan, batching: Batching, clients: int = CLIENTS) -> dict[str, Figure]:
    """Requests a second for each server, or its median latency if there is one client."""
    bare, figures, started = Bare(workload), {}, {}
    with ExitStack() as stack:
        for name in plan.servers:
            figures[name] = Figure("ms" if clients == 1 else "req/s")
            if name == "bare":
                figures[name].note = f"batch of {bare.batch_size}"
            else:
                started[name] = stack.enter_context(start(name, workload, batching))
                check_and_warm_up(started[name], workload, bare, clients)
        for name in turns(plan.servers, plan.rounds):
            figure = figures[name]
            if name == "bare":
                figure.runs.append(bare.per_second(bare.batch_size, plan.seconds))
            else:
                run = load(started[name], workload, clients, plan.seconds)
                figure.add(run.median_ms if clients == 1 else run.per_second, run.non_200, run.socket_errors)
    return figures


def turns(names: list[str], rounds: int) -> Iterator[str]:
    """Reverses every other round, so that a drift in the machine's speed favours no server."""
    for number in range(rounds):
        yield from reversed(names) if number % 2 else names


def start(name: str, workload: Workload, batching: Batching) -> AbstractContextManager[Server]:
    if name == "jitney":
        return servers.jitney(workload.model)
    if name == "fastapi":
        return servers.fastapi(workload)
    return {"mosec": servers.mosec, "triton": servers.triton}[name](workload, batching)


def check_and_warm_up(server: Server, workload: Workload, bare: Bare, clients: int) -> None:
    requests = workload.requests[:CHECKED_REQUESTS]
    server.check(workload.infer_path, requests, [bare.answer(request) for request in requests])
    load(server, workload, clients, WARM_UP_SECONDS)


def load(server: Server, workload: Workload, clients: int, seconds: int) -> wrk.ClosedLoop:
    run = wrk.run(server.url(workload.infer_path), workload.bodies(), clients, seconds)
    # The requests that wrk abandons would otherwise take the core from the next run.
    wait_until_idle(server.pid)
    return run
