"""Asks the NVIDIA driver what it has. Importing this needs the `cuda` extra."""

from typing import Any

from cuda.bindings import driver

from jitney_runtime.core.errors import DeviceError


def _checked(result: tuple[Any, ...]) -> Any:
    status, *values = result
    if status != driver.CUresult.CUDA_SUCCESS:
        raise DeviceError(f"the CUDA driver reports {status.name}")
    return values[0] if values else None


def driver_version() -> tuple[int, int]:
    """The newest CUDA that the driver runs."""
    try:
        version = _checked(driver.cuDriverGetVersion())
    except (RuntimeError, OSError) as error:
        raise DeviceError("the NVIDIA driver's library, libcuda.so.1, cannot be loaded") from error
    return version // 1000, version % 1000 // 10


def gpu_names() -> list[str]:
    started = driver.cuInit(0)
    if started[0] == driver.CUresult.CUDA_ERROR_NO_DEVICE:
        return []
    _checked(started)
    handles = [_checked(driver.cuDeviceGet(index)) for index in range(_checked(driver.cuDeviceGetCount()))]
    return [_checked(driver.cuDeviceGetName(256, handle)).split(b"\0")[0].decode() for handle in handles]
