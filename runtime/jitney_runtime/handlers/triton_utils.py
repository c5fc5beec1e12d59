"""What a model.py imports as `triton_python_backend_utils`: the names in Triton's docs for its Python backend.

Those that jitney lacks are here too, and raise an error that names them. What only triton_program.py uses starts with
an underscore, so that a model sees no other names than Triton's.
"""

import enum
import json
import struct
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from jitney_runtime.core.envelope import Envelope
from jitney_runtime.handlers.triton_completion import ModelConfig as ModelConfig

TRITONSERVER_REQUEST_FLAG_SEQUENCE_START = 1
TRITONSERVER_REQUEST_FLAG_SEQUENCE_END = 2
TRITONSERVER_REQUEST_RELEASE_ALL = 1
TRITONSERVER_REQUEST_RELEASE_RESCHEDULE = 2
TRITONSERVER_RESPONSE_COMPLETE_FINAL = 1
TRITONSERVER_MEMORY_GPU = 0
TRITONSERVER_MEMORY_CPU = 1

# In the order of Triton's numbers for them, from 1.
TRITON_STRING_TO_NUMPY: dict[str, type] = {
    "TYPE_BOOL": bool,
    "TYPE_UINT8": np.uint8,
    "TYPE_UINT16": np.uint16,
    "TYPE_UINT32": np.uint32,
    "TYPE_UINT64": np.uint64,
    "TYPE_INT8": np.int8,
    "TYPE_INT16": np.int16,
    "TYPE_INT32": np.int32,
    "TYPE_INT64": np.int64,
    "TYPE_FP16": np.float16,
    "TYPE_FP32": np.float32,
    "TYPE_FP64": np.float64,
    "TYPE_STRING": np.object_,
}
_NUMBERS: dict[np.dtype[Any], int] = {
    np.dtype(kind): number for number, kind in enumerate(TRITON_STRING_TO_NUMPY.values(), start=1)
}
_DLPACK_CPU = (1, 0)
_LENGTH = struct.Struct("<I")


class _Server:
    """What this module needs from outside. The program sets each before it imports a model.py."""

    model_dir: str
    log: Callable[[str, str], None]
    call: Callable[["InferenceRequest"], "InferenceResponse"]


_server = _Server()


class TritonModelException(Exception):
    pass


def _refuse(feature: str) -> NoReturn:
    raise TritonModelException(f"jitney does not support {feature}")


def _require(value: object, kind: type, role: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{role} must be of type {kind.__name__}, got {type(value).__name__}")


class _ErrorCode(enum.IntEnum):
    UNKNOWN = 0
    INTERNAL = 1
    NOT_FOUND = 2
    INVALID_ARG = 3
    UNAVAILABLE = 4
    UNSUPPORTED = 5
    ALREADY_EXISTS = 6
    CANCELLED = 7


class TritonError:
    UNKNOWN, INTERNAL, NOT_FOUND, INVALID_ARG, UNAVAILABLE, UNSUPPORTED, ALREADY_EXISTS, CANCELLED = _ErrorCode

    def __init__(self, message: str | bytes, code: _ErrorCode = _ErrorCode.INTERNAL) -> None:
        self._message = _text(message, "a TritonError's message")
        self._code = _ErrorCode(code)

    def message(self) -> str:
        return self._message

    def code(self) -> _ErrorCode:
        return self._code


class Tensor:
    __slots__ = ("_array", "_name")

    def __init__(self, name: str, array: NDArray[Any]) -> None:
        if type(array) is not np.ndarray or type(name) is not str or not name or array.dtype not in _NUMBERS:
            name = _text(name, "a Tensor's name")
            _check_tensor(name, array)
        self._name = name
        self._array = array

    def name(self) -> str:
        return self._name

    def as_numpy(self) -> NDArray[Any]:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def triton_dtype(self) -> int:
        return _NUMBERS.get(self._array.dtype, _NUMBERS[np.dtype(object)])

    def is_cpu(self) -> bool:
        return True

    def to_dlpack(self) -> Any:
        return self.__dlpack__()

    def __dlpack__(self, **options: Any) -> Any:
        if self._array.dtype.kind in "OS":
            raise TritonModelException("DLPack cannot hold a tensor of strings")
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU

    @staticmethod
    def from_dlpack(name: str, source: Any) -> "Tensor":
        try:
            return Tensor(name, np.from_dlpack(source if hasattr(source, "__dlpack__") else _Capsule(source)))
        except (BufferError, RuntimeError) as error:
            _refuse(
                f"GPU tensors or BF16 in Tensor.from_dlpack; give it a CPU tensor of one of NumPy's types ({error})"
            )


def _check_tensor(name: str, array: NDArray[Any]) -> None:
    _require(array, np.ndarray, "a Tensor's values")
    if not name:
        raise TritonModelException("a Tensor's name cannot be empty")
    if array.dtype not in _NUMBERS and array.dtype.kind != "S":
        raise TritonModelException(f"a Tensor cannot hold NumPy's {array.dtype}; for text, use dtype=object")


class _Capsule:
    """NumPy takes only an object that gives a DLPack capsule, and not the capsule."""

    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: Any) -> Any:
        return self._capsule


