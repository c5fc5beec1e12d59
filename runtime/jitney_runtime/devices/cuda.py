"""Every call that jitney makes to the CUDA driver. Importing this needs the `cuda` extra."""

import contextlib
import ctypes
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from cuda.bindings import driver

from jitney_runtime.datatypes import Array
from jitney_runtime.devices.device import Buffer
from jitney_runtime.errors import DeviceError, OutOfMemoryError

T = TypeVar("T")


def _checked(result: tuple[Any, ...]) -> Any:
    status, *values = result
    if status != driver.CUresult.CUDA_SUCCESS:
        kind = OutOfMemoryError if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY else DeviceError
        raise kind(f"the CUDA driver reports {status.name}")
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


class _DeviceBuffer:
    def __init__(self, address: int) -> None:
        self.address = address


class Gpu:
    """One GPU, driven by one thread.

    onnxruntime replays a CUDA graph only on the thread that captured it, and a capture fails if other work touches
    the device meanwhile. One thread gives both, and models that share the GPU take turns in order.
    """

    kind = "cuda"

    def __init__(self, index: int) -> None:
        self.index = index
        self._thread = ThreadPoolExecutor(1, thread_name_prefix=f"jitney-cuda-{index}")
        # The primary context is the one that onnxruntime uses, so addresses are valid in both.
        context = _checked(driver.cuDevicePrimaryCtxRetain(_checked(driver.cuDeviceGet(index))))
        self.call(lambda: _checked(driver.cuCtxSetCurrent(context)))

    def __str__(self) -> str:
        return f"cuda:{self.index}"

    def call(self, work: Callable[[], T]) -> T:
        return self._thread.submit(work).result()

    def check(self) -> None:
        _checked(driver.cuCtxSynchronize())

    def free_memory(self) -> int:
        return int(_checked(driver.cuMemGetInfo()))

    def allocate(self, nbytes: int) -> Buffer:
        buffer = _DeviceBuffer(int(_checked(driver.cuMemAlloc(max(nbytes, 1)))))
        weakref.finalize(buffer, self._release, driver.cuMemFree, buffer.address)
        return buffer

    def allocate_staging(self, nbytes: int) -> Array:
        address = int(_checked(driver.cuMemAllocHost(max(nbytes, 1))))
        pinned = (ctypes.c_uint8 * nbytes).from_address(address)
        weakref.finalize(pinned, self._release, driver.cuMemFreeHost, address)
        return np.frombuffer(memoryview(pinned), np.uint8)

    # Copies between pinned memory and the device return only once they are complete.
    def upload(self, target: Buffer, source: Array) -> None:
        _checked(driver.cuMemcpyHtoD(target.address, source.ctypes.data, source.nbytes))

    def download(self, target: Array, source: Buffer) -> None:
        _checked(driver.cuMemcpyDtoH(target.ctypes.data, source.address, target.nbytes))

    def _release(self, free: Callable[[int], Any], address: int) -> None:
        with contextlib.suppress(RuntimeError):  # the thread has gone at exit, when the driver frees everything
            self._thread.submit(free, address)
