"""The runner's contract, and the plain runner."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

import numpy as np
import onnxruntime

from jitney_runtime.core.datatypes import BF16, Array, Tensors
from jitney_runtime.core.errors import JitneyError, OutOfMemoryError
from jitney_runtime.core.signature import Signature
from jitney_runtime.devices.bounds import Bound, find_bounds
from jitney_runtime.devices.device import Device
from jitney_runtime.devices.sessions import SessionSettings, create_session, nodes_on_cpu, run_error, run_options
from jitney_runtime.graph.files import Graph


class Runner(Protocol):
    depth: int  # how many threads may be inside `run` at once

    def run(self, inputs: Tensors) -> Tensors:
        """Every output, in arrays that the caller may keep. Raises InvalidRequestError or DeviceError."""


class PlainRunner:
    """Runs exact sizes, and lets onnxruntime allocate."""

    depth = 1

    def __init__(self, graph: Graph, signature: Signature, device: Device, settings: SessionSettings) -> None:
        self.session = create_session(graph, device, settings)
        device.keep(self, self.session)
        self.signature = signature
        self.device = device
        self._is_on_gpu = device.kind == "cuda"
        self.cpu_nodes = nodes_on_cpu(self.session, graph) if self._is_on_gpu else []
        # The CPU's kernels check these themselves.
        self.bounds: Sequence[Bound] = find_bounds(graph, signature) if self._is_on_gpu else []
        self.memory_is_pinned = False  # captured graphs hold its addresses
        self._options = run_options()
        self._outputs = list(signature.outputs)
        # The prepared graph takes and gives these as FP32.
        self._bfloat16_inputs = [name for name, spec in signature.inputs.items() if spec.datatype is BF16]
        self._bfloat16_outputs = [name for name, spec in signature.outputs.items() if spec.datatype is BF16]
        self._first_inputs: Tensors | None = None
        self._largest_run = 0

    def run(self, inputs: Tensors) -> Tensors:
        for name in self._bfloat16_inputs:
            if name in inputs:
                inputs = inputs | {name: inputs[name].astype(np.float32)}
        arrays = self._run_on_gpu(inputs) if self._is_on_gpu else self._run(inputs, self._options)
        outputs = dict(zip(self._outputs, arrays, strict=True))
        for name in self._bfloat16_outputs:
            outputs[name] = outputs[name].astype(BF16.dtype)
        return outputs

    def check(self, inputs: Tensors) -> None:
        """Refuse what would make a GPU read out of bounds."""
        for bound in self.bounds:
            if bound.is_certain:
                bound.check(inputs)

    def give_back_memory(self) -> None:
        """onnxruntime keeps a GPU's working memory, and lets go of it only at the end of a run that asks."""
        if self._first_inputs is not None and not self.memory_is_pinned:
            self._largest_run = 0
            with suppress(JitneyError):
                self._run(self._first_inputs, run_options(shrink=self.device))

    def _run_on_gpu(self, inputs: Tensors) -> list[Array]:
        self.check(inputs)
        # Pieces taken for smaller runs cannot be joined, and would pile up beside this one's.
        size = sum(array.nbytes for array in inputs.values())
        if size > self._largest_run:
            self.give_back_memory()
            self._largest_run = size
        try:
            arrays = self._run(inputs, self._options)
        except OutOfMemoryError:
            self.give_back_memory()
            raise
        self._first_inputs = self._first_inputs or inputs
        return arrays

    def _run(self, inputs: Tensors, options: onnxruntime.RunOptions) -> list[Array]:
        try:
            arrays: list[Array] = self.device.call(lambda: self.session.run(self._outputs, inputs, options))
        except Exception as error:
            raise run_error(error, self.device) from error
        return arrays
