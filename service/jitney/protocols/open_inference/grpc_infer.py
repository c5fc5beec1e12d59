"""gRPC's infer request and response as a wire format. The checks and the messages are those of the REST form."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import numpy as np

from jitney.protocols.json_text.json_body import structure_error
from jitney.protocols.json_text.json_tensors import check_count
from jitney.protocols.open_inference.grpc_parts import parse as parse
from jitney.protocols.open_inference.grpc_parts import parse_contents, parse_request
from jitney.protocols.open_inference.oip import Exchange
from jitney.protocols.open_inference.oip_reply import ReplyForm
from jitney.protocols.open_inference.oip_request import InferRequest, InputTensor, for_code, read_inputs, scheduled
from jitney.protocols.wire import Headers, Reply
from jitney.settings import Settings
from jitney_runtime.core.binary_tensors import read_bytes, read_string, write_bytes
from jitney_runtime.core.datatypes import BY_DTYPE, BYTES, Array, Datatype, Tensors
from jitney_runtime.core.description import Description
from jitney_runtime.core.errors import InvalidRequestError
from jitney_runtime.core.messages import messages

# Each type's field of `contents`, and the type of that field.
_CONTENTS: dict[str, tuple[str, type]] = {
    "BOOL": ("bool_contents", np.bool_),
    **dict.fromkeys(("INT8", "INT16", "INT32"), ("int_contents", np.int32)),
    "INT64": ("int64_contents", np.int64),
    **dict.fromkeys(("UINT8", "UINT16", "UINT32"), ("uint_contents", np.uint32)),
    "UINT64": ("uint64_contents", np.uint64),
    "FP32": ("fp32_contents", np.float32),
    "FP64": ("fp64_contents", np.float64),
    "BYTES": ("bytes_contents", object),
}


class GrpcDecoder:
    is_slow = False

    def __init__(self, description: Description, settings: Settings) -> None:
        self._description = description
        self._max_strings = settings.max_strings

    def decode(self, body: bytes, headers: Headers) -> "_Exchange":
        (message, raw, unparsed), signature = parse_request(body), self._description.signature
        if len(message.inputs) > 2 * len(signature.inputs) + 8 or len(message.outputs) > 2 * len(signature.outputs) + 8:
            raise InvalidRequestError("the request names more tensors than the model has")
        envelope = _envelope(message)
        if raw and len(raw) != len(message.inputs):
            raise InvalidRequestError(f"there are {len(message.inputs)} inputs, and {len(raw)} raw_input_contents")

        def values(position: int, tensor: InputTensor, datatype: Datatype) -> Array:
            contents = [message.inputs[position].contents] if unparsed is None else parse_contents(unparsed[position])
            takes_bytes = signature.inputs[tensor.name].takes_bytes
            if not raw:
                return _read_contents(contents, datatype, tensor.shape, len(body), takes_bytes)
            if any(each.ByteSize() for each in contents):
                raise InvalidRequestError("contents cannot be mixed with raw_input_contents")
            return read_bytes(memoryview(raw[position]), datatype, tensor.shape, takes_bytes)

        request = scheduled([read_inputs(envelope, self._description, values, self._max_strings)], envelope.parameters)
        if self._description.python_models:
            envelope.id = message.id
            request.envelope = for_code(envelope, _parameters(message))
        return _Exchange(request, message.id or None, ReplyForm(envelope, self._description))


class _Exchange(Exchange):
    def encode(self, answers: Sequence[Tensors]) -> Reply:
        description = self.reply_form.description
        response = messages.InferResponse(model_name=description.name, model_version=description.version, id=self.id)
        for name, array in self.reply_form.tensors(answers[0]).items():
            response.outputs.add(name=name, datatype=BY_DTYPE[array.dtype].name, shape=array.shape)
            response.raw_output_contents.append(write_bytes(array))
        return Reply(200, response.SerializeToString(), ())


def _envelope(message: Any) -> InferRequest:
    inputs = [
        {"name": each.name, "datatype": each.datatype, "shape": each.shape[:64], "parameters": _parameters(each)}
        for each in message.inputs
    ]
    outputs = [{"name": each.name, "parameters": _parameters(each)} for each in message.outputs]
    try:
        return msgspec.convert({"inputs": inputs, "outputs": outputs, "parameters": _parameters(message)}, InferRequest)
    except msgspec.ValidationError as error:
        raise structure_error(error) from error


def _parameters(message: Any) -> dict[str, Any] | None:
    given = message.parameters.items()
    return {key: getattr(value, field) for key, value in given if (field := value.WhichOneof("choice"))} or None


def _read_contents(
    pieces: Iterable[Any], datatype: Datatype, shape: tuple[int, ...], message_bytes: int, takes_bytes: bool
) -> Array:
    if datatype.name not in _CONTENTS:
        raise InvalidRequestError(f"{datatype.name} can be sent only in raw_input_contents")
    field, dtype = _CONTENTS[datatype.name]
    # A value takes a byte at least, so nothing is allocated from a claim that the message cannot meet.
    count, found = math.prod(shape), 0
    flat = np.empty(count if count <= message_bytes else 0, datatype.dtype)
    for contents in pieces:
        if found > count:
            raise InvalidRequestError(f"shape {list(shape)} needs {count} values, got at least {found}")
        if others := [each.name for each, _ in contents.ListFields() if each.name != field]:
            raise InvalidRequestError(f"{datatype.name} goes in {field}, not in {others[0]}")
        values = getattr(contents, field)
        start, found = found, found + len(values)
        if found > flat.size:
            continue
        if datatype is BYTES:
            flat[start:found] = [
                read_string(memoryview(each), at, takes_bytes) for at, each in enumerate(values, start)
            ]
            continue
        wide: Array = np.array(values[:], dtype)
        flat[start:found] = wide
        if wide.dtype != flat.dtype and (wrapped := flat[start:found] != wide).any():
            raise InvalidRequestError(f"{wide[wrapped][0]} is out of range for {datatype.name}")
    check_count(found, shape)
    return flat.reshape(shape)
