"""Creates onnxruntime sessions that do what was asked or fail, and explains their errors."""

import logging
import math
import os
import re
import threading
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import onnxruntime

import jitney_ops
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.errors import (
    DeviceError,
    DeviceLostError,
    InvalidRequestError,
    JitneyError,
    LoadError,
    OutOfMemoryError,
    RunStoppedError,
    quote,
    shorten,
)
from jitney_runtime.devices.device import Device
from jitney_runtime.devices.watchdog import Work, expecting, owner
from jitney_runtime.graph.files import Graph, weight_bytes
from jitney_runtime.graph.listed import listed_weights, without_inputs
from jitney_runtime.graph.nodes import all_nodes, nodes_on_values

log = logging.getLogger(__name__)

NO_GRAPH = -1
CREATION_SECONDS = {"cpu": 5, "cuda": 120}
FATAL_ONLY = 4  # onnxruntime's own log would repeat, unstructured, each error that it raises
_DEVICE_FAULT = re.compile(r"\b(CU[A-Z_]+|NCCL) (failure|error)")
_OUT_OF_MEMORY = re.compile(
    "Failed to allocate|out of memory|bad_alloc|ALLOC_FAILED|ALLOCATION_FAILED|Available memory of"
)
_SHAPE_ARITHMETIC = ("Cast", "Concat", "Gather", "Reshape", "Slice", "Split", "Squeeze", "Unsqueeze")
_REPAIRS = {
    "locale": "; generate that locale with `locale-gen`",
    "have not been partitioned": "; a GPU node reads a size that the CPU works out, and a CUDA graph cannot hold that "
    "copy. Remove cuda_graphs, or export the model with PyTorch's newer exporter, as `jitney convert` does",
}
_creating = threading.Lock()


class CpuNode(NamedTuple):
    op_type: str
    name: str

    def __str__(self) -> str:
        return f"{self.op_type} {quote(self.name)}"


@dataclass(frozen=True)
class SessionSettings:
    threads: int = 1
    cuda_graphs: bool = False
    tf32: bool = False
    max_run_seconds: float = math.inf
    tuning: Mapping[str, object] = field(default_factory=dict)  # attributes of onnxruntime's SessionOptions
    weights: Mapping[str, onnxruntime.OrtValue] = field(default_factory=dict)  # already on the device, and shared


class _WithConstants(onnxruntime.InferenceSession):  # type: ignore[misc]
    """Has a graph's listed weights as constants. A run that sends one goes to the graph as it was saved."""

    listed: set[str]
    as_saved: onnxruntime.InferenceSession

    def run(self, outputs: list[str] | None, inputs: Tensors, options: onnxruntime.RunOptions | None = None) -> Any:
        if self.listed.isdisjoint(inputs):
            return super().run(outputs, inputs, options)
        return self.as_saved.run(outputs, inputs, options)

    def get_overridable_initializers(self) -> Any:
        return self.as_saved.get_overridable_initializers()


def create_session(graph: Graph, device: Device, settings: SessionSettings) -> onnxruntime.InferenceSession:
    as_saved = _create(onnxruntime.InferenceSession, graph, device, settings)
    # Nothing is packed on a GPU, nor where weights are shared.
    if device.kind != "cpu" or settings.weights:
        return as_saved
    listed = {tensor.name for tensor in listed_weights(graph)}
    if not listed:
        return as_saved
    try:
        session = _create(_WithConstants, without_inputs(graph, listed), device, settings)
    except LoadError as error:  # such as a default that fits no node, and that every request replaces
        log.warning("weights that are listed as inputs are not run as constants, which is slower: %s", error)
        return as_saved
    session.listed, session.as_saved = listed, as_saved
    return session


def _create(
    kind: type[onnxruntime.InferenceSession], graph: Graph, device: Device, settings: SessionSettings
) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = FATAL_ONLY
    options.intra_op_num_threads = settings.threads
    options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # onnxruntime would keep a memory plan for every input shape it has ever seen.
    options.enable_mem_pattern = False
    for name, value in settings.tuning.items():
        setattr(options, name, value)
    for tensor in graph.proto.graph.initializer:
        if tensor.name in settings.weights:
            options.add_initializer(tensor.name, settings.weights[tensor.name])
    if settings.weights and device.kind == "cpu":
        options.add_session_config_entry("session.disable_prepacking", "1")  # which would copy them
    if any(opset.domain == jitney_ops.DOMAIN for opset in graph.proto.opset_import):
        options.register_custom_ops_library(str(jitney_ops.library_path()))
    source = graph.proto.SerializeToString() if graph.rewritten else graph.path
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(graph.path.parent))
    provider, provider_options, disabled = "CPUExecutionProvider", {}, []
    if device.kind == "cuda":
        provider, provider_options = "CUDAExecutionProvider", _cuda_options(device, settings)
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        # Its kernel reads past the table of positions, so it is used only where `find_bounds` can see it.
        disabled = ["EmbedLayerNormFusion"]
        # Below 256 tokens, FP32 attention would take three more launches a layer, and memory for all of its scores.
        os.environ.setdefault("ORT_MIN_SEQ_LEN_EFFICIENT_ATTENTION_FP32", "0")
        # The provider writes to the process's own log, which is coloured text.
        onnxruntime.set_default_logger_severity(FATAL_ONLY)
    try:
        with _creating, device.in_use(), _expecting_creation(graph, device, settings, options):
            session = kind(
                source,
                options,
                providers=[(provider, provider_options)],
                enable_fallback=False,
                disabled_optimizers=disabled,
            )
    except Exception as error:
        repair = next((words for cause, words in _REPAIRS.items() if cause in str(error)), "")
        raise LoadError(f"onnxruntime cannot load {graph.path}: {_plain_words(error)}{repair}") from error
    # It keeps the graph's bytes, a second copy of the weights, for a fallback that is turned off.
    session._model_bytes = None
    # When CUDA fails to start, onnxruntime carries on with the CPU, whatever `enable_fallback` says.
    if provider not in session.get_providers():
        raise DeviceError(f"onnxruntime could not start on {device}; `jitney doctor` shows the cause and the repair")
    return session


