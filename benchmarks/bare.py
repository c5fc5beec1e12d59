"""onnxruntime with no server around it, on the servers' core."""

import time
from functools import cached_property

import numpy as np

from benchmarks.peers.session import Tensors, open_session
from benchmarks.processes import SERVER_CORE, pinned
from benchmarks.workloads import Workload

BATCH_SIZES = [1, 2, 4, 8, 16, 32, 64, 128, 256]
SIZES_TRIED = 6
TRIAL_SECONDS = 0.2


class Bare:
    def __init__(self, workload: Workload) -> None:
        self.session = open_session(workload.model)
        self.requests = workload.requests

    def answer(self, request: Tensors) -> Tensors:
        names = [output.name for output in self.session.get_outputs()]
        return dict(zip(names, self.session.run(names, request), strict=True))

    def per_second(self, batch_size: int, seconds: float) -> float:
        """Requests a second over whole passes, so that every request has the same weight."""
        groups = [self.requests[start : start + batch_size] for start in range(0, len(self.requests), batch_size)]
        batches = [{name: np.concatenate([row[name] for row in group]) for name in group[0]} for group in groups]
        with pinned(SERVER_CORE):
            done, started = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - started) < seconds:
                for batch in batches:
                    self.session.run(None, batch)
                done += len(self.requests)
        return done / elapsed

    @cached_property
    def batch_size(self) -> int:
        """The fastest one; or 1 where the requests' shapes differ."""
        if len({tuple(array.shape for array in request.values()) for request in self.requests}) > 1:
            return 1
        sizes = [size for size in BATCH_SIZES if size <= len(self.requests)][-SIZES_TRIED:]
        # The better of two trials, as the first at each size pays for its buffers.
        return max(sizes * 2, key=lambda size: self.per_second(size, TRIAL_SECONDS))
