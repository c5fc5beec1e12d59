"""Keeps every GPU at rest while a CUDA graph is captured.

onnxruntime captures in CUDA's global mode: an allocation, a free or a wait on any thread, for any GPU, spoils it.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Gate:
    """Many may pass at once, or one alone. Nobody may enter twice."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._inside = 0
        # Held by whoever is alone or waits to be. Newcomers queue behind it, so traffic cannot starve a capture.
        self._entrance = threading.Lock()

    @contextmanager
    def shared(self) -> Iterator[None]:
        with self._entrance, self._changed:
            self._inside += 1
        try:
            yield
        finally:
            with self._changed:
                self._inside -= 1
                self._changed.notify()

    @contextmanager
    def alone(self) -> Iterator[None]:
        with self._entrance:
            with self._changed:
                self._changed.wait_for(lambda: not self._inside)
            yield
