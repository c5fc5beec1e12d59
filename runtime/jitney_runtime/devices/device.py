"""What a runner needs from a device, and the CPU's version of it."""

import ctypes
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, TypeVar

import numpy as np

from jitney_runtime.datatypes import Array
from jitney_runtime.devices import cores

T = TypeVar("T")


class Buffer(Protocol):
    """Bytes at a fixed address, freed when the last reference goes."""

    address: int


class Device(Protocol):
    kind: str  # "cpu" or "cuda"
    index: int

    def call(self, work: Callable[[], T]) -> T:
        """Do `work` with the device to itself. The methods below are called only inside it."""

    def check(self) -> None:
        """Raise DeviceError if a fault has left the device unusable."""

    def free_memory(self) -> int: ...

    def allocate(self, nbytes: int) -> Buffer: ...

    def allocate_staging(self, nbytes: int) -> Array:
        """Host bytes that the device copies from and to at full speed."""

    def upload(self, target: Buffer, source: Array) -> None: ...

    def download(self, target: Array, source: Buffer) -> None: ...


class _HostBuffer:
    def __init__(self, nbytes: int) -> None:
        self._bytes = np.empty(nbytes, np.uint8)
        self.address = int(self._bytes.ctypes.data)


class Cpu:
    """One model's own use of the CPU, which the operating system shares out."""

    kind = "cpu"
    index = 0

    def __init__(self) -> None:
        self._busy = threading.Lock()

    def __str__(self) -> str:
        return "cpu"

    def call(self, work: Callable[[], T]) -> T:
        with self._busy:
            return work()

    def check(self) -> None:
        """A CPU's faults end the process."""

    def free_memory(self) -> int:
        return cores.free_memory()

    def allocate(self, nbytes: int) -> Buffer:
        return _HostBuffer(nbytes)

    def allocate_staging(self, nbytes: int) -> Array:
        return np.empty(nbytes, np.uint8)

    def upload(self, target: Buffer, source: Array) -> None:
        ctypes.memmove(target.address, source.ctypes.data, source.nbytes)

    def download(self, target: Array, source: Buffer) -> None:
        ctypes.memmove(target.ctypes.data, source.address, target.nbytes)


class CpuWorker(Cpu):
    """cpu:N. As on a GPU, the models that share it take turns in order."""

    def __init__(self, number: int) -> None:
        self._number = number
        self._thread = ThreadPoolExecutor(1, thread_name_prefix=f"jitney-cpu-{number}")

    def __str__(self) -> str:
        return f"cpu:{self._number}"

    def call(self, work: Callable[[], T]) -> T:
        return self._thread.submit(work).result()
