"""A GPU: its thread, its streams and its memory.

It calls the CUDA runtime that onnxruntime has loaded, so that the two agree on devices, streams and addresses.
"""

import ctypes
import logging
import queue
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack, suppress
from ctypes import byref, c_int, c_size_t, c_void_p
from functools import partial
from typing import Any, TypeVar

import numpy as np

from jitney_runtime.core.datatypes import Array
from jitney_runtime.core.errors import DeviceError, OutOfMemoryError
from jitney_runtime.core.threads import Threads, background
from jitney_runtime.devices.gate import Gate

T = TypeVar("T")

# From CUDA's driver_types.h.
ERROR_MEMORY_ALLOCATION = 2
HOST_TO_DEVICE, DEVICE_TO_HOST = 1, 2
STREAM_NON_BLOCKING = 1
EVENT_DISABLE_TIMING = 2

log = logging.getLogger(__name__)

_gate = Gate()
_runtime = ctypes.CDLL("libcudart.so.13")
_runtime.cudaGetErrorString.restype = ctypes.c_char_p


def _cuda(function: str, *arguments: Any) -> None:
    status = getattr(_runtime, function)(*arguments)
    if status:
        _runtime.cudaGetLastError()  # clears it, or onnxruntime would take it for its own
        kind = OutOfMemoryError if status == ERROR_MEMORY_ALLOCATION else DeviceError
        raise kind(f"{function} reports CUDA error {status}: {_runtime.cudaGetErrorString(status).decode()}")


def _create(function: str, argument: Any) -> c_void_p:
    handle = c_void_p()
    _cuda(function, byref(handle), argument)
    return handle


class Gpu:
    """One GPU, driven by one thread and one stream.

    onnxruntime replays a CUDA graph only on the thread that captured it. Models that share the GPU take turns in order.
    """

    kind = "cuda"

    def __init__(self, index: int) -> None:
        self.index = index
        self._thread = Threads(f"jitney-cuda-{index}", most=1, idle_seconds=None)
        self.call(lambda: _cuda("cudaSetDevice", index))
        self.stream = self.call(lambda: _create("cudaStreamCreateWithFlags", STREAM_NON_BLOCKING).value or 0)
        self._ways_to_free: dict[object, Callable[[], object]] = {}
        self._unowned: deque[object] = deque()
        self._wake_ups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._is_lost = False
        # It never ends, so what is still kept at exit is left to the driver, whatever state the GPU is in.
        background.start(self._tidy)

    def __str__(self) -> str:
        return f"cuda:{self.index}"

    def call(self, work: Callable[[], T], alone: bool = False) -> T:
        if not alone:
            with _gate.shared():
                return self._thread.call(work)
        with _gate.alone():
            try:
                return self._thread.call(work)
            except Exception:
                self._thread.call(self._abandon_capture)
                raise

    def in_use(self) -> AbstractContextManager[object]:
        return _gate.shared()

    def keep(self, owner: object, wrapper: object) -> None:
        # Emptying the wrapper destroys the C++ object then and there, even if a traceback still holds the wrapper.
        self._free_after(owner, vars(wrapper).clear)

    def check(self) -> None:
        _cuda("cudaDeviceSynchronize")

    def free_memory(self) -> int:
        self._free_unowned()
        free, total = c_size_t(), c_size_t()
        _cuda("cudaMemGetInfo", byref(free), byref(total))
        return free.value

    def open_slot(self, nbytes: int) -> "_GpuSlot":
        with ExitStack() as undo:

            def create(function: str, argument: Any, destroy: str) -> c_void_p:
                handle = _create(function, argument)
                undo.callback(_cuda, destroy, handle)
                return handle

            pinned = create("cudaMallocHost", c_size_t(nbytes), "cudaFreeHost")
            twin = create("cudaMalloc", c_size_t(nbytes), "cudaFree")
            stream = create("cudaStreamCreateWithFlags", STREAM_NON_BLOCKING, "cudaStreamDestroy")
            event = create("cudaEventCreateWithFlags", EVENT_DISABLE_TIMING, "cudaEventDestroy")
            memory = (ctypes.c_uint8 * nbytes).from_address(pinned.value or 0)
            self._free_after(memory, undo.pop_all().close)
        return _GpuSlot(self, np.frombuffer(memoryview(memory), np.uint8), twin.value or 0, stream, event)

    def hold(self, owner: object, array: Array) -> int:
        address = _create("cudaMalloc", c_size_t(array.nbytes))
        self._free_after(owner, partial(_cuda, "cudaFree", address))
        stream, source = c_void_p(self.stream), c_void_p(array.ctypes.data)
        _cuda("cudaMemcpyAsync", address, source, c_size_t(array.nbytes), HOST_TO_DEVICE, stream)
        _cuda("cudaStreamSynchronize", stream)
        return address.value or 0

    def _free_after(self, owner: object, free: Callable[[], object]) -> None:
        key = object()
        self._ways_to_free[key] = free
        weakref.finalize(owner, self._note_unowned, key).atexit = False

    def _note_unowned(self, key: object) -> None:
        """A finalizer runs on any thread, between any two of its steps, so this one takes no lock."""
        self._unowned.append(key)
        self._wake_ups.put(None)

    def _tidy(self) -> None:
        while True:
            self._wake_ups.get()
            if self._unowned:
                self.call(self._free_unowned)

    def _free_unowned(self) -> None:
        if self._is_lost or not self._unowned:
            return
        try:
            # Destroying a session that has graphs would abort the process, if the GPU has failed.
            self.check()
            while self._unowned:
                self._ways_to_free.pop(self._unowned.popleft())()
        except DeviceError as error:
            self._is_lost = True
            log.error("a failed device's memory is not freed", extra={"device": str(self), "error": error})

    def _abandon_capture(self) -> None:
        """A run that fails may leave the stream capturing, and every model on this GPU needs it."""
        status, graph, stream = c_int(), c_void_p(), c_void_p(self.stream)
        with suppress(DeviceError):
            _cuda("cudaStreamIsCapturing", stream, byref(status))
            if status.value:
                _cuda("cudaStreamEndCapture", stream, byref(graph))
                _cuda("cudaGraphDestroy", graph)


