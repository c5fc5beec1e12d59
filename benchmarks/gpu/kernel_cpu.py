"""Runs and times the CPU kernels through onnxruntime, on one thread."""

from functools import partial

import numpy as np

from benchmarks.gpu.kernel_case import Case, open_session
from benchmarks.gpu.kernel_clock import median_seconds

COPY_BYTES = 128 << 20


def time_beside_rival(case: Case) -> tuple[float, float]:
    """Checks the kernel's answer, then gives the seconds that it and its rival take."""
    ours = partial(open_session(case.model()).run, None, case.inputs)
    case.check(ours())
    seconds, rival_seconds = median_seconds(ours, case.rivals["cpu"].prepare(case))
    return seconds, rival_seconds


class Cpu:
    name = "CPU, one thread"

    def copy_bandwidth(self) -> float:
        source = np.ones(COPY_BYTES, np.uint8)
        return 2 * COPY_BYTES / median_seconds(partial(np.copyto, np.empty_like(source), source))[0]

    def measure(self, case: Case) -> tuple[float, str]:
        seconds, rival_seconds = time_beside_rival(case)
        return seconds, f", {rival_seconds / seconds:.1f}x the speed of {case.rivals['cpu'].name}"
