"""What is counted and said about a pipeline's steps, whether requests pass them alone or as a stack."""

from time import monotonic

from jitney_runtime.core.errors import JitneyError, quote
from jitney_runtime.core.stats import ModelStats, RunTime
from jitney_runtime.pipelines.wiring import Step


def count_failure(step: Step, stats: ModelStats, started: float, error: Exception) -> Exception:
    """Gives the error as its caller should hear it."""
    stats.as_step.failures += 1
    stats.as_step.failure_seconds += monotonic() - started
    return type(error)(f"step {quote(step.name)}: {error}") if isinstance(error, JitneyError) else error


def count_successes(stats: ModelStats, started: float, spent: RunTime, callers: int = 1) -> None:
    """Adds the step's time to what each of them has `spent`."""
    stats.as_step.successes += callers
    stats.as_step.success_seconds += (monotonic() - started) * callers
    # An engine records a run just before it gives that run's answers.
    collate, compute, split = stats.last_seconds
    spent.collate += collate
    spent.compute += compute
    spent.split += split


def count_arrivals(stats: ModelStats, spent: RunTime, callers: int = 1) -> None:
    """The steps' own statistics have the queues and the batches. Here, as in Triton, a request is one run."""
    stats.queue_seconds.observe(0, callers)
    for _ in range(callers):
        stats.record(spent)
