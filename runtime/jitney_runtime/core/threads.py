"""The one way that work reaches another thread."""

import asyncio
import contextlib
import ctypes
import gc
import math
import queue
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

IDLE_SECONDS = 2.0
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


class Threads:
    """Starts a thread when none is free, and ends those that stay idle.

    Unlike an executor's, these never keep the process from ending, and a task costs no future and no process-wide lock.
    """

    def __init__(self, name: str, most: float = math.inf, idle_seconds: float | None = IDLE_SECONDS) -> None:
        self._name = name
        self._most = most
        self._idle_seconds = idle_seconds
        self._tasks: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._threads = 0
        self._unfinished = 0

    def start(self, task: Callable[[], object]) -> None:
        """`task` must not raise."""
        with self._lock:
            self._unfinished += 1
            needs_another = self._threads < min(self._unfinished, self._most)
            self._threads += needs_another
        self._tasks.put(task)
        if needs_another:
            threading.Thread(target=self._work, name=self._name, daemon=True).start()

    def call(self, work: Callable[[], T]) -> T:
        """Blocks until it is done."""
        outcomes: queue.SimpleQueue[_Outcome] = queue.SimpleQueue()
        self.start(lambda: outcomes.put(_Outcome(work)))
        result: T = outcomes.get().take()
        return result

    def run(self, work: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
        """For the event loop. Cancelling the future drops work that has not started."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[T] = loop.create_future()
        # A future keeps its error's traceback, which leads back to `task`. So `task` must let go of the future.
        unsettled = [future]

        def task() -> None:
            if not unsettled[0].cancelled():
                outcome = _Outcome(work, *arguments)
                with contextlib.suppress(RuntimeError):  # the loop has closed
                    loop.call_soon_threadsafe(outcome.settle, unsettled.pop())

        self.start(task)
        return future

    def _work(self) -> None:
        while True:
            try:
                self._tasks.get(timeout=self._idle_seconds)()
            except queue.Empty:
                with self._lock:
                    if self._unfinished < self._threads:
                        self._threads -= 1
                        return
            else:
                with self._lock:
                    self._unfinished -= 1


class _Outcome:
    """It lets go of an error as it passes it on: the traceback leads back here, and a cycle would keep a whole body."""

    def __init__(self, work: Callable[..., Any], *arguments: Any) -> None:
        self._value, self._errors = None, list[BaseException]()
        try:
            self._value = work(*arguments)
        except BaseException as error:
            self._errors.append(error)

    def take(self) -> Any:
        if self._errors:
            raise self._errors.pop()
        return self._value

    def settle(self, future: "asyncio.Future[Any]") -> None:
        if future.cancelled():
            self._errors.clear()
        elif self._errors:
            future.set_exception(self._errors.pop())
        else:
            future.set_result(self._value)


def tune_interpreter() -> None:
    """For a process that serves, once its imports are done."""
    # What exists now lives for good. Leaving it out of collections cuts the slowest requests' latency.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
    # The loop gives up the GIL at every read, and waits this long for it while a thread decodes. The default is 5 ms.
    sys.setswitchinterval(0.001)
    # Left alone, glibc comes to keep 64 MiB of freed bodies for each thread. Blocks over 4 MiB now go straight back.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_MMAP_THRESHOLD, 2**22)
        mallopt(M_TRIM_THRESHOLD, 2**23)


# For models' batches, loads and whatever else must not wait for other work.
background = Threads("jitney-work")
