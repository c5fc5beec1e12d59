"""Builds protobuf message classes from a short description.

Each set lives in a pool of its own: two copies of Triton's `inference` package in the default pool would clash, and
programs import tritonclient beside jitney.
"""

import re
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto
# `name=number type`. A type may be `type[]` or `key:value`, and `?` puts the field in its message's oneof.
_FIELD = re.compile(r"(\??)(\w+)=(\d+) (?:(\w+):)?(\w+)(\[\])?")


def build_messages(messages: Mapping[str, str], enums: Mapping[str, Sequence[str]]) -> SimpleNamespace:
    file = descriptor_pb2.FileDescriptorProto(name="jitney.proto", syntax="proto3")
    for name, values in enums.items():
        file.enum_type.add(name=name, value=[{"name": value, "number": at} for at, value in enumerate(values)])

    def typed(kind: str) -> dict[str, Any]:
        return {"type_name": kind} if kind[0].isupper() else {"type": getattr(_Field, f"TYPE_{kind.upper()}")}

    for name, fields in messages.items():
        message = file.message_type.add(name=name, oneof_decl=[{"name": "choice"}] if "?" in fields else [])
        for is_choice, field_name, number, key, kind, is_list in _FIELD.findall(fields):
            if key:
                entry = message.nested_type.add(name=f"{field_name.title().replace('_', '')}Entry")
                entry.options.map_entry = True
                entry.field.add(name="key", number=1, label=_Field.LABEL_OPTIONAL, **typed(key))
                entry.field.add(name="value", number=2, label=_Field.LABEL_OPTIONAL, **typed(kind))
                kind = entry.name
            label = _Field.LABEL_REPEATED if key or is_list else _Field.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=int(number), label=label, **typed(kind))
            if is_choice:
                field.oneof_index = 0
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return SimpleNamespace(
        **{name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in messages}
    )
