"""What 500 small models, each with its own weights, cost a server that watches them."""

import shutil
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing
from http.client import HTTPConnection
from pathlib import Path

from benchmarks import servers, workloads
from benchmarks.comparison import Plan, turns
from benchmarks.paths import BUILD
from benchmarks.processes import BOTH_CORES, Command, cpu_seconds, family
from benchmarks.results import Figure, Result, Target, ratio
from benchmarks.servers import HOST, JITNEY, Server, ServerError
from benchmarks.workloads import Workload

FEW, MANY = 10, 500
WIDTHS = [32, 64, 64, 10]
# The watch looks twice before it trusts what it saw, and threads that have nothing to do end.
SETTLE_SECONDS = 8
IDLE_SECONDS = 10
SCRAPES = 5
# Asking more often would be a good part of the CPU time that is measured.
READY_POLL_SECONDS = 0.25
READINGS = {"a scrape": "/metrics", "statistics": "/v2/models/stats"}


def many_models(plan: Plan, count: int = MANY) -> Result:
    few, many = make_models(FEW), make_models(count)
    programs: dict[str, tuple[Path, int | None]] = {"one process": (JITNEY, 0), "two workers": (JITNEY, 2)}
    ours = list(programs)
    if plan.baseline:
        programs["baseline"] = (plan.baseline, None)
    figures: dict[str, Figure] = {}
    for name in turns(list(programs), plan.rounds):
        for what, unit, value in measure(*programs[name], few, many):
            figures.setdefault(f"{name}: {what}", Figure(unit)).runs.append(value)
    targets = []
    for name in ours:
        targets += ratio(figures, f"{name}: CPU until ready", "baseline: CPU until ready", "<=", 1 / 3)
        bounds = {"more threads": len(BOTH_CORES), "idle CPU": 2} | {f"held by {each}": 50 for each in READINGS}
        for what, bound in bounds.items():
            targets.append(Target(f"{name}: {what}", figures[f"{name}: {what}"].median, "<=", bound))
    return Result(figures, targets)


def make_models(count: int) -> list[Workload]:
    folder = BUILD / f"{count}_watched_models"
    shutil.rmtree(folder, ignore_errors=True)
    made = []
    for number in range(count):
        version = folder / f"customer{number}" / "1"
        version.mkdir(parents=True)
        made.append(workloads.mlp(version / "model.onnx", WIDTHS, seed=number, requests=1))
    return made


def measure(
    program: Path, workers: int | None, few: list[Workload], many: list[Workload]
) -> Iterator[tuple[str, str, float]]:
    def watching(models: list[Workload]) -> AbstractContextManager[Server]:
        port = servers.free_port()
        command: Command = [program, "serve", models[0].model.parents[2], "--port", port, "--watch"]
        command = command if workers is None else [*command, "--workers", workers]
        return servers.serving("many-models", command, port, "/v2/health/ready", BOTH_CORES, READY_POLL_SECONDS)

    with watching(few) as server:
        use_each(server, few)
        time.sleep(SETTLE_SECONDS)
        threads_for_few = count_threads(server)
    with watching(many) as server:
        yield "CPU until ready", "s", cpu_seconds(server.pid)
        use_each(server, many)
        time.sleep(SETTLE_SECONDS)
        before = cpu_seconds(server.pid)
        time.sleep(IDLE_SECONDS)
        yield "idle CPU", "% of a core", (cpu_seconds(server.pid) - before) / IDLE_SECONDS * 100
        yield "threads", "threads", count_threads(server)
        yield "more threads", f"than for {FEW} models", count_threads(server) - threads_for_few
        for what, path in READINGS.items():
            yield f"held by {what}", "ms", 1e3 * max(longest_wait(server, many, path) for _ in range(SCRAPES))


def count_threads(server: Server) -> int:
    return sum(process.num_threads() for process in family(server.pid))


def use_each(server: Server, models: list[Workload]) -> None:
    """So that every model has new figures to report."""
    for model in models:
        infer(server, model)


def longest_wait(server: Server, models: list[Workload], path: str) -> float:
    """Of the probes and requests that are made, one after another, while `path` is read."""
    use_each(server, models)
    longest = 0.0
    with ThreadPoolExecutor(1) as reader:
        reading = reader.submit(ask, server, path)
        while not (longest and reading.done()):
            longest = max(longest, ask(server, "/v2/health/ready"), infer(server, models[0]))
        reading.result()
    return longest


def infer(server: Server, model: Workload) -> float:
    return ask(server, f"/v2/models/{model.model.parents[1].name}/infer", model.bodies[0].data)


def ask(server: Server, path: str, body: bytes | None = None) -> float:
    """The seconds that it took. Each call has its own connection, so that every front gets some."""
    started = time.perf_counter()
    with closing(HTTPConnection(HOST, server.port, timeout=servers.PATIENCE_SECONDS)) as connection:
        connection.request("POST" if body else "GET", path, body)
        reply = connection.getresponse()
        reply.read()
    if reply.status != 200:
        raise ServerError(f"{path} was answered with status {reply.status}")
    return time.perf_counter() - started
