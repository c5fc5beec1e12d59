"""Runs and times launchers on the first GPU."""

import ctypes
import statistics
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from cuda.bindings import runtime as cudart

import jitney_ops
from benchmarks.gpu.kernel_case import Array, Case, Rival
from benchmarks.gpu.kernel_clock import median_seconds
from benchmarks.gpu.kernel_torch import TORCH

COPY_BYTES = 512 << 20
CALLS_PER_GRAPH = 20
REPLAYS = 15


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    error, *results = function(*arguments)
    if error != cudart.cudaError_t.cudaSuccess:
        raise RuntimeError(f"{function.__name__}: {error.name}")
    return results[0] if results else None


def _allocate(cleanup: ExitStack, size: int) -> int:
    pointer = int(_call(cudart.cudaMalloc, size))
    cleanup.callback(cudart.cudaFree, pointer)
    return pointer


def _upload(cleanup: ExitStack, array: Array) -> int:
    pointer = _allocate(cleanup, array.nbytes)
    _call(cudart.cudaMemcpy, pointer, array.ctypes.data, array.nbytes, cudart.cudaMemcpyKind.cudaMemcpyHostToDevice)
    return pointer


def _compare(rival: Rival, case: Case, seconds: float) -> str:
    try:
        (rival_seconds,) = median_seconds(rival.prepare(case))
    except ImportError as error:
        return f"; {rival.name} is absent ({error})"
    except Exception as error:  # A rival's failure must not hide the kernel's own result.
        return f"; {rival.name} failed ({type(error).__name__}: {error})"
    return (
        f"; {rival.name} takes {rival_seconds * 1e6:.1f} us by the wall clock, {rival_seconds / seconds:.1f}x as long"
    )


class Cuda:
    def __init__(self) -> None:
        self.name = str(_call(cudart.cudaGetDeviceProperties, 0).name.decode())
        # A blocking stream: its work waits for cudaMemcpy's, and the other way round.
        self._stream = _call(cudart.cudaStreamCreate)
        self._events = _call(cudart.cudaEventCreate), _call(cudart.cudaEventCreate)

    def copy_bandwidth(self) -> float:
        kind = cudart.cudaMemcpyKind.cudaMemcpyDeviceToDevice
        with ExitStack() as cleanup:
            target, source = _allocate(cleanup, COPY_BYTES), _allocate(cleanup, COPY_BYTES)
            seconds = self._time(lambda: _call(cudart.cudaMemcpyAsync, target, source, COPY_BYTES, kind, self._stream))
        return 2 * COPY_BYTES / seconds

    def measure(self, case: Case) -> tuple[float, str]:
        seconds = self._check_and_time(case)
        rivals = [TORCH, case.rivals["cuda"]] if "cuda" in case.rivals else [TORCH]
        return seconds, "".join(_compare(rival, case, seconds) for rival in rivals)

    def _check_and_time(self, case: Case) -> float:
        launcher = ctypes.CDLL(str(jitney_ops.library_path()))[case.launcher]
        outputs = case.blank_outputs()
        with ExitStack() as cleanup:
            input_pointers = [_upload(cleanup, array) for array in case.inputs.values()]
            output_pointers = [_upload(cleanup, array) for array in outputs]
            pointers = [
                ctypes.c_void_p(pointer) for pointer in input_pointers + [0] * case.absent_inputs + output_pointers
            ]
            settings = [ctypes.c_int64(x) if isinstance(x, int) else ctypes.c_double(x) for x in case.settings]

            def launch() -> None:
                if error := launcher(*pointers, *settings, ctypes.c_void_p(int(self._stream))):
                    raise RuntimeError(f"{case.launcher}: {cudart.cudaError_t(error).name}")

            launch()
            kind = cudart.cudaMemcpyKind.cudaMemcpyDeviceToHost
            for output, pointer in zip(outputs, output_pointers, strict=True):
                _call(cudart.cudaMemcpy, output.ctypes.data, pointer, output.nbytes, kind)
            case.check(outputs)

            # Replaying a graph keeps Python out of the time, and fails if the launcher allocates or synchronises.
            graph = self._capture(cleanup, launch)
            return self._time(lambda: _call(cudart.cudaGraphLaunch, graph, self._stream)) / CALLS_PER_GRAPH

    def _capture(self, cleanup: ExitStack, launch: Callable[[], None]) -> Any:
        _call(cudart.cudaStreamBeginCapture, self._stream, cudart.cudaStreamCaptureMode.cudaStreamCaptureModeGlobal)
        try:
            for _ in range(CALLS_PER_GRAPH):
                launch()
        finally:
            graph = _call(cudart.cudaStreamEndCapture, self._stream)
        cleanup.callback(cudart.cudaGraphDestroy, graph)
        executable = _call(cudart.cudaGraphInstantiate, graph, 0)
        cleanup.callback(cudart.cudaGraphExecDestroy, executable)
        return executable

    def _time(self, enqueue: Callable[[], object]) -> float:
        start, end = self._events
        milliseconds = []
        for _ in range(REPLAYS):
            enqueue()  # Keeps the GPU busy while the timed work is queued behind it.
            _call(cudart.cudaEventRecord, start, self._stream)
            enqueue()
            _call(cudart.cudaEventRecord, end, self._stream)
            _call(cudart.cudaEventSynchronize, end)
            milliseconds.append(float(_call(cudart.cudaEventElapsedTime, start, end)))
        return statistics.median(milliseconds) / 1000