def _expecting_creation(
    graph: Graph, device: Device, settings: SessionSettings, options: onnxruntime.SessionOptions
) -> AbstractContextManager[None]:
    """onnxruntime runs every node whose inputs are constant, so creating a session may take for ever too."""

    def give_up() -> None:
        global _creating
        options.set_load_cancellation_flag(True)
        _creating = threading.Lock()  # the old one may never be released

    # The limit is for runs. Reading weights, optimising nodes and starting a GPU are allowed for on top of it.
    allowance = CREATION_SECONDS[device.kind] + weight_bytes(graph) / 1e7 + len(graph.proto.graph.node) / 100
    words = (
        f"onnxruntime was still working out the graph's constants after {settings.max_run_seconds:g} s, "
        "the limit that --max-run-seconds sets, and could not be stopped"
    )
    work = Work(words, device if device.kind == "cuda" else None, owner.get(), give_up)
    return expecting(work, settings.max_run_seconds + allowance)


def nodes_on_cpu(session: onnxruntime.InferenceSession, graph: Graph) -> list[CpuNode]:
    """Those of a GPU's session that need a copy each way. Arithmetic on shapes does not, and is left out."""
    own = {node.name for node in all_nodes(graph.proto.graph)}
    on_values = {node.name for node in nodes_on_values(graph.proto.graph)}
    found = []
    for part in session.get_provider_graph_assignment_info():
        for node in part.get_nodes() if part.ep_name == "CPUExecutionProvider" else ():
            # The others were made by onnxruntime's own rewrites.
            is_own = node.name and node.name in own
            if node.name in on_values if is_own else node.op_type not in _SHAPE_ARITHMETIC:
                found.append(CpuNode(node.op_type, node.name))
    return found


def run_options(cuda_graph: int = NO_GRAPH, wait: bool = True, shrink: Device | None = None) -> onnxruntime.RunOptions:
    """`cuda_graph` names the graph to capture or replay. `shrink` frees that GPU's working memory afterwards."""
    options = onnxruntime.RunOptions()
    options.log_severity_level = FATAL_ONLY
    options.add_run_config_entry("gpu_graph_id", str(cuda_graph))
    if not wait:
        options.add_run_config_entry("disable_synchronize_execution_providers", "1")
    if shrink is not None:
        options.add_run_config_entry("memory.enable_memory_arena_shrinkage", f"gpu:{shrink.index}")
    return options


def run_error(error: Exception, device: Device) -> JitneyError:
    if isinstance(error, RunStoppedError):
        return error
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)):
        return OutOfMemoryError(f"{device} is out of memory")
    if "invalid configuration argument" in str(error):
        return InvalidRequestError("the model's GPU kernels cannot take these shapes; is an input empty?")
    if isinstance(error, DeviceError) or _DEVICE_FAULT.search(str(error)):
        # Some faults spoil one run and some the whole process. Only asking the device again tells which.
        try:
            device.call(device.check)
        except DeviceError:
            return DeviceLostError(f"{device} has failed for good: {_plain_words(error)}")
        return DeviceError(f"{device} failed: {_plain_words(error)}")
    if isinstance(error, JitneyError):
        return error
    return InvalidRequestError(f"the model failed on this input: {_plain_words(error)}")


def _cuda_options(device: Device, settings: SessionSettings) -> dict[str, str]:
    return {
        "device_id": str(device.index),
        "user_compute_stream": str(device.stream),
        # By default each extension doubles, and none can be given back.
        "arena_extend_strategy": "kSameAsRequested",
        # The exhaustive search would run again for every new batch size.
        "cudnn_conv_algo_search": "HEURISTIC",
        # On by default in onnxruntime, though it keeps only 10 bits of each FP32 operand.
        "use_tf32": str(int(settings.tf32)),
        "enable_cuda_graph": str(int(settings.cuda_graphs)),
    }


def _plain_words(error: Exception) -> str:
    """onnxruntime's message without its status code, source locations and C++ signatures."""
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", shorten(str(error), 4000))
    text = re.sub(r"/onnxruntime_src/\S+:\d+ .*?\)( const)?( \[with [^\]]*\])? ", "", text)
    return shorten(" ".join(text.replace("Non-zero status code returned while running ", "").split()), 600)
