"""The load generator: when each request is sent."""

import asyncio
import gc
import resource
import signal
import time
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np
import uvloop

from jitney.bench.endpoint import PATIENCE_SECONDS, Body, Endpoint
from jitney.bench.pool import Pool
from jitney.bench.tally import Tally

MAX_CONNECTIONS = 12_000
MAX_SPARE_CONNECTIONS = 1024
SPARE_SECONDS = 0.05
MAX_OVERRUN_SECONDS = 1
SENT_AT_ONCE = 16
TIMER_ERROR_SECONDS = 0.002
NAP_SECONDS = 50e-6


def closed_loop(endpoint: Endpoint, bodies: Sequence[Body], clients: int, seconds: float) -> Tally:
    """Each client sends its next request when its last is answered."""
    pool = Pool(endpoint, bodies, Tally(seconds))

    def send_another() -> None:
        if (now := pool.now()) < seconds:
            pool.send(now)

    async def run() -> None:
        await pool.start(clients)
        pool.on_done = send_another
        busy_before = time.thread_time()
        for _ in range(clients):
            pool.send(pool.now())
        await _wait_until(pool, seconds)
        pool.tally.busy_share = (time.thread_time() - busy_before) / pool.now()
        await pool.finish(PATIENCE_SECONDS)

    _run(run())
    return pool.tally


def open_loop(
    endpoint: Endpoint,
    bodies: Sequence[Body],
    schedule: Sequence[float],
    seconds: float,
    patience: float = PATIENCE_SECONDS,
    max_connections: int = MAX_CONNECTIONS,
) -> Tally:
    """Requests leave at the schedule's times, however slowly they are answered."""
    pool = Pool(endpoint, bodies, tally := Tally(seconds))
    # Opened beforehand, or the connecting of the first requests would be the 99th percentile.
    spare = min(32 + round(len(schedule) / seconds * SPARE_SECONDS), MAX_SPARE_CONNECTIONS)

    async def run() -> None:
        await pool.start(min(spare, max_connections, len(schedule)))
        for number, planned in enumerate(schedule):
            await _wait_until(pool, planned)
            if pool.in_flight >= max_connections or (now := pool.now()) > seconds + MAX_OVERRUN_SECONDS:
                tally.unsent += 1
            else:
                tally.sent_late_by.append(now - planned)
                pool.send(planned)
            if number % SENT_AT_ONCE == 0:
                await asyncio.sleep(0)  # replies are read even while the schedule is behind
        await pool.finish(patience)

    _run(run())
    return tally


def poisson_schedule(per_second: float, seconds: float) -> list[float]:
    moments = np.random.default_rng(0).uniform(0, seconds, max(1, round(per_second * seconds)))
    return sorted(moments.tolist())


def allow_many_connections() -> None:
    """Raises the limit on open files, for this process and the servers that it starts."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * MAX_CONNECTIONS if hard == resource.RLIM_INFINITY else hard
    with suppress(ValueError):  # macOS has a lower limit than it admits to
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


async def _wait_until(pool: Pool, moment: float) -> None:
    """The loop's timers count whole milliseconds, so the end of a wait is a series of naps."""
    while (wait := moment - pool.now()) > 0:
        await asyncio.sleep(wait - TIMER_ERROR_SECONDS if wait > 2 * TIMER_ERROR_SECONDS else 0)
        if moment - pool.now() > 2 * NAP_SECONDS:  # the kernel lets a nap run twice as long
            time.sleep(NAP_SECONDS)


def _run(load: Coroutine[None, None, None]) -> None:
    gc.disable()  # a collection would count as the server's latency
    try:
        with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
            loop = runner.get_loop()
            task = loop.create_task(load)
            with _signals_held(task):
                loop.run_until_complete(task)
    finally:
        gc.enable()


@contextmanager
def _signals_held(task: asyncio.Task[None]) -> Iterator[None]:
    """A signal cancels the task and is handled afterwards, as the parser would swallow its handler's exception."""
    held = []

    def hold(number: int, _: object) -> None:
        held.append(number)
        task.get_loop().call_soon_threadsafe(task.cancel)

    endings = [each for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if callable(signal.getsignal(each))]
    before = {ending: signal.signal(ending, hold) for ending in endings}
    try:
        yield
    finally:
        for ending, handler in before.items():
            signal.signal(ending, handler)
        if held:
            signal.raise_signal(held[0])
