"""The runner's contract, and the plain runner."""

from typing import Protocol

import numpy as np
import onnxruntime

from jitney_runtime.datatypes import BF16, Tensors
from jitney_runtime.devices.device import Device
from jitney_runtime.devices.sessions import run_error, run_options
from jitney_runtime.graph.signature import Signature


class Runner(Protocol):
    depth: int  # how many threads may be inside `run` at once

    def run(self, inputs: Tensors) -> Tensors:
        """Every output, in arrays that the caller may keep. Raises InvalidRequestError or DeviceError."""


class PlainRunner:
    """Runs exact sizes, and lets onnxruntime allocate."""

    depth = 1

    def __init__(self, session: onnxruntime.InferenceSession, signature: Signature, device: Device) -> None:
        self.session = session
        self.device = device
        self._options = run_options()
        self._outputs = list(signature.outputs)
        # The prepared graph takes and gives these as FP32.
        self._bfloat16_inputs = [name for name, spec in signature.inputs.items() if spec.datatype is BF16]
        self._bfloat16_outputs = [name for name, spec in signature.outputs.items() if spec.datatype is BF16]

    def run(self, inputs: Tensors) -> Tensors:
        for name in self._bfloat16_inputs:
            if name in inputs:
                inputs = inputs | {name: inputs[name].astype(np.float32)}
        try:
            arrays = self.device.call(lambda: self.session.run(self._outputs, inputs, self._options))
        except Exception as error:
            raise run_error(error, self.device) from error
        outputs = dict(zip(self._outputs, arrays, strict=True))
        for name in self._bfloat16_outputs:
            outputs[name] = outputs[name].astype(BF16.dtype)
        return outputs
