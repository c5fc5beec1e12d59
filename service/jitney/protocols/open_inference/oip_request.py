"""Reads an Open Inference Protocol request, with Triton's extensions. /docs shows these same structures."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct

from jitney.protocols.json_text.json_body import (
    BARE_WORDS,
    MAX_ENTRIES,
    check_strings,
    read_json,
    shown,
    structure_error,
)
from jitney.protocols.json_text.json_tensors import MAX_RANK, check_extent, read_values
from jitney.settings import Settings
from jitney_runtime.core.binary_tensors import read_bytes, read_string
from jitney_runtime.core.datatypes import BY_NAME, BYTES, Array, Datatype, Tensors
from jitney_runtime.core.description import Description
from jitney_runtime.core.envelope import Envelope
from jitney_runtime.core.errors import InvalidRequestError, quote, shorten
from jitney_runtime.core.request import Request
from jitney_runtime.core.signature import VARIABLE

JSON_LENGTH = b"inference-header-content-length"
# The depth of a tensor's parameters.
ENVELOPE_DEPTH = 4
# Up to this size, even a body that is all one shape is cheap to build.
SHORT_JSON_BYTES = 2**18

Natural = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Shape = Annotated[tuple[Natural, ...], Meta(max_length=MAX_RANK)]
_ABSENT = msgspec.Raw()


class InputParameters(Struct, gc=False):
    binary_data_size: Annotated[Natural, Meta(description="The tensor's bytes follow the JSON.")] | None = None
    shared_memory_region: Annotated[str, Meta(description="Not supported.")] | None = None


class InputTensor(Struct, gc=False):
    name: str
    shape: Shape
    datatype: Annotated[str, Meta(extra_json_schema={"enum": list(BY_NAME)})]
    data: Annotated[
        msgspec.Raw, Meta(description="Row-major; flat or nested.", extra_json_schema={"type": "array", "items": {}})
    ] = msgspec.field(default_factory=lambda: _ABSENT)
    parameters: InputParameters | None = None


class OutputParameters(Struct, gc=False):
    binary_data: bool | None = None
    classification: Annotated[Natural, Meta(description="Answer with the best k, as value:index[:label].")] = 0
    shared_memory_region: Annotated[str, Meta(description="Not supported.")] | None = None


class RequestedOutput(Struct, gc=False):
    name: str
    parameters: OutputParameters | None = None


class Scheduling(Struct, gc=False):
    priority: Annotated[int, Meta(ge=0, description="1 is the highest; 0 means the default, 3.")] = 0
    timeout: Annotated[Natural, Meta(description="Microseconds in the queue; 0 means no limit.")] = 0
    sequence_id: Annotated[int, Meta(ge=0)] | Annotated[str, Meta(max_length=256)] = 0
    sequence_start: bool = False
    sequence_end: bool = False


class RequestParameters(Scheduling):
    binary_data_output: bool = False


class InferRequest(Struct, gc=False):
    inputs: list[InputTensor]
    id: str | None = None
    outputs: list[RequestedOutput] | None = None
    parameters: RequestParameters | None = None


class _TensorInLongJson(InputTensor):
    """msgspec would build a shape of millions before it checked the length."""

    shape: msgspec.Raw  # type: ignore[assignment]

    def __post_init__(self) -> None:
        text = bytes(self.shape)
        try:
            self.shape = _SHAPE_DECODER.decode(text if text.count(b",") < MAX_RANK else b"")
        except msgspec.DecodeError:
            raise _shape_error(quote(self.name), self.shape) from None


class _LongRequest(InferRequest):
    inputs: list[_TensorInLongJson]  # type: ignore[assignment]


class _LooseInputs(Struct):
    inputs: list[dict[str, msgspec.Raw]]


class _AllParameters(Struct):
    parameters: dict[str, bool | int | float | str]


_DECODER = msgspec.json.Decoder(InferRequest)
_PARAMETERS_DECODER = msgspec.json.Decoder(_AllParameters)
_LONG_DECODER: msgspec.json.Decoder[InferRequest] = msgspec.json.Decoder(_LongRequest)
_SHAPE_DECODER: msgspec.json.Decoder[Any] = msgspec.json.Decoder(Shape)
_LOOSE_DECODER = msgspec.json.Decoder(_LooseInputs)


def read_request(
    body: bytes, json_length: bytes | None, description: Description, settings: Settings
) -> tuple[InferRequest, Request]:
    """`json_length` is the Inference-Header-Content-Length header."""
    binary = memoryview(b"")
    if json_length is not None:
        length = _json_length(json_length, len(body))
        if length == 0:
            return InferRequest([], parameters=RequestParameters(binary_data_output=True)), Request(
                [_read_raw(memoryview(body), description)]
            )
        body, binary = body[:length], memoryview(body)[length:]
    try:
        envelope = read_json(
            body, _LONG_DECODER if len(body) > SHORT_JSON_BYTES else _DECODER, settings, ENVELOPE_DEPTH
        )
    except msgspec.ValidationError as error:
        raise _explain(error, body, settings) from error

    def values(position: int, tensor: InputTensor, datatype: Datatype) -> Array:
        nonlocal binary
        size = None if tensor.parameters is None else tensor.parameters.binary_data_size
        if size is None:
            if tensor.data is _ABSENT:
                raise InvalidRequestError("it has neither data nor the parameter binary_data_size")
            return read_values(tensor.data, datatype, tensor.shape)
        if tensor.data is not _ABSENT:
            raise InvalidRequestError("it has both data and the parameter binary_data_size")
        if size > len(binary):
            raise InvalidRequestError(
                f"binary_data_size is {size}, but {len(binary)} bytes are left after Inference-Header-Content-Length"
            )
        own, binary = binary[:size], binary[size:]
        return read_bytes(own, datatype, tensor.shape, description.signature.inputs[tensor.name].takes_bytes)

    inputs = read_inputs(envelope, description, values, settings.max_strings)
    if binary:
        raise InvalidRequestError(f"{len(binary)} bytes follow the tensors that binary_data_size accounts for")
    request = scheduled([inputs], envelope.parameters)
    if description.python_models:
        request.envelope = for_code(envelope, _parameters_in(body, settings) if envelope.parameters else None)
    return envelope, request


def for_code(envelope: InferRequest, parameters: Mapping[str, object] | None) -> Envelope | None:
    """What a model.py is told of a request, besides its tensors."""
    own = {key: value for key, value in (parameters or {}).items() if key not in RequestParameters.__struct_fields__}
    outputs = tuple([output.name for output in envelope.outputs or ()])
    timeout = envelope.parameters.timeout if envelope.parameters else 0
    if not (envelope.id or own or outputs or timeout):
        return None
    return Envelope(envelope.id or "", msgspec.json.encode(own).decode(), outputs, timeout)


def _parameters_in(body: bytes, settings: Settings) -> Mapping[str, object]:
    try:
        return read_json(body, _PARAMETERS_DECODER, settings, ENVELOPE_DEPTH).parameters
    except msgspec.ValidationError as error:
        raise structure_error(error) from error


def read_inputs(
    envelope: InferRequest,
    description: Description,
    values: Callable[[int, InputTensor, Datatype], Array],
    max_strings: int,
) -> Tensors:
    """`values` reads one tensor's data, wherever the transport keeps it."""
    inputs: Tensors = {}
    signature, strings = description.signature, 0
    for position, tensor in enumerate(envelope.inputs):
        datatype = wanted = signature.input(tensor.name).datatype
        shape = tensor.shape
        try:
            if tensor.name in inputs:
                raise InvalidRequestError("it is given twice")
            if tensor.datatype != datatype.name and tensor.datatype.upper() != datatype.name:
                datatype = _narrower(tensor.datatype, datatype, description)
            check_extent(shape)
            if datatype is BYTES:
                check_strings(strings := strings + math.prod(shape), max_strings)
            if tensor.parameters is not None and tensor.parameters.shared_memory_region is not None:
                raise InvalidRequestError("shared memory is not supported; send the data in the body")
            array = values(position, tensor, datatype)
            inputs[tensor.name] = array if datatype is wanted else array.astype(wanted.dtype)
        except InvalidRequestError as error:
            raise type(error)(f"input {quote(tensor.name)}: {error}") from None
    return inputs


