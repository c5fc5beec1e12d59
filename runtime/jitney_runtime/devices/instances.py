"""Several copies of a model behind one runner, so that one queue feeds them all."""

import threading
from collections.abc import Sequence

from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.devices.runners import Runner


class Instances:
    def __init__(self, runners: Sequence[Runner]) -> None:
        self.runners = list(runners)
        self.depth = sum(runner.depth for runner in runners)
        self._load = [0] * len(runners)
        self._lock = threading.Lock()

    def run(self, inputs: Tensors) -> Tensors:
        with self._lock:
            # An idle copy if there is one, else one that can stage a second batch.
            chosen = min(range(len(self._load)), key=lambda index: self._load[index] / self.runners[index].depth)
            self._load[chosen] += 1
        try:
            return self.runners[chosen].run(inputs)
        finally:
            with self._lock:
                self._load[chosen] -= 1
