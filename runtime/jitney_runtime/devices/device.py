"""What a runner needs from a device, and the CPU's version of it."""

import ctypes
import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol, TypeVar

import numpy as np

from jitney_runtime.core import cores
from jitney_runtime.core.datatypes import Array
from jitney_runtime.core.threads import Threads

T = TypeVar("T")


class Slot(Protocol):
    """Room for one batch: bytes on the host, and their twin on the device. Neither ever moves."""

    host: Array

    def twin(self, part: Array) -> int:
        """The address on the device of a contiguous part of `host`."""

    def upload(self, parts: Iterable[Array]) -> None:
        """Start copying these parts of `host` to the device. Its next run waits for them."""

    def download(self, parts: Iterable[Array]) -> None:
        """Start copying these parts back, once the device's last run is done."""

    def wait(self) -> None:
        """Block until the copies are done. Unlike the others, it needs no `Device.call`."""


class Device(Protocol):
    kind: str  # "cpu" or "cuda"
    index: int
    stream: int  # the CUDA stream that its sessions run on

    def call(self, work: Callable[[], T], alone: bool = False) -> T:
        """Do `work` with the device to itself; `alone`, with every other GPU at rest too, as a capture needs."""

    def in_use(self) -> AbstractContextManager[object]:
        """For other work that touches the device, such as creating a session. `call` cannot be used inside it."""

    def keep(self, owner: object, wrapper: object) -> None:
        """Destroy one of onnxruntime's objects at a safe time, after `owner` has gone."""

    # These are called only inside `call`.
    def check(self) -> None:
        """Raise DeviceError if a fault has left the device unusable."""

    def free_memory(self) -> int: ...

    def open_slot(self, nbytes: int) -> Slot: ...

    def hold(self, owner: object, array: Array) -> int:
        """The address of the array's bytes on the device, for as long as `owner` and the array live."""


class _HostSlot:
    def __init__(self, nbytes: int) -> None:
        self.host = np.zeros(nbytes, np.uint8)
        self._twin = np.zeros(nbytes, np.uint8)

    def twin(self, part: Array) -> int:
        return int(self._twin.ctypes.data + part.ctypes.data - self.host.ctypes.data)

    def upload(self, parts: Iterable[Array]) -> None:
        for part in parts:
            ctypes.memmove(self.twin(part), part.ctypes.data, part.nbytes)

    def download(self, parts: Iterable[Array]) -> None:
        for part in parts:
            ctypes.memmove(part.ctypes.data, self.twin(part), part.nbytes)

    def wait(self) -> None:
        """The copies were done at once."""


class Cpu:
    """One model's own use of the CPU, which the operating system shares out."""

    kind = "cpu"
    index = 0
    stream = 0

    def __init__(self) -> None:
        self._busy = threading.Lock()

    def __str__(self) -> str:
        return "cpu"

    def call(self, work: Callable[[], T], alone: bool = False) -> T:
        with self._busy:
            return work()

    def in_use(self) -> AbstractContextManager[object]:
        return nullcontext()

    def keep(self, owner: object, wrapper: object) -> None:
        """Any time is safe."""

    def check(self) -> None:
        """A CPU's faults end the process."""

    def free_memory(self) -> int:
        return cores.recent_free_memory()

    def open_slot(self, nbytes: int) -> Slot:
        return _HostSlot(nbytes)

    def hold(self, owner: object, array: Array) -> int:
        return int(array.ctypes.data)


class CpuWorker(Cpu):
    """cpu:N. As on a GPU, the models that share it take turns in order."""

    def __init__(self, number: int) -> None:
        self._number = number
        self._thread = Threads(f"jitney-cpu-{number}", most=1)

    def __str__(self) -> str:
        return f"cpu:{self._number}"

    def call(self, work: Callable[[], T], alone: bool = False) -> T:
        return self._thread.call(work)