def _narrower(given: str, wanted: Datatype, description: Description) -> Datatype:
    """A converted table's numbers are FP64, whatever the source's columns were. So they may be sent as any number."""
    datatype, table = BY_NAME.get(given.upper(), BYTES), description.table
    if datatype is BYTES or wanted.name != "FP64" or table is None or not table.is_stated:
        raise InvalidRequestError(f"the model takes {wanted.name}, got {shorten(given)}")
    return datatype


def scheduled(items: Sequence[Tensors], given: Scheduling | None) -> Request:
    if given is None:
        return Request(items)
    if not given.sequence_id and (given.sequence_start or given.sequence_end):
        raise InvalidRequestError("sequence_start and sequence_end need a sequence_id other than 0")
    timeout, sequence_id = given.timeout / 1e6 or None, given.sequence_id or None
    return Request(items, given.priority, timeout, sequence_id, given.sequence_start, given.sequence_end)


def _json_length(header: bytes, body_length: int) -> int:
    if not (header.isdigit() and len(header) < 20 and int(header) <= body_length):
        raise InvalidRequestError(
            f"Inference-Header-Content-Length must be from 0 to the body's {body_length} bytes, "
            f"got {quote(header.decode('latin-1'))}"
        )
    return int(header)


def _read_raw(body: memoryview, description: Description) -> Tensors:
    """With no JSON, the body is the only input's bytes, and its shape follows from their number."""
    if len(description.signature.required) != 1:
        raise InvalidRequestError(
            f"a raw body needs a model with 1 input; this has {len(description.signature.required)}"
        )
    spec = description.signature.required[0]
    shape = list((VARIABLE,) if spec.shape is None else spec.shape)
    if shape.count(VARIABLE) > 1:
        batch_axis = description.layout.input_axes[spec.name] if description.layout else None
        shape[shape.index(VARIABLE) if batch_axis is None else batch_axis] = 1
    try:
        if shape.count(VARIABLE) > 1:
            raise InvalidRequestError(f"a raw body cannot fill the variable axes of shape {list(spec.shape or ())}")
        if spec.datatype is BYTES:
            return {spec.name: np.array(read_string(body, 0, spec.takes_bytes), dtype=object).reshape([1] * len(shape))}
        if VARIABLE in shape:
            step = -math.prod(shape) * spec.datatype.dtype.itemsize
            shape[shape.index(VARIABLE)] = max(1, len(body) // max(step, 1))
        return {spec.name: read_bytes(body, spec.datatype, shape)}
    except InvalidRequestError as error:
        raise InvalidRequestError(f"input {quote(spec.name)}: {error}") from None


def _explain(error: msgspec.ValidationError, body: bytes, settings: Settings) -> InvalidRequestError:
    """msgspec says where by position; say which input, and what it held."""
    place = re.search(r"`\$\.inputs\[(\d+)\]\.?(\w*)[^`]*`$", str(error))
    # To this second reading a bare word is an object, and those were not counted.
    if place is None or any(body.count(word) > MAX_ENTRIES for word in BARE_WORDS):
        return structure_error(error)
    try:
        fields: dict[str, Any] = read_json(body, _LOOSE_DECODER, settings, ENVELOPE_DEPTH).inputs[int(place[1])]
    except (msgspec.ValidationError, IndexError):
        return structure_error(error)
    name = shown(fields["name"]) if "name" in fields else f"number {place[1]}"
    if place[2] == "shape":
        return _shape_error(name, fields["shape"])
    return InvalidRequestError(f"input {name}: {error}")


def _shape_error(name: str, shape: msgspec.Raw) -> InvalidRequestError:
    return InvalidRequestError(
        f"input {name}: a shape lists up to {MAX_RANK} sizes, each a whole number from 0; got {shown(shape)}"
    )
