"""Times several servers on one workload, in turns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks import grpc_calls, servers, wrk
from benchmarks.bare import Bare
from benchmarks.processes import ONE_CORE, wait_until_idle
from benchmarks.results import ClosedLoop, Figure
from benchmarks.servers import PeerSettings, Server
from benchmarks.workloads import Workload
from jitney.bench.load import closed_loop

CLIENTS = 64
WARM_UP_SECONDS = 1
TRIAL_SECONDS = 1
CHECKED_REQUESTS = 16
TUNED_PEERS = ("mosec", "triton")

# Both peers are fastest with every client in one batch. A full batch leaves at once, so the wait only has to be
# long enough for it to fill.
FULL_BATCHES = PeerSettings(max_rows=CLIENTS, wait_ms=20)
NO_BATCHES = PeerSettings(max_rows=1, wait_ms=0)


@dataclass(frozen=True)
class Plan:
    servers: list[str]
    seconds: int
    rounds: int
    overload_seconds: int
    baseline: Path | None = None  # another checkout's `jitney` program

    def only(self, *names: str) -> "Plan":
        return replace(self, servers=[name for name in self.servers if name in names])


def compare(
    workload: Workload,
    plan: Plan,
    candidates: Sequence[PeerSettings],
    clients: int = CLIENTS,
    cores: Sequence[int] = ONE_CORE,
) -> dict[str, Figure]:
    """Requests a second for each server, or its median latency if there is one client."""
    bare, figures = Bare(workload), {name: Figure("ms" if clients == 1 else "req/s") for name in plan.servers}

    def slowness(server: Server) -> float:
        return -load(server, workload, clients, TRIAL_SECONDS).per_second

    peers = [name for name in plan.servers if name in TUNED_PEERS]
    settings = {peer: best_settings(peer, workload, candidates, slowness, cores) for peer in peers}
    for name, figure in figures.items():
        figure.note = f"batch of {bare.batch_size}" if name == "bare" else str(settings.get(name, ""))
    names = [name for name in plan.servers if name != "bare"]
    with all_started(names, workload, settings, clients, cores, plan.baseline) as started:
        for name in turns(plan.servers, plan.rounds):
            if name == "bare":
                figures[name].runs.append(bare.per_second(bare.batch_size, plan.seconds))
            else:
                run = load(started[name], workload, clients, plan.seconds)
                figures[name].add(run.median_ms if clients == 1 else run.per_second, run)
    return figures


def throughputs(cases: Mapping[str, tuple[Server, Workload]], plan: Plan) -> dict[str, Figure]:
    """Requests a second for servers that are already running, each with its own workload."""
    figures = {name: Figure("req/s") for name in cases}
    for server, workload in cases.values():
        check_and_warm_up(server, workload, Bare(workload), CLIENTS)
    for name in turns(list(cases), plan.rounds):
        server, workload = cases[name]
        run = load(server, workload, CLIENTS, plan.seconds)
        figures[name].add(run.per_second, run)
    return figures


def turns(names: list[str], rounds: int) -> Iterator[str]:
    """Reverses every other round, so that a drift in the machine's speed favours no server."""
    for number in range(rounds):
        yield from reversed(names) if number % 2 else names


def best_settings(
    peer: str,
    workload: Workload,
    candidates: Sequence[PeerSettings],
    cost: Callable[[Server], float],
    cores: Sequence[int] = ONE_CORE,
) -> PeerSettings:
    """The candidate of the lowest cost; the first, among equals."""

    def trial(settings: PeerSettings) -> float:
        with start(peer, workload, settings, cores) as server:
            closed_loop(server.endpoint(workload), workload.bodies, settings.max_rows, WARM_UP_SECONDS / 4)
            return cost(server)

    return min(candidates, key=trial) if len(candidates) > 1 else candidates[0]


@contextmanager
def all_started(
    names: list[str],
    workload: Workload,
    settings: Mapping[str, PeerSettings],
    clients: int = CLIENTS,
    cores: Sequence[int] = ONE_CORE,
    baseline: Path | None = None,
) -> Iterator[dict[str, Server]]:
    bare, started = Bare(workload), {}
    with ExitStack() as stack:
        for name in names:
            started[name] = stack.enter_context(start(name, workload, settings.get(name, NO_BATCHES), cores, baseline))
            check_and_warm_up(started[name], workload, bare, clients)
        yield started


def start(
    name: str, workload: Workload, settings: PeerSettings, cores: Sequence[int], baseline: Path | None = None
) -> AbstractContextManager[Server]:
    if name == "jitney":
        return servers.jitney(workload.model, cores=cores, grpc=workload.protocol == "grpc")
    if name == "baseline":
        assert baseline is not None
        return servers.jitney(workload.model, cores=cores, name=name, program=baseline)
    if name == "fastapi":
        return servers.fastapi(workload)
    return {"mosec": servers.mosec, "triton": servers.triton}[name](workload, settings, cores)


def check_and_warm_up(server: Server, workload: Workload, bare: Bare, clients: int) -> None:
    server.check(workload, [bare.answer(request) for request in workload.requests[:CHECKED_REQUESTS]])
    load(server, workload, clients, WARM_UP_SECONDS)


def load(server: Server, workload: Workload, clients: int, seconds: int) -> ClosedLoop:
    """wrk abandons what is in flight at the end. For a slow model that is much of the run, so it gets our own load."""
    if workload.protocol == "grpc":
        return grpc_load(server, workload, clients, seconds)
    endpoint = server.endpoint(workload)
    if workload.is_quick:
        run = wrk.run(endpoint.url, [body.data for body in workload.bodies], clients, seconds)
        wait_until_idle(server.pid)  # or the abandoned requests would take the core from the next run
        return run
    tally = closed_loop(endpoint, workload.bodies, clients, seconds)
    completed, median_ms = len(tally.latencies), tally.latency_ms(50)
    return ClosedLoop(
        completed, tally.per_second, median_ms, tally.statuses.total(), tally.unanswered, tally.busy_share
    )


def grpc_load(server: Server, workload: Workload, clients: int, seconds: int) -> ClosedLoop:
    """h2load sends one message again and again, and cannot see gRPC's errors. The server's own count shows them."""
    before = server.successes(workload)
    run = grpc_calls.run(
        server.grpc_address, grpc_calls.encode(workload.model.stem, workload.requests[0]), clients, seconds
    )
    wait_until_idle(server.pid)
    # The server may also have finished the calls that were abandoned at the end.
    completed = min(run.completed, server.successes(workload) - before)
    failed = run.non_200 + run.completed - completed
    return replace(run, completed=completed, per_second=completed / seconds, non_200=failed)
