"""Runs one batch so that a bad request fails alone."""

from collections.abc import Sequence

from jitney_runtime.batching.collate import Collator, Run
from jitney_runtime.datatypes import Tensors
from jitney_runtime.errors import DeviceError
from jitney_runtime.request import Result
from jitney_runtime.stats import RunTime


def execute(
    collator: Collator, run: Run, requests: Sequence[Tensors], rows: Sequence[int]
) -> tuple[Sequence[Result], list[RunTime]]:
    """A result for each request, and the runs that succeeded. Never raises.

    A failed batch is halved until the failure is one request's own, so no message can hold a neighbour's data. One bad
    request among n costs about 2 log2(n) more runs, and any number of them fewer than 2n.
    """
    try:
        answers, run_time = collator.run(run, requests, rows)
    except Exception as error:
        # The traceback would keep the whole batch's tensors alive.
        error.__traceback__ = None
        if len(requests) == 1:
            return [error], []
        if isinstance(error, DeviceError):
            return [DeviceError("the device failed while running this request's batch") for _ in requests], []
    else:
        return answers, [run_time]
    half = len(requests) // 2
    first, first_runs = execute(collator, run, requests[:half], rows[:half])
    second, second_runs = execute(collator, run, requests[half:], rows[half:])
    return [*first, *second], first_runs + second_runs
