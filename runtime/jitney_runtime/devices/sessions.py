"""Creates onnxruntime sessions that do what was asked or fail, and explains their errors."""

import re
import threading
from collections.abc import Mapping

import onnxruntime

import jitney_ops
from jitney_runtime.devices.device import Device
from jitney_runtime.errors import (
    DeviceError,
    DeviceLostError,
    InvalidRequestError,
    JitneyError,
    LoadError,
    OutOfMemoryError,
    shorten,
)
from jitney_runtime.graph.files import Graph

FATAL_ONLY = 4  # onnxruntime's own log would repeat, unstructured, each error that it raises
_DEVICE_FAULT = re.compile(r"\b(CU[A-Z_]+|NCCL) (failure|error)")
_OUT_OF_MEMORY = re.compile(
    "Failed to allocate|out of memory|bad_alloc|ALLOC_FAILED|ALLOCATION_FAILED|Available memory of"
)
_creating = threading.Lock()


def create_session(
    graph: Graph,
    device: Device,
    threads: int,
    cuda_graphs: bool,
    tf32: bool = False,
    tuning: Mapping[str, object] | None = None,
) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = FATAL_ONLY
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # onnxruntime would keep a memory plan for every input shape it has ever seen.
    options.enable_mem_pattern = False
    for name, value in (tuning or {}).items():
        setattr(options, name, value)
    if any(opset.domain == jitney_ops.DOMAIN for opset in graph.proto.opset_import):
        options.register_custom_ops_library(str(jitney_ops.library_path()))
    source = graph.proto.SerializeToString() if graph.rewritten else graph.path
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(graph.path.parent))
    provider, settings = _provider(device, cuda_graphs, tf32)
    try:
        with _creating:
            session = onnxruntime.InferenceSession(
                source,
                options,
                providers=[(provider, settings)],
                enable_fallback=False,
            )
    except Exception as error:
        repair = "; generate that locale with `locale-gen`" if "locale" in str(error) else ""
        raise LoadError(f"onnxruntime cannot load {graph.path}: {_plain_words(error)}{repair}") from error
    # It keeps the graph's bytes, a second copy of the weights, for a fallback that is turned off.
    session._model_bytes = None
    # When CUDA fails to start, onnxruntime carries on with the CPU, whatever `enable_fallback` says.
    if provider not in session.get_providers():
        raise DeviceError(f"onnxruntime could not start on {device}; `jitney doctor` shows the cause and the repair")
    return session


def run_options(cuda_graph: int = -1) -> onnxruntime.RunOptions:
    """`cuda_graph` names the graph to capture or replay, in a session that captures; -1 runs eagerly."""
    options = onnxruntime.RunOptions()
    options.log_severity_level = FATAL_ONLY
    options.add_run_config_entry("gpu_graph_id", str(cuda_graph))
    return options


def run_error(error: Exception, device: Device) -> JitneyError:
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)):
        return OutOfMemoryError(f"{device} is out of memory")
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


def _provider(device: Device, cuda_graphs: bool, tf32: bool) -> tuple[str, dict[str, str]]:
    if device.kind == "cpu":
        return "CPUExecutionProvider", {}
    return "CUDAExecutionProvider", {
        "device_id": str(device.index),
        # The exhaustive search would run again for every new batch size.
        "cudnn_conv_algo_search": "HEURISTIC",
        # On by default in onnxruntime, though it keeps only 10 bits of each FP32 operand.
        "use_tf32": str(int(tf32)),
        "enable_cuda_graph": str(int(cuda_graphs)),
    }


def _plain_words(error: Exception) -> str:
    """onnxruntime's message without its status code, source locations and C++ signatures."""
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", shorten(str(error), 4000))
    text = re.sub(r"/onnxruntime_src/\S+:\d+ .*?\)( const)?( \[with [^\]]*\])? ", "", text)
    return shorten(" ".join(text.replace("Non-zero status code returned while running ", "").split()), 600)