class _GpuSlot:
    """Pinned memory, with a stream of its own, so that its copies overlap another slot's run."""

    def __init__(self, gpu: Gpu, host: Array, twin: int, stream: c_void_p, event: c_void_p) -> None:
        self.host = host
        self._gpu = gpu
        self._distance = twin - host.ctypes.data
        self._copies = stream
        self._runs = c_void_p(gpu.stream)
        self._event = event

    def twin(self, part: Array) -> int:
        return int(part.ctypes.data + self._distance)

    def upload(self, parts: Iterable[Array]) -> None:
        for part in parts:
            self._copy(self.twin(part), part.ctypes.data, part.nbytes, HOST_TO_DEVICE)
        self._order(self._copies, self._runs)

    def download(self, parts: Iterable[Array]) -> None:
        self._order(self._runs, self._copies)
        for part in parts:
            self._copy(part.ctypes.data, self.twin(part), part.nbytes, DEVICE_TO_HOST)

    def wait(self) -> None:
        with _gate.shared():
            _cuda("cudaSetDevice", self._gpu.index)  # or this thread would open a context on GPU 0
            _cuda("cudaStreamSynchronize", self._copies)

    def _copy(self, target: int, source: int, nbytes: int, direction: int) -> None:
        _cuda("cudaMemcpyAsync", c_void_p(target), c_void_p(source), c_size_t(nbytes), direction, self._copies)

    def _order(self, first: c_void_p, second: c_void_p) -> None:
        """What `second` is given from now on waits, on the GPU, for what `first` has been given so far."""
        _cuda("cudaEventRecord", self._event, first)
        _cuda("cudaStreamWaitEvent", second, self._event, 0)
