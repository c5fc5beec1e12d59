"""One step of load after another, and what each measured."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from jitney.bench import load
from jitney.bench.endpoint import Body
from jitney.bench.remote_model import RemoteModel
from jitney.bench.tally import Tally

DEFAULT_CLIENTS = (1, 2, 4, 8, 16, 32, 64, 128)
DEFAULT_SECONDS = 3
WARM_UP_SHARE = 0.25


@dataclass(frozen=True)
class Load:
    """A number of clients, or else a rate of arrivals."""

    concurrency: int | None = None
    rate: float | None = None

    def __str__(self) -> str:
        if self.rate is not None:
            return f"{self.rate:,g} a second"
        return "1 client" if self.concurrency == 1 else f"{self.concurrency:,} clients"


@dataclass(frozen=True)
class Failure:
    status: int | None  # None where no answer came
    count: int
    first_reason: str


@dataclass(frozen=True)
class Step:
    load: Load
    completed: int
    requests_per_second: float
    p50_ms: float
    p99_ms: float
    mean_batch_size: float | None
    failures: list[Failure]
    unsent: int
    generator_limit: str | None


def sweep(
    model: RemoteModel,
    bodies: Sequence[Body],
    loads: Sequence[Load],
    seconds: float,
    deadline: float,
    say: Callable[[str], None],
) -> Iterator[Step]:
    """Takes no step but the first if it might end after `deadline`, a time on the monotonic clock."""
    last_step_seconds = 0.0
    load.closed_loop(model.infer, bodies, 1, min(1, seconds * WARM_UP_SHARE))
    for number, each in enumerate(loads, 1):
        step_started = time.monotonic()
        # Twice the clients can take twice as long to be answered.
        if number > 1 and step_started + 2 * last_step_seconds > deadline:
            say(f"Stopping before {each} to keep the run short; --concurrency goes further.")
            return
        say(f"[{number}/{len(loads)}] {each}")
        yield _measure(model, bodies, each, seconds)
        last_step_seconds = time.monotonic() - step_started


def _measure(model: RemoteModel, bodies: Sequence[Body], offered: Load, seconds: float) -> Step:
    before = model.rows_and_batches()
    if offered.rate is not None:
        tally = load.open_loop(model.infer, bodies, load.poisson_schedule(offered.rate, seconds), seconds)
    else:
        tally = load.closed_loop(model.infer, bodies, offered.concurrency or 1, seconds)
    return Step(
        offered,
        len(tally.latencies),
        tally.per_second,
        tally.latency_ms(50),
        tally.latency_ms(99),
        _mean_batch_size(before, before and model.rows_and_batches()),
        _failures(tally),
        tally.unsent,
        tally.generator_limit() or None,
    )


def _mean_batch_size(before: tuple[int, int] | None, after: tuple[int, int] | None) -> float | None:
    if before is None or after is None:
        return None
    rows, batches = after[0] - before[0], after[1] - before[1]
    return rows / batches if rows >= batches > 0 else None


def _failures(tally: Tally) -> list[Failure]:
    counts = [*sorted(tally.statuses.items()), (None, tally.unanswered)]
    return [Failure(status, count, tally.reasons[status]) for status, count in counts if count]
