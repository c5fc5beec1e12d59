"""The GPUs' use, memory and power, as NVIDIA's management library reports them."""

import functools
from collections.abc import Callable
from typing import Any

from jitney_runtime.core.stats import GpuReading


def read_gpus() -> list[GpuReading]:
    """Empty without the `cuda` extra or a driver."""
    nvml = _started()
    if nvml is None:
        return []

    def ask(question: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return question(*arguments)
        except nvml.NVMLError:
            return None

    readings = []
    for index in range(ask(nvml.nvmlDeviceGetCount) or 0):
        if (gpu := ask(nvml.nvmlDeviceGetHandleByIndex, index)) is None:
            continue
        use, memory = ask(nvml.nvmlDeviceGetUtilizationRates, gpu), ask(nvml.nvmlDeviceGetMemoryInfo, gpu)
        milliwatts = ask(nvml.nvmlDeviceGetPowerUsage, gpu)
        readings.append(
            GpuReading(
                ask(nvml.nvmlDeviceGetUUID, gpu) or str(index),
                use and use.gpu / 100,
                memory and memory.used,
                memory and memory.total,
                milliwatts and milliwatts / 1000,
            )
        )
    return readings


@functools.cache
def _started() -> Any:
    try:
        import pynvml
    except ImportError:
        return None
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    return pynvml
