"""Reads config.pbtxt, and sorts its fields into those that take effect, those we can do without, and errors."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from jitney_runtime.core.datatypes import BY_NAME, Datatype
from jitney_runtime.core.errors import LoadError, quote, shorten
from jitney_runtime.core.messages import messages

TritonConfig = Any  # a ModelConfig message

_OURS = ("", "onnxruntime", "onnxruntime_onnx", "ensemble", "python")
_CHANGES_ANSWERS = """
    runtime batch_input batch_output cc_model_filenames model_operations.op_library_filename
    model_transaction_policy.decoupled model_repository_agents.agents
    input.is_shape_tensor input.allow_ragged_batch input.is_non_linear_format_io
    output.is_shape_tensor output.is_non_linear_format_io
    sequence_batching.control_input sequence_batching.iterative_sequence sequence_batching.state.initial_state.data_file
    ensemble_scheduling.step.model_namespace
""".split()  # noqa: SIM905
_IN_ANY_MODEL = "name platform backend version_policy max_batch_size input output"
_IN_AN_ENSEMBLE = f"{_IN_ANY_MODEL} ensemble_scheduling.step".split()
_IN_PYTHON = f"""{_IN_ANY_MODEL} default_model_filename parameters
    instance_group.name instance_group.kind instance_group.count instance_group.gpus
    dynamic_batching.preferred_batch_size dynamic_batching.max_queue_delay_microseconds
    dynamic_batching.priority_levels dynamic_batching.default_priority_level dynamic_batching.priority_queue_policy
    dynamic_batching.default_queue_policy.default_timeout_microseconds
    dynamic_batching.default_queue_policy.allow_timeout_override dynamic_batching.default_queue_policy.max_queue_size
""".split()
_IN_A_GRAPH = [
    *_IN_PYTHON,
    "model_warmup",
    "optimization.graph.level",
    "sequence_batching.max_sequence_idle_microseconds",
    "sequence_batching.state",
]


def read_triton_config(path: Path) -> TritonConfig:
    """Raises LoadError if it is for another backend, or serving it without some field would change answers."""
    try:
        config = text_format.Parse(path.read_text(encoding="utf-8-sig"), messages.ModelConfig())
    except UnicodeDecodeError as error:
        raise LoadError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except (OSError, ValueError, RecursionError, text_format.ParseError) as error:
        raise LoadError(f"cannot read {path}: {shorten(' '.join(str(error).split()), 300)}") from error
    for backend in (config.backend, config.platform):
        if backend.lower() not in _OURS:
            raise LoadError(
                f"config.pbtxt is for Triton's {quote(backend)} backend, and jitney runs only ONNX and Python models"
            )
    if not (config.backend or config.platform) and _holds_only_python(path.parent, config.default_model_filename):
        config.backend = "python"
    check_fields(config)
    return config


def is_python(config: TritonConfig) -> bool:
    return "python" in (config.backend.lower(), config.platform.lower())


def check_fields(config: TritonConfig, origin: str = "config.pbtxt") -> None:
    refused = set(_CHANGES_ANSWERS)
    if config.HasField("ensemble_scheduling"):
        refused |= {"input.reshape", "output.reshape"}
    if is_python(config):
        refused = refused - {"input.allow_ragged_batch"} | {"sequence_batching", "ensemble_scheduling"}
        if "EXECUTION_ENV_PATH" in config.parameters:
            raise LoadError(
                f"{origin} sets EXECUTION_ENV_PATH, which jitney lacks; remove it, "
                "and install the model's packages where jitney is installed"
            )
    for field in _fields_set(config):
        if field in refused:
            raise LoadError(f"{origin} sets {field}, which jitney lacks, and which would change the answers")


def _holds_only_python(folder: Path, file_name: str) -> bool:
    if file_name:
        return file_name.endswith(".py")
    return any(folder.glob("[0-9]*/model.py")) and not any(folder.glob("[0-9]*/*.[oO][nN][nN][xX]"))


def ignored_fields(config: TritonConfig) -> list[str]:
    """The outermost fields that are set and have no effect here."""
    used = _IN_PYTHON if is_python(config) else _IN_A_GRAPH
    if config.HasField("ensemble_scheduling"):
        used = _IN_AN_ENSEMBLE
    ignored: list[str] = []
    for field in _fields_set(config):
        if not any(_is_within(field, other) or _is_within(other, field) for other in used + ignored):
            ignored.append(field)
    return ignored


def enum_name(message: Any, field: str) -> str:
    """A number that names nothing counts as the default."""
    values = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number
    return str(values.get(getattr(message, field), values[0]).name)


def datatype_of(tensor: Any) -> Datatype | None:
    return BY_NAME.get(enum_name(tensor, "data_type").removeprefix("TYPE_").replace("STRING", "BYTES"))


def as_data(message: Any) -> dict[str, Any]:
    """As Triton writes JSON: enums by name, and int64 as numbers."""
    data: dict[str, Any] = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.enum_type and not field.is_repeated:
            data[field.name] = enum_name(message, field.name)
        elif not field.message_type:
            data[field.name] = list(value) if field.is_repeated else value
        elif field.message_type.GetOptions().map_entry:
            holds_messages = field.message_type.fields_by_name["value"].message_type
            data[field.name] = {str(key): as_data(each) if holds_messages else each for key, each in value.items()}
        elif field.is_repeated:
            data[field.name] = list(map(as_data, value))
        elif message.HasField(field.name):
            data[field.name] = as_data(value)
    return data


def _is_within(field: str, outer: str) -> bool:
    return f"{field}.".startswith(f"{outer}.")


def _fields_set(message: Any, prefix: str = "") -> Iterator[str]:
    for field, value in message.ListFields():
        yield prefix + field.name
        if field.message_type and not field.message_type.GetOptions().map_entry:
            for each in value if field.is_repeated else [value]:
                yield from _fields_set(each, f"{prefix}{field.name}.")
