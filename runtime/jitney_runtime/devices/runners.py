"""The runner's contract, and the plain runner."""

from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np

from jitney_runtime.core.datatypes import BF16, Array, Tensors
from jitney_runtime.core.errors import JitneyError, OutOfMemoryError
from jitney_runtime.core.signature import Signature
from jitney_runtime.devices.bounds import Bounds, find_bounds
from jitney_runtime.devices.device import Device
from jitney_runtime.devices.sessions import SessionSettings, create_session, nodes_on_cpu, run_error, run_options
from jitney_runtime.devices.watchdog import TimedRuns
from jitney_runtime.graph.files import Graph

# Working memory below this is never tidied.
LITTLE_BYTES = 2**26
MAX_REMEMBERED_SIZES = 4096

T = TypeVar("T")
OpenSession = Callable[[Graph, Device, SessionSettings], Any]


class Runner(Protocol):
    depth: int  # how many threads may be inside `run` at once

    def run(self, inputs: Tensors) -> Tensors:
        """Every output, in arrays that the caller may keep. Raises InvalidRequestError or DeviceError."""


class PlainRunner:
    """Runs exact sizes, and lets onnxruntime allocate."""

    depth = 1

    def __init__(
        self,
        graph: Graph,
        signature: Signature,
        device: Device,
        settings: SessionSettings,
        open_session: OpenSession = create_session,
        inherited: Bounds | None = None,
    ) -> None:
        self.session = open_session(graph, device, settings)
        device.keep(self, self.session)
        self.signature = signature
        self.device = device
        self.max_run_seconds = settings.max_run_seconds
        self._is_on_gpu = device.kind == "cuda"
        self.cpu_nodes = nodes_on_cpu(self.session, graph) if self._is_on_gpu else []
        # The CPU's kernels check these themselves.
        self.bounds = find_bounds(graph, signature, inherited, self.max_run_seconds) if self._is_on_gpu else Bounds()
        self.memory_is_pinned = False  # buckets rely on it, and captured graphs hold its addresses
        self._runs = TimedRuns(device, self.max_run_seconds, run_options)
        self._outputs = list(signature.outputs)
        # The prepared graph takes and gives these as FP32.
        self._bfloat16_inputs = [name for name, spec in signature.inputs.items() if spec.datatype is BF16]
        self._bfloat16_outputs = [name for name, spec in signature.outputs.items() if spec.datatype is BF16]
        self._first_inputs: Tensors | None = None
        self._sizes_run: set[Hashable] = set()
        self._bytes_held = self._bytes_needed = 0

    def run(self, inputs: Tensors) -> Tensors:
        for name in self._bfloat16_inputs:
            if name in inputs:
                inputs = inputs | {name: inputs[name].astype(np.float32)}
        arrays = self._run_on_gpu(inputs) if self._is_on_gpu else self._run(inputs, self._runs)
        outputs = dict(zip(self._outputs, arrays, strict=True))
        for name in self._bfloat16_outputs:
            outputs[name] = outputs[name].astype(BF16.dtype)
        return outputs

    def check(self, inputs: Tensors) -> None:
        """Refuse what would make a GPU read out of bounds."""
        for bound in self.bounds.checked:
            if bound.is_certain:
                bound.check(inputs)

    def give_back_memory(self) -> None:
        """onnxruntime keeps a GPU's working memory, and lets go of it only at the end of a run that asks."""
        if self._first_inputs is not None and not self.memory_is_pinned:
            self._sizes_run.clear()
            self._bytes_held = self._bytes_needed = 0
            shrinking = TimedRuns(self.device, self.max_run_seconds, partial(run_options, shrink=self.device))
            with suppress(JitneyError):
                self._run(self._first_inputs, shrinking)

    def _run_on_gpu(self, inputs: Tensors) -> list[Array]:
        self.check(inputs)
        sizes = tuple([array.shape for array in inputs.values()])
        try:
            if sizes in self._sizes_run or self.memory_is_pinned:
                return self._run(inputs, self._runs)
            arrays = self._run_measured(inputs)
            self._first_inputs = self._first_inputs or inputs
            # Pieces that were taken for smaller runs cannot be joined, so they pile up. Then keep only this run's.
            if self._bytes_held > max(1.5 * self._bytes_needed, LITTLE_BYTES):
                self.give_back_memory()
                self._run_measured(inputs)
                self._bytes_needed = self._bytes_held
        except OutOfMemoryError:
            self.give_back_memory()
            raise
        if len(self._sizes_run) >= MAX_REMEMBERED_SIZES:
            self._sizes_run.clear()
        self._sizes_run.add(sizes)
        return arrays

    def _run_measured(self, inputs: Tensors) -> list[Array]:
        free = self._on_device(self.device.free_memory)
        arrays = self._run(inputs, self._runs)
        self._bytes_held += max(0, free - self._on_device(self.device.free_memory))
        return arrays

    def _run(self, inputs: Tensors, runs: TimedRuns) -> list[Array]:
        arrays: list[Array] = self._on_device(lambda: runs.run(self.session.run, self._outputs, inputs))
        return arrays

    def _on_device(self, work: Callable[[], T]) -> T:
        try:
            return self.device.call(work)
        except Exception as error:
            raise run_error(error, self.device) from error
