"""Pinning, starting, measuring and stopping a process with all its children."""

import os
import resource
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.paths import ROOT

LOAD_CORE, SERVER_CORE = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))
ONE_CORE, BOTH_CORES = (SERVER_CORE,), (LOAD_CORE, SERVER_CORE)
STOP_SECONDS = 5
SETTLE_SECONDS = 3
Command = Sequence[str | Path | int]


@contextmanager
def pinned(*cores: int) -> Iterator[None]:
    """Keeps this thread on those cores. Processes started meanwhile stay there for life, as do their children."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextmanager
def running(command: Command, cores: Sequence[int], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    # The parent-death signal covers the one exit that skips `finally`: SIGKILL.
    arguments = ["setpriv", "--pdeathsig", "TERM", *map(str, command)]
    with pinned(*cores), log.open("wb") as output:
        process = subprocess.Popen(arguments, cwd=ROOT, stdout=output, stderr=output, start_new_session=True)
    try:
        yield process
    finally:
        try:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(STOP_SECONDS)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def family(pid: int) -> list[psutil.Process]:
    parent = psutil.Process(pid)
    return [parent, *parent.children(recursive=True)]


def resident_mb(pid: int) -> float:
    return sum(process.memory_info().rss for process in family(pid)) / 1e6


def cpu_seconds(pid: int) -> float:
    return sum(times.user + times.system for times in (process.cpu_times() for process in family(pid)))


def finished_children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def wait_until_idle(pid: int) -> None:
    for _ in range(SETTLE_SECONDS * 10):
        before = cpu_seconds(pid)
        time.sleep(0.1)
        if cpu_seconds(pid) - before < 0.015:
            return
