"""A tensor's values as bytes: little-endian, a byte for a BOOL, and a uint32 length before each BYTES element."""

import base64
import math
import string
import struct
from collections.abc import Sequence

import numpy as np

from jitney_runtime.core.datatypes import BOOL, BYTES, Array, Datatype
from jitney_runtime.core.errors import InvalidRequestError, quote

_LENGTH = struct.Struct("<I")
_STANDARD_ALPHABET = bytes.maketrans(b"-_", b"+/")


def read_bytes(data: memoryview, datatype: Datatype, shape: Sequence[int], takes_bytes: bool = False) -> Array:
    count = math.prod(shape)
    if datatype is BYTES:
        return np.array(_read_strings(data, count, shape, takes_bytes), dtype=object).reshape(shape)
    if len(data) != count * datatype.dtype.itemsize:
        raise InvalidRequestError(
            f"shape {list(shape)} of {datatype.name} needs {count * datatype.dtype.itemsize} bytes, got {len(data)}"
        )
    array = np.frombuffer(data, datatype.dtype).reshape(shape)
    if datatype is BOOL and count and (highest := array.view(np.uint8).max()) > 1:
        raise InvalidRequestError(f"a BOOL's byte is 0 or 1, got {highest}")
    # The JSON before the bytes has any length, and kernels assume aligned elements.
    return array if array.flags.aligned else array.copy()


def write_bytes(array: Array) -> bytes:
    if array.dtype != BYTES.dtype:
        return array.tobytes()
    encoded = [each if type(each) is bytes else each.encode() for each in array.flat]
    return b"".join([_LENGTH.pack(len(each)) + each for each in encoded])


def read_base64(text: str) -> bytes:
    """Either alphabet, with or without padding, line breaks or a data: prefix."""
    if text[:5].lower() == "data:":
        text = text.partition(",")[2]
    try:
        digits = text.encode("ascii").translate(_STANDARD_ALPHABET, string.whitespace.encode()).rstrip(b"=")
        return base64.b64decode(digits + b"=" * (-len(digits) % 4), validate=True)
    except ValueError as error:
        raise InvalidRequestError(f"{quote(text)} is not base64") from error


def read_text(data: memoryview, position: int = 0) -> str:
    try:
        return str(data, "utf-8")
    except UnicodeDecodeError as error:
        raise InvalidRequestError(f"element {position} is not valid UTF-8, at its byte {error.start}") from error


def read_string(data: memoryview, position: int, takes_bytes: bool) -> str | bytes:
    """An element of BYTES. See `TensorSpec.takes_bytes`."""
    try:
        return read_text(data, position)
    except InvalidRequestError:
        if takes_bytes:
            return bytes(data)
        raise


def _read_strings(data: memoryview, count: int, shape: Sequence[int], takes_bytes: bool) -> list[str | bytes]:
    texts: list[str | bytes] = []
    offset = 0
    while offset < len(data) and len(texts) < count:
        start = offset + _LENGTH.size
        offset = start + int.from_bytes(data[offset:start], "little")
        if offset > len(data):
            raise InvalidRequestError(f"element {len(texts)} would end at byte {offset} of {len(data)}")
        texts.append(read_string(data[start:offset], len(texts), takes_bytes))
    if len(texts) != count or offset != len(data):
        found = len(texts) if offset == len(data) else f"{len(data) - offset} bytes more"
        raise InvalidRequestError(f"shape {list(shape)} needs {count} strings, got {found}")
    return texts
