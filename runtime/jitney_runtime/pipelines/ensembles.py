"""Reads a Triton ensemble from config.pbtxt."""

import re
from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from jitney_runtime.datatypes import DATATYPES
from jitney_runtime.errors import LoadError, quote
from jitney_runtime.graph.signature import Signature
from jitney_runtime.repository.config import StepConfig

_Field = descriptor_pb2.FieldDescriptorProto
# The part of Triton's ModelConfig that an ensemble needs. A list marks a repeated field.
_MESSAGES: dict[str, dict[str, Any]] = {
    "Pair": {"key": _Field.TYPE_STRING, "value": _Field.TYPE_STRING},
    "Step": {
        "model_name": _Field.TYPE_STRING,
        "model_version": _Field.TYPE_INT64,
        "input_map": ["Pair"],
        "output_map": ["Pair"],
    },
    "Ensemble": {"step": ["Step"]},
    "Tensor": {"name": _Field.TYPE_STRING, "data_type": "DataType"},
    "Config": {"input": ["Tensor"], "output": ["Tensor"], "ensemble_scheduling": "Ensemble"},
}
_LIST_WITHOUT_COLON = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|#.*)|(\w)\s*\[""")
_TYPE_NAMES = ["TYPE_INVALID", *(f"TYPE_{each.name.replace('BYTES', 'STRING')}" for each in DATATYPES)]


class Ensemble:
    def __init__(self, path: Path) -> None:
        try:
            text = path.read_text(encoding="utf-8-sig")
            # protobuf skips an unknown list of messages only if the optional colon is there.
            text = _LIST_WITHOUT_COLON.sub(lambda match: match[1] or f"{match[2]}: [", text)
            self._config = text_format.Parse(text, _config_class()(), allow_unknown_field=True)
        except (OSError, UnicodeDecodeError, text_format.ParseError) as error:
            raise LoadError(f"cannot read {path}: {error}") from error
        self.inputs = [tensor.name for tensor in self._config.input]
        self.outputs = [tensor.name for tensor in self._config.output]
        self.steps = [
            StepConfig(
                model=step.model_name,
                version=step.model_version if step.model_version > 0 else None,
                inputs={pair.key: pair.value for pair in step.input_map},
                outputs={pair.key: pair.value for pair in step.output_map},
            )
            for step in self._config.ensemble_scheduling.step
        ]

    def check_types(self, signature: Signature) -> None:
        for declared, specs in ((self._config.input, signature.inputs), (self._config.output, signature.outputs)):
            for tensor in declared:
                found = specs[tensor.name].datatype
                if tensor.data_type and DATATYPES[tensor.data_type - 1] is not found:
                    stated = _TYPE_NAMES[tensor.data_type]
                    raise LoadError(f"config.pbtxt has {quote(tensor.name)} as {stated}, and its step as {found.name}")


@cache
def _config_class() -> Any:
    """In a pool of its own, since a program may also import Triton's messages."""
    file = descriptor_pb2.FileDescriptorProto(name="ensemble.proto", syntax="proto3")
    enum = file.enum_type.add(name="DataType")
    for number, name in enumerate(_TYPE_NAMES):
        enum.value.add(name=name, number=number)
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (field_name, kind) in enumerate(fields.items(), start=1):
            label, kind = (_Field.LABEL_REPEATED, kind[0]) if isinstance(kind, list) else (_Field.LABEL_OPTIONAL, kind)
            typed = {"type_name": kind} if isinstance(kind, str) else {"type": kind}
            message.field.add(name=field_name, number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Config"))
