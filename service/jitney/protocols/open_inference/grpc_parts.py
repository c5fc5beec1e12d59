"""Parses a large gRPC message in parts.

protobuf's parser holds the GIL throughout, and makes a hundred bytes of two. So a large request's data is found by
walking the wire format, and the parser is given only a bounded envelope, and then the data a piece at a time.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from jitney_runtime.core.errors import InvalidRequestError
from jitney_runtime.core.messages import messages

MAX_ENVELOPE_BYTES = 2**20
PIECE_BYTES = 2**17
# What a field costs of the envelope at least, which bounds the walk.
_LEAST_FIELD_BYTES = 16

_VARINT, _FIXED_64, _SIZED, _FIXED_32 = 0, 1, 2, 5
_INPUTS = messages.InferRequest.INPUTS_FIELD_NUMBER << 3 | _SIZED
_RAW = messages.InferRequest.RAW_INPUT_CONTENTS_FIELD_NUMBER << 3 | _SIZED
_CONTENTS = messages.Tensor.CONTENTS_FIELD_NUMBER << 3 | _SIZED
_STRINGS = messages.Contents.BYTES_CONTENTS_FIELD_NUMBER << 3 | _SIZED


class Parts(NamedTuple):
    envelope: Any  # an InferRequest
    raw: Any  # its raw_input_contents
    contents: list[list[memoryview]] | None  # each input's, unparsed; None if they are in the envelope


def parse(kind: Any, data: bytes | memoryview) -> Any:
    """For a message that holds no tensors, or whose tensors are not wanted."""
    if len(data) <= MAX_ENVELOPE_BYTES:
        return _parse(kind, data)
    if kind is not messages.InferHead:
        raise _too_large()
    return _parse(kind, _split(memoryview(data)).envelope.SerializeToString())


def parse_request(data: bytes) -> Parts:
    if len(data) > MAX_ENVELOPE_BYTES:
        return _split(memoryview(data))
    message = _parse(messages.InferRequest, data)
    return Parts(message, message.raw_input_contents, None)


def parse_contents(given: list[memoryview]) -> Iterator[Any]:
    """Small Contents messages that add up to the given ones."""
    for data in given:
        done = position = 0
        for tag, whole, payload in _fields(data):
            if len(payload) > PIECE_BYTES and tag != _STRINGS:
                yield _parse(messages.Contents, data[done:position])
                yield from _packed_pieces(tag, payload)
                done = position + len(whole)
            position += len(whole)
            if position - done > PIECE_BYTES:
                yield _parse(messages.Contents, data[done:position])
                done = position
        yield _parse(messages.Contents, data[done:])


def _packed_pieces(tag: int, payload: memoryview) -> Iterator[Any]:
    is_varints = tag >> 3 < messages.Contents.FP32_CONTENTS_FIELD_NUMBER
    while payload:
        size = min(PIECE_BYTES, len(payload))
        if is_varints:
            size = _varint(payload, size - 1)[1]  # on to the end of the number
        yield _parse(messages.Contents, _as_varint(tag) + _as_varint(size) + payload[:size])
        payload = payload[size:]


def _split(data: memoryview) -> Parts:
    envelope, raw, contents, room = bytearray(), [], [], MAX_ENVELOPE_BYTES

    def spend(size: int) -> None:
        nonlocal room
        room -= max(size, _LEAST_FIELD_BYTES)
        if room < 0:
            raise _too_large()

    for tag, whole, payload in _fields(data):
        spend(0 if tag in (_RAW, _INPUTS) else len(whole))
        if tag == _RAW:
            raw.append(payload)
        elif tag == _INPUTS:
            tensor, own = bytearray(), []
            for inner_tag, inner_whole, inner_payload in _fields(payload):
                spend(0 if inner_tag == _CONTENTS else len(inner_whole))
                if inner_tag == _CONTENTS:
                    own.append(inner_payload)
                else:
                    tensor += inner_whole
            envelope += _as_varint(tag) + _as_varint(len(tensor)) + tensor
            contents.append(own)
        else:
            envelope += whole
    return Parts(_parse(messages.InferRequest, memoryview(envelope)), raw, contents)


def _fields(data: memoryview) -> Iterator[tuple[int, memoryview, memoryview]]:
    """Each field's tag, all its bytes, and those after its tag and length."""
    stop = 0
    while (start := stop) < len(data):
        tag, inner = _varint(data, start)
        if tag & 7 == _SIZED:
            size, inner = _varint(data, inner)
            stop = inner + size
        elif tag & 7 == _VARINT:
            stop = _varint(data, inner)[1]
        elif tag & 7 in (_FIXED_32, _FIXED_64):
            stop = inner + (4 if tag & 7 == _FIXED_32 else 8)
        else:
            raise _invalid()  # proto3 has no groups
        if stop > len(data):
            raise _invalid()
        yield tag, data[start:stop], data[inner:stop]


def _varint(data: memoryview, start: int) -> tuple[int, int]:
    """The number, and where it ends."""
    number = 0
    for place, byte in enumerate(data[start : start + 10]):
        number |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return number, start + place + 1
    raise _invalid()


def _as_varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _as_varint(number >> 7)


def _parse(kind: Any, data: bytes | memoryview) -> Any:
    try:
        return kind.FromString(bytes(data))
    except DecodeError as error:
        raise _invalid() from error


def _invalid() -> InvalidRequestError:
    return InvalidRequestError("the message is not valid protobuf for this call")


def _too_large() -> InvalidRequestError:
    return InvalidRequestError(f"beside its tensors' data, a message may hold {MAX_ENVELOPE_BYTES} bytes")
