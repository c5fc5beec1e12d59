"""Lets a task's graph run on the weights that the model's own graph has, so that they are held once.

On the CPU, onnxruntime repacks weights for each session, so there the task's ops get sessions of their own around the
model's. On a GPU a batch must stay one graph, and nothing is repacked, so there sessions are given the same weights.
"""

import copy
import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import onnx
import onnxruntime
from onnx import GraphProto, helper, numpy_helper

from jitney_runtime.core.datatypes import BY_ONNX_TYPE, BYTES, Array, Tensors
from jitney_runtime.devices.device import Cpu, Device
from jitney_runtime.devices.runners import PlainRunner
from jitney_runtime.devices.sessions import SessionSettings, create_session
from jitney_runtime.graph.files import Graph

SMALLEST_SHARED = 1024  # elements; smaller ones may be shapes, which must stay on the CPU
# onnxruntime folds these into the weights before them, and the original would then be one more copy.
_FOLDED = {"Conv": ("BatchNormalization", "Add", "Mul"), "MatMul": ("BatchNormalization",)}
_READ_AS_THEY_ARE = (
    *("Attention", "Conv", "ConvTranspose", "EmbedLayerNormalization", "Gather", "Gemm", "MatMul", "MatMulInteger"),
    "SparseMatMul",
)


class SharedWeights:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._on_devices: dict[str, _Held] = {}

    def open_own(self, graph: Graph, device: Device, settings: SessionSettings) -> onnxruntime.InferenceSession:
        if str(device) not in self._on_devices:
            self._on_devices[str(device)] = _Held(self._graph, device)
        held = self._on_devices[str(device)]
        session = create_session(graph, device, replace(settings, weights=held.values))
        session.shared_weights = held  # they last as long as it does
        return session

    open_edited = open_own


class _Held:
    def __init__(self, graph: Graph, device: Device) -> None:
        tensors = _shareable(graph.proto.graph)
        self._arrays: list[Array] = []
        self.values: dict[str, onnxruntime.OrtValue] = {}
        if not tensors:
            return
        # A binding is the only way to make onnxruntime's values over memory that is ours, and it needs a session.
        values = [helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims) for tensor in tensors]
        passing = helper.make_graph([], "weights", values, values)
        model = helper.make_model(passing, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])
        binding = create_session(Graph(model, Path("weights.onnx"), True), Cpu(), SessionSettings()).io_binding()
        for tensor in tensors:
            array = numpy_helper.to_array(copy.deepcopy(tensor), str(graph.path.parent))
            address = device.call(partial(device.hold, self, array))
            binding.bind_output(tensor.name, device.kind, device.index, tensor.data_type, array.shape, address)
            if device.kind == "cpu":
                self._arrays.append(array)
        self._binding = binding
        self.values = {tensor.name: value for tensor, value in zip(tensors, binding.get_outputs(), strict=True)}


def _shareable(graph: GraphProto) -> list[onnx.TensorProto]:
    readers: dict[str, list[onnx.NodeProto]] = {}
    for node in graph.node:
        for name in node.input:
            readers.setdefault(name, []).append(node)

    def is_folded(node: onnx.NodeProto) -> bool:
        later = readers.get(node.output[0], [])
        return any(
            each.op_type in _FOLDED.get(node.op_type, ()) and not weights.isdisjoint(each.input) for each in later
        )

    weights = {tensor.name for tensor in graph.initializer}
    return [
        tensor
        for tensor in graph.initializer
        if math.prod(tensor.dims) >= SMALLEST_SHARED
        and BY_ONNX_TYPE.get(tensor.data_type, BYTES) is not BYTES
        and tensor.name in readers
        and all(node.op_type in _READ_AS_THEY_ARE and not is_folded(node) for node in readers[tensor.name])
    ]


class Around:
    """The ops that a task puts before and after a model that is otherwise unchanged."""

    def __init__(self, before: Graph | None, model: Graph, after: Graph | None, opened: PlainRunner) -> None:
        self._before, self._model, self._after = before, model, after
        self._own = {opened.device: opened.session}

    def open_own(self, graph: Graph, device: Device, settings: SessionSettings) -> onnxruntime.InferenceSession:
        if device not in self._own:
            self._own[device] = create_session(graph, device, settings)
        return self._own[device]

    def open_edited(self, graph: Graph, device: Device, settings: SessionSettings) -> "_Chain":
        before, after = (part and create_session(part, device, settings) for part in (self._before, self._after))
        return _Chain([each for each in (before, self.open_own(self._model, device, settings), after) if each])


class _Chain:
    """Sessions that run as one: each takes what the caller or an earlier one gave."""

    def __init__(self, sessions: list[onnxruntime.InferenceSession]) -> None:
        self._steps = [
            (
                session,
                [each.name for each in (*session.get_inputs(), *session.get_overridable_initializers())],
                [each.name for each in session.get_outputs()],
            )
            for session in sessions
        ]

    def run(self, outputs: list[str], inputs: Tensors, options: onnxruntime.RunOptions) -> list[Array]:
        known = dict(inputs)
        for session, taken, given in self._steps:
            results = session.run(given, {name: known[name] for name in taken if name in known}, options)
            known.update(zip(given, results, strict=True))
        return [known[name] for name in outputs]
