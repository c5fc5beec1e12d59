"""One call of one op with its right answer, in the form that onnxruntime, a launcher and the emulator can all run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

import jitney_ops

Array = NDArray[Any]
Work = Callable[[], Any]

# Relative and absolute, for values of about 1. Other types must match exactly.
TOLERANCES: dict[type, tuple[float, float]] = {np.float32: (1e-5, 1e-6), np.float16: (2e-3, 1e-5)}


@dataclass(frozen=True)
class Rival:
    """Another way to do a case's work, to compare speed with."""

    name: str
    prepare: Callable[["Case"], Work]  # Does what need not be timed.


@dataclass(frozen=True)
class Case:
    node: onnx.NodeProto
    inputs: dict[str, Array]
    expected: list[Array]
    output_types: list[np.dtype[Any]]
    launcher: str
    settings: tuple[int | float, ...]  # The launcher's arguments between its outputs and its stream.
    bytes_moved: int  # What any kernel must read and write.
    rivals: Mapping[str, Rival]  # By device: "cpu" always, and "cuda" if there is one besides torch.
    absent_inputs: int = 0  # Optional inputs left out, which the launcher takes as null pointers.
    rounding: float = 0  # Added to the absolute tolerance, where sums are much larger than 1.

    @property
    def attributes(self) -> dict[str, Any]:
        values = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in self.node.attribute}
        return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}

    def blank_outputs(self) -> list[Array]:
        """Buffers of set bits, NaN in every float type, so that a value the kernel leaves unwritten shows."""
        outputs = [np.empty(want.shape, dtype) for want, dtype in zip(self.expected, self.output_types, strict=True)]
        for output in outputs:
            output.reshape(-1).view(np.uint8).fill(0xFF)
        return outputs

    def check(self, outputs: Sequence[Array]) -> None:
        """Raises AssertionError unless `outputs` match the reference. NaN matches nothing."""
        for got, want, dtype in zip(outputs, self.expected, self.output_types, strict=True):
            if (got.dtype, got.shape) != (dtype, want.shape):
                raise AssertionError(f"expected {dtype} {want.shape}, got {got.dtype} {got.shape}")
            relative, absolute = TOLERANCES.get(dtype.type, (0, 0))
            wrong = ~np.isclose(got.astype(want.dtype), want, relative, absolute + self.rounding, equal_nan=False)
            if wrong.any():
                first = f"{got[wrong][0]} for {want[wrong][0]} at {np.argwhere(wrong)[0].tolist()}"
                raise AssertionError(f"{wrong.sum()} of {wrong.size} values are wrong, first {first}")

    def model(self, nodes: Sequence[onnx.NodeProto] | None = None) -> onnx.ModelProto:
        """A model of `nodes`, by default the op alone, that takes inputs of these types and ranks."""
        return make_model(
            nodes or [self.node], self.inputs, dict(zip(self.node.output, self.output_types, strict=True))
        )


def make_model(
    nodes: Sequence[onnx.NodeProto],
    inputs: Mapping[str, Array],
    output_types: Mapping[str, np.dtype[Any]],
    constants: Mapping[str, Array] | None = None,
) -> onnx.ModelProto:
    graph = onnx.helper.make_graph(
        nodes,
        "case",
        [_declare(name, value.dtype, [None] * value.ndim) for name, value in inputs.items()],
        [_declare(name, dtype, None) for name, dtype in output_types.items()],
        [onnx.numpy_helper.from_array(value, name) for name, value in (constants or {}).items()],
    )
    opsets = [onnx.helper.make_opsetid("", 18), jitney_ops.OPSET]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)


def _declare(name: str, dtype: np.dtype[Any], shape: list[None] | None) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(dtype), shape)


def open_session(model: onnx.ModelProto, provider: str = "CPUExecutionProvider", threads: int = 1) -> Any:
    """A session with the op library in which every node runs on `provider`."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.register_custom_ops_library(str(jitney_ops.library_path()))
    if provider == "CUDAExecutionProvider":
        onnxruntime.preload_dlls()
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=[provider], enable_fallback=False
    )
    if session.get_providers()[0] != provider:
        raise RuntimeError(f"asked for {provider}, got {session.get_providers()}")
    return session
