"""The threads that run a model's batches."""

import queue
import threading
from collections.abc import Callable


class Workers:
    """Leaner than an executor, whose future and lock for each call show in a small model's latency."""

    def __init__(self, count: int) -> None:
        self._tasks: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._threads = [
            threading.Thread(target=_work, args=(self._tasks,), name="jitney-model", daemon=True) for _ in range(count)
        ]
        for thread in self._threads:
            thread.start()

    def start(self, task: Callable[[], None]) -> None:
        self._tasks.put(task)

    def stop(self) -> None:
        """The threads end once the tasks already started are done."""
        for _ in self._threads:
            self._tasks.put(None)

    def join(self) -> None:
        for thread in self._threads:
            thread.join()


def _work(tasks: "queue.SimpleQueue[Callable[[], None] | None]") -> None:
    while task := tasks.get():
        task()
        del task  # or its tensors would stay until the next one