class InferenceResponse:
    __slots__ = ("_error", "_tensors")

    def __init__(
        self, output_tensors: Iterable[Tensor] = (), error: TritonError | None = None, parameters: Any = None
    ) -> None:
        self._tensors = list(output_tensors)
        self._error = error
        for tensor in self._tensors:
            if type(tensor) is not Tensor:
                _require(tensor, Tensor, "each of output_tensors")
        if error is not None:
            _require(error, TritonError, "an InferenceResponse's error")
        if parameters:
            _refuse("an InferenceResponse's parameters")

    def output_tensors(self) -> list[Tensor]:
        return list(self._tensors)

    def has_error(self) -> bool:
        return self._error is not None

    def error(self) -> TritonError | None:
        return self._error


class PreferredMemory:
    def __init__(self, preferred_memory_type: int, preferred_device_id: int = 0) -> None:
        if preferred_memory_type != TRITONSERVER_MEMORY_CPU:
            _refuse("GPU tensors (TRITONSERVER_MEMORY_GPU); ask for TRITONSERVER_MEMORY_CPU")


class InferenceTrace:
    def get_context(self, mode: str = "") -> None:
        """As in Triton with tracing off."""


class InferenceRequest:
    __slots__ = ("_envelope", "_inputs", "_model", "_version")

    def __init__(
        self,
        request_id: str | bytes = "",
        correlation_id: int | str = 0,
        inputs: Iterable[Tensor] = (),
        requested_output_names: Iterable[str | bytes] = (),
        model_name: str | bytes = "",
        model_version: int = -1,
        flags: int = 0,
        timeout: int = 0,
        preferred_memory: PreferredMemory | None = None,
        trace: InferenceTrace | None = None,
        parameters: Mapping[str, bool | int | str] | str | None = None,
    ) -> None:
        """One that a model makes, to call another."""
        request_id, model_name = _text(request_id, "request_id"), _text(model_name, "model_name")
        outputs = tuple(_text(name, "each of requested_output_names") for name in requested_output_names)
        if correlation_id:
            _refuse("calls in a sequence (correlation_id)")
        self.set_flags(flags)
        self._inputs, self._model, self._version = list(inputs), model_name, int(model_version)
        for tensor in self._inputs:
            _require(tensor, Tensor, "each of inputs")
        given = json.loads(parameters) if isinstance(parameters, str) and parameters else dict(parameters or {})
        if not all(isinstance(value, bool | int | float | str) for value in given.values()):
            raise TritonModelException("each of a request's parameters must be a bool, a number or a str")
        written = json.dumps(given, separators=(",", ":"), ensure_ascii=False)
        self._envelope = Envelope(request_id, written, outputs, int(timeout))

    def inputs(self) -> list[Tensor]:
        return list(self._inputs)

    def request_id(self) -> str:
        return self._envelope.id

    def parameters(self) -> str:
        return self._envelope.parameters

    def requested_output_names(self) -> set[str]:
        return set(self._envelope.outputs)

    def timeout(self) -> int:
        return self._envelope.timeout

    def correlation_id(self) -> int:
        return 0

    def flags(self) -> int:
        return 0

    def set_flags(self, flags: int) -> None:
        if flags:
            _refuse("calls in a sequence (flags)")

    def set_release_flags(self, flags: int) -> None:
        if flags != TRITONSERVER_REQUEST_RELEASE_ALL:
            _refuse("rescheduling a request (set_release_flags)")

    def is_cancelled(self) -> bool:
        """A request that is cancelled in the queue never gets here, and a running one is left to finish."""
        return False

    def trace(self) -> InferenceTrace:
        return InferenceTrace()

    def exec(self, decoupled: bool = False) -> InferenceResponse:
        if decoupled:
            _refuse("decoupled replies (exec with decoupled=True)")
        return _server.call(self)

    def async_exec(self, decoupled: bool = False) -> NoReturn:
        _refuse("async_exec; use exec")

    def get_response_sender(self) -> NoReturn:
        _refuse("decoupled replies (get_response_sender); return the responses from execute")


