"""Stops a run that passes its time limit. onnxruntime looks for the stop between nodes, so one long node ignores it."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from onnxruntime import RunOptions

from jitney_runtime.core.errors import RunStoppedError
from jitney_runtime.core.threads import IDLE_SECONDS, background
from jitney_runtime.devices.device import Device

SCAN_SECONDS = 0.05

# A run that ignores the stop is stuck once it has gone on for as long again, within these bounds.
GRACE_SECONDS = (1, 10)

T = TypeVar("T")


class Work(NamedTuple):
    """A call into onnxruntime that may never return."""

    words: str  # what to say if it is stuck
    device: Device | None  # the one that it keeps others from
    owner: object
    give_up: Callable[[], None] = lambda: None


# Whoever will answer for the sessions that this thread creates.
owner: ContextVar[object] = ContextVar("owner", default=None)
# With the time from which each counts as stuck.
_doubtful: dict[object, tuple[float, Work]] = {}

# By deadline and options. Whoever pops a run decides its fate, so a run needs no lock.
_running: dict[tuple[float, RunOptions], "TimedRuns"] = {}
_last_stops: WeakKeyDictionary[Device, float] = WeakKeyDictionary()
_is_watching = False
_starting_or_ending = threading.Lock()


class TimedRuns:
    """Lends each run options of its own. Those that were told to stop are never lent again, so no other run stops."""

    def __init__(self, device: Device, limit: float, make_options: Callable[[], RunOptions]) -> None:
        self._device = device
        self._limit = limit
        self._make_options = make_options
        self._spare = [make_options()]
        self.grace = min(max(limit, GRACE_SECONDS[0]), GRACE_SECONDS[1])
        words = f"a trial run passed {limit:g} s, the limit that --max-run-seconds sets, and could not be stopped"
        self.work = Work(words, device, owner.get())

    def run(self, session_run: Callable[[Any, Any, RunOptions], T], first: Any, second: Any) -> T:
        """Raises RunStoppedError. Call it inside `Device.call`, so that the wait for a turn is not timed.

        It takes exactly two arguments because `*arguments` would double its cost.
        """
        try:
            options = self._spare.pop()
        except IndexError:
            options = self._make_options()
        run = (monotonic() + self._limit, options)
        _running[run] = self
        try:
            if not _is_watching:
                _start_watching()
            return session_run(first, second, options)
        except Exception as error:
            if run in _running:
                raise
            raise RunStoppedError(
                f"the run was stopped after {self._limit:g} s, the limit that --max-run-seconds sets; "
                "ask for less work, or raise the limit"
            ) from error
        finally:
            if _running.pop(run, None):
                self._spare.append(options)
            else:
                _doubtful.pop(run, None)
                _last_stops[self._device] = monotonic()


@contextmanager
def expecting(work: Work, seconds: float) -> Iterator[None]:
    """For work that nothing can stop. It counts as stuck after so long."""
    key = object()
    _doubtful[key] = (monotonic() + seconds, work)
    try:
        yield
    finally:
        del _doubtful[key]


def stuck_work() -> list[Work]:
    now = monotonic()
    return [work for deadline, work in _doubtful.copy().values() if deadline <= now]


def last_stop(devices: Iterable[Device]) -> float:
    """When a run that had passed its limit last let go of one of these."""
    return max(_last_stops.get(device, -math.inf) for device in devices)


def _start_watching() -> None:
    global _is_watching
    with _starting_or_ending:
        if not _is_watching:
            _is_watching = True
            background.start(_watch)


def _watch() -> None:
    global _is_watching
    last_busy = monotonic()
    while True:
        time.sleep(SCAN_SECONDS)
        now = monotonic()
        for run, runs in _running.copy().items():
            deadline, options = run
            last_busy = now
            if deadline <= now:
                _doubtful[run] = (now + runs.grace, runs.work)  # first, or a run that ends now would leave it behind
                if _running.pop(run, None):
                    options.terminate = True
                else:
                    _doubtful.pop(run, None)
        if now - last_busy > IDLE_SECONDS:
            with _starting_or_ending:
                # A run enters the dict and then reads the flag. In the opposite order, one of the two sees the other.
                _is_watching = False
                if not _running:
                    return
                _is_watching = True