class Logger:
    class LogLevel(enum.Enum):
        INFO = "info"
        WARNING = "warning"
        ERROR = "error"
        VERBOSE = "verbose"

    INFO, WARNING, ERROR, VERBOSE = LogLevel

    @staticmethod
    def log(message: str | bytes, level: LogLevel = LogLevel.INFO) -> None:
        text = _text(message, "a log message")
        if level is not Logger.VERBOSE:  # Triton leaves these out too, unless it is asked for them
            _server.log(level.value, text)

    @staticmethod
    def log_info(message: str) -> None:
        Logger.log(message, Logger.INFO)

    @staticmethod
    def log_warn(message: str) -> None:
        Logger.log(message, Logger.WARNING)

    @staticmethod
    def log_error(message: str) -> None:
        Logger.log(message, Logger.ERROR)

    @staticmethod
    def log_verbose(message: str) -> None:
        Logger.log(message, Logger.VERBOSE)


def _text(message: str | bytes, role: str) -> str:
    """Triton takes bytes wherever it takes a str, and models pass it the elements of string tensors."""
    if isinstance(message, bytes):
        return message.decode(errors="replace")
    _require(message, str, role)
    return message.encode(errors="replace").decode()  # a lone surrogate could not be sent


class MetricFamily:
    COUNTER, GAUGE, HISTOGRAM = range(3)

    def __init__(self, *_: Any, **__: Any) -> None:
        _refuse("custom metrics (MetricFamily)")


def load_model(*_: Any, **__: Any) -> NoReturn:
    _refuse("load_model; every model is loaded at the start")


def unload_model(*_: Any, **__: Any) -> NoReturn:
    _refuse("unload_model")


def is_model_ready(*_: Any, **__: Any) -> NoReturn:
    _refuse("is_model_ready; call the model, and look at the response's error")


def get_model_dir() -> str:
    return _server.model_dir


def get_input_tensor_by_name(inference_request: InferenceRequest, name: str) -> Tensor | None:
    for tensor in inference_request._inputs:
        if tensor._name == name:
            return tensor
    return None


def get_output_tensor_by_name(inference_response: InferenceResponse, name: str) -> Tensor | None:
    for tensor in inference_response._tensors:
        if tensor._name == name:
            return tensor
    return None


def get_input_config_by_name(model_config: Mapping[str, Any], name: str) -> Any:
    return next((each for each in model_config.get("input", ()) if each["name"] == name), None)


def get_output_config_by_name(model_config: Mapping[str, Any], name: str) -> Any:
    return next((each for each in model_config.get("output", ()) if each["name"] == name), None)


def using_decoupled_model_transaction_policy(model_config: Mapping[str, Any]) -> bool:
    return bool(model_config.get("model_transaction_policy", {}).get("decoupled"))


def triton_string_to_numpy(triton_type_string: str) -> type:
    return TRITON_STRING_TO_NUMPY[triton_type_string]


def triton_to_numpy_type(data_type: int) -> type | None:
    return next((dtype.type for dtype, number in _NUMBERS.items() if number == data_type), None)


def numpy_to_triton_type(data_type: Any) -> int | None:
    dtype = np.dtype(data_type)
    return _NUMBERS.get(np.dtype(object) if dtype.kind == "S" else dtype)


def serialize_byte_tensor(input_tensor: NDArray[Any]) -> bytes:
    if input_tensor.dtype.kind not in "OS":
        raise TritonModelException(f"serialize_byte_tensor takes an array of strings, got {input_tensor.dtype}")
    elements = [each if isinstance(each, bytes) else str(each).encode() for each in input_tensor.flat]
    return b"".join(_LENGTH.pack(len(each)) + each for each in elements)


def deserialize_bytes_tensor(encoded_tensor: bytes) -> NDArray[Any]:
    elements: list[bytes] = []
    offset = 0
    while offset < len(encoded_tensor):
        (length,) = _LENGTH.unpack_from(encoded_tensor, offset)
        elements += struct.unpack_from(f"{length}s", encoded_tensor, offset + _LENGTH.size)
        offset += _LENGTH.size + length
    return np.array(elements, object)


def __getattr__(name: str) -> NoReturn:
    raise AttributeError(f"jitney's triton_python_backend_utils has no {name}")
