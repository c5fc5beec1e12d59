"""A tensor's values as JSON text. No value is ever wrapped, truncated or turned into infinity."""

import base64
import contextlib
import json
import math
import re
import struct
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np
import orjson

from jitney.protocols.json_text.json_floats import FloatReader
from jitney.protocols.json_text.json_outline import PIECE_BYTES, between_commas, outline_of
from jitney_runtime.core.binary_tensors import read_base64, read_text
from jitney_runtime.core.datatypes import BF16, BOOL, BY_NAME, BYTES, DATATYPES, Array, Datatype
from jitney_runtime.core.errors import InvalidRequestError, shorten

# The JSON libraries hold the GIL. Working in pieces lets the event loop run in between, and bounds the Python objects.
PIECE_VALUES = 2**15
MAX_RANK = 32
# An empty tensor's other axes cost its sender little, yet a model may allocate by them.
MAX_EMPTY_EXTENT = 2**24
MAX_OPENING_BYTES = 256

# Reads the values between two offsets of a text. It gives None for anything unusual, right or wrong.
PlainReader = Callable[[bytes, int, int], Array | None]

_NON_FINITE = {"nan": math.nan, "infinity": math.inf, "-infinity": -math.inf}
_NOT_FOR_ORJSON = {BYTES.dtype, BF16.dtype}
_N = ord("n")  # a search for a number is quicker than one for bytes
_NOT_STRUCTURE = bytes(set(range(256)) - set(b"[],"))
_has_list_in_object = re.compile(rb":\s*+\[").search
_STRUCT_CODES = {"i1": "b", "u1": "B", "i2": "h", "u2": "H", "i4": "i", "u4": "I", "i8": "q", "u8": "Q"}
_STRUCT_CODES |= {"f2": "e", "f4": "f", "f8": "d", "b1": "?"}
_INFINITIES = {np.inf: b'"Infinity"', -np.inf: b'"-Infinity"'}


def _list_type(datatype: Datatype) -> Any:
    if datatype is BOOL:
        return list[bool]
    return list[float] if datatype.is_float else list[int]


# The decoder refuses a value of the wrong kind, and `struct` one that is out of range.
_FLAT_READERS: dict[Datatype, tuple[Callable[[Any], Any], str]] = {
    datatype: (
        msgspec.json.Decoder(_list_type(datatype)).decode,
        _STRUCT_CODES[datatype.dtype.str[1:]],
    )
    for datatype in DATATYPES
    if datatype not in (BYTES, BF16)
}


def read_values(text: msgspec.Raw, datatype: Datatype, shape: Sequence[int]) -> Array:
    """`text` is flat, or nested as `shape` is. Nothing is allocated until the values are known to be there."""
    data = bytes(text)
    return _read(data, outline_of(data), datatype, shape, takes_base64=False)


def _read(data: bytes, outline: bytes, datatype: Datatype, shape: Sequence[int], takes_base64: bool) -> Array:
    if (reader := plain_reader(data[:MAX_OPENING_BYTES], datatype, shape)) and (
        array := reader(data, 0, len(data))
    ) is not None:
        return array
    _check_structure(outline, shape)
    flat, done = np.empty(math.prod(shape), datatype.dtype), 0
    for piece in between_commas(outline) if flat.size else ():
        values = _read_piece(data[piece], outline[piece], datatype, takes_base64)
        flat[done : done + values.size] = values
        done += values.size
    return flat.reshape(shape)


def plain_reader(opening: bytes, datatype: Datatype, shape: Sequence[int]) -> PlainReader | None:
    """The quick way to read data that starts as `opening` does, if there is one."""
    brackets = opening.translate(None, b" \t\r\n")
    depth = len(brackets) - len(brackets.lstrip(b"["))
    if datatype is BY_NAME["FP32"] and 0 < depth <= max(len(shape), 1):
        return FloatReader(shape, _nesting(shape, depth)).read
    count = math.prod(shape)

    def read_short_list(text: bytes, start: int, stop: int) -> Array | None:
        packed = _pack_plain(text[start:stop], datatype, count) if stop - start <= PIECE_BYTES else None
        return None if packed is None else np.ndarray(shape, datatype.dtype, packed)

    return read_short_list if depth == 1 and datatype in _FLAT_READERS else None


def read_nested(text: msgspec.Raw, datatype: Datatype) -> Array:
    """Values whose shape is given only by how they are nested. An element of BYTES may be {"b64": ...}."""
    data = bytes(text)
    outline = outline_of(data)
    shape = _shape_of(outline)
    check_extent(shape)
    return _read(data, outline, datatype, shape, takes_base64=datatype is BYTES)


def text_in(value: Any) -> Any:
    """The text that {"b64": ...} stands for. Any other value stays as it is."""
    is_base64 = type(value) is dict and value.keys() == {"b64"} and type(value["b64"]) is str
    return read_text(memoryview(read_base64(value["b64"]))) if is_base64 else value


def _has_values(outline: bytes) -> bool:
    return bool(outline[:MAX_OPENING_BYTES].strip(b"[], \t\r\n") or outline.translate(None, b"[], \t\r\n"))


def _shape_of(outline: bytes) -> list[int]:
    """Read from the first list at each depth, and then compared with the whole."""
    structure = outline.translate(None, _NOT_STRUCTURE)
    depth = len(structure) - len(structure.lstrip(b"["))
    if depth >= MAX_RANK:
        raise InvalidRequestError(f"the lists are nested {depth} deep, and the limit is {MAX_RANK - 1}")
    shape: list[int] = []
    inner = 0
    for level in range(1, depth + 1):
        length = structure.find(b"]" * level) + level - (depth - level)
        shape.insert(0, max(1, (length - 1) // (inner + 1)))
        inner = max(length, 0)
    if math.prod(shape) > len(structure) + 1 or structure != _structure_of(shape):
        raise _ragged(None)
    return shape if _has_values(outline) or shape[-1:] != [1] else [*shape[:-1], 0]


def write_nested(array: Array) -> Any:
    """As `write_values`, but nested as the array is, and for orjson."""
    if array.ndim == 1:
        return orjson.Fragment(write_values(array))
    if array.ndim == 0:
        return orjson.Fragment(write_values(array)[1:-1])
    row_size = math.prod(max(size, 1) for size in array.shape[1:])
    if row_size > PIECE_VALUES:
        return [write_nested(part) for part in array]
    rows = PIECE_VALUES // row_size
    if len(array) <= rows:
        return orjson.Fragment(_write_rows(array))
    return orjson.Fragment(
        joined_lists([_write_rows(array[start : start + rows]) for start in range(0, len(array), rows)])
    )


def write_each(array: Array) -> list[bytes]:
    """The text of each row, for an array small enough to write at once."""
    if array.dtype == BYTES.dtype or not array.size:
        return [orjson.dumps(row, _as_base64) for row in array.tolist()]
    closing, opening = b"]" * (array.ndim - 1), b"[" * (array.ndim - 1)
    return _write_rows(array)[1:-1].replace(closing + b"," + opening, closing + b" " + opening).split(b" ")


def _write_rows(array: Array) -> bytes:
    if array.dtype == BYTES.dtype or not array.size:
        return orjson.dumps(array.tolist(), _as_base64)
    return _write_piece(np.ascontiguousarray(array, np.float32 if array.dtype == BF16.dtype else None))


def _as_base64(element: bytes) -> dict[str, str]:
    """A Python model's string that is not UTF-8, as TensorFlow Serving would write it."""
    return {"b64": base64.b64encode(element).decode()}


def write_values(array: Array) -> bytes:
    """A flat list. Non-finite numbers become the strings NaN, Infinity and -Infinity."""
    flat = array.ravel()
    write = _write_rows if flat.dtype in _NOT_FOR_ORJSON else _write_piece
    if flat.size <= PIECE_VALUES:
        return write(flat)
    return joined_lists([write(flat[start : start + PIECE_VALUES]) for start in range(0, flat.size, PIECE_VALUES)])


def joined_lists(pieces: list[bytes]) -> bytes:
    """Lists as one list."""
    for place, piece in enumerate(pieces):
        pieces[place] = piece[1:-1]
    pieces[0] = b"[" + pieces[0]
    pieces[-1] += b"]"
    return b",".join(pieces)  # unlike formatting, a large join lets go of the GIL


def _write_piece(values: Array) -> bytes:
    text = orjson.dumps(values, None, orjson.OPT_SERIALIZE_NUMPY)
    if _N not in text:  # orjson writes every non-finite number as null
        return text
    specials = values[~np.isfinite(values)].tolist()
    words = [_INFINITIES.get(value, b'"NaN"') for value in specials]
    return text.replace(b"null", b"%s") % tuple(words)


def _pack_plain(text: bytes, datatype: Datatype, count: int | None = None) -> bytes | None:
    if datatype not in _FLAT_READERS:
        return None
    decode, code = _FLAT_READERS[datatype]
    try:
        values = decode(text)
        return struct.pack(f"<{len(values) if count is None else count}{code}", *values)
    except (msgspec.DecodeError, struct.error, OverflowError, UnicodeDecodeError):
        return None


def _check_structure(outline: bytes, shape: Sequence[int]) -> None:
    """That the values' number and nesting match `shape`."""
    structure = outline.translate(None, _NOT_STRUCTURE)
    found = structure.count(b",") + 1 if _has_values(outline) else 0
    check_count(found, shape)
    depth = len(structure) - len(structure.lstrip(b"["))
    if found and (depth or shape) and structure != _structure_of(_nesting(shape, depth)):
        raise _ragged(shape)


def _nesting(shape: Sequence[int], depth: int) -> list[int]:
    """The last axes may be written flat: [2, 3, 4] as 24 values, as 2 lists of 12, or in full."""
    if not 0 < depth <= max(len(shape), 1):
        raise _ragged(shape)
    return [*shape[: depth - 1], math.prod(shape[depth - 1 :])]


def _structure_of(sizes: Sequence[int]) -> bytes:
    structure = b""
    for size in reversed(sizes):
        structure = b"[%s%s]" % ((structure + b",") * (size - 1), structure)
    return structure


def check_count(found: int, shape: Sequence[int]) -> None:
    if found != math.prod(shape):
        raise InvalidRequestError(f"shape {list(shape)} needs {math.prod(shape)} values, got {found}")


def check_extent(shape: Sequence[int]) -> None:
    if 0 in shape and math.prod(filter(None, shape)) > MAX_EMPTY_EXTENT:
        raise InvalidRequestError(f"shape {list(shape)} is empty, yet spans over {MAX_EMPTY_EXTENT} positions")


def _ragged(shape: Sequence[int] | None) -> InvalidRequestError:
    if shape is None:
        return InvalidRequestError("the lists at one depth must all have one length")
    return InvalidRequestError(f"the data must be a flat list, or lists nested evenly as shape {list(shape)} says")


def _read_piece(data: bytes, outline: bytes, datatype: Datatype, takes_base64: bool) -> Array:
    """Values between commas, with whatever brackets of the nesting fall among them."""
    if b":" in outline and _has_list_in_object(outline):
        raise InvalidRequestError(f"the data holds an object, which is not a {datatype.name}")
    text = b"[%s]" % _without_brackets(data, outline)
    if (packed := _pack_plain(text, datatype)) is not None:
        array = np.frombuffer(packed, datatype.dtype)
    else:
        try:
            # Only Python's own reader takes the bare words that its writer makes.
            has_words = b"NaN" in outline or b"Infinity" in outline
            values = json.loads(text.decode(), parse_float=_finite) if has_words else msgspec.json.decode(text)
        except (msgspec.DecodeError, ValueError) as error:
            raise InvalidRequestError(f"the data holds something that is not a {datatype.name}: {error}") from error
        if takes_base64 and b"{" in outline:
            values = list(map(text_in, values))
        array = convert_values(values, datatype)
    if array.size != outline.count(b",") + 1:
        raise InvalidRequestError("the data holds an empty list in place of a value")
    return array


def _without_brackets(data: bytes, outline: bytes) -> bytes:
    """Those within strings stay."""
    flat = data.translate(None, b"[]")
    if b'"' not in outline or len(flat) == len(outline.translate(None, b"[]")):
        return flat
    marks = np.frombuffer(outline, np.uint8)
    return bytes(np.frombuffer(data, np.uint8)[(marks != ord("[")) & (marks != ord("]"))].tobytes())


def _finite(number: str) -> float:
    if math.isinf(value := float(number)):
        raise ValueError(f"{shorten(number)} is out of range")
    return value


def convert_values(values: Sequence[Any], datatype: Datatype) -> Array:
    """One value at a time, so that the one at fault can be named."""
    converted = [_convert(value, datatype) for value in values]
    if not datatype.is_float:
        return np.array(converted, datatype.dtype)
    exact = np.array(converted, np.float64)
    with np.errstate(over="ignore"):
        array = exact.astype(datatype.dtype)
    if (overflowed := np.isfinite(exact) & ~np.isfinite(array)).any():
        raise InvalidRequestError(f"{exact[overflowed][0]:g} is out of range for {datatype.name}")
    return array


def _convert(value: Any, datatype: Datatype) -> Any:
    kind = type(value)
    if (datatype is BOOL and kind is bool) or (datatype is BYTES and kind is str):
        return value
    if datatype.is_float and kind is str and len(value) < 10 and value.lower() in _NON_FINITE:
        return _NON_FINITE[value.lower()]
    if datatype.is_float and kind in (int, float):
        with contextlib.suppress(OverflowError):
            return float(value)
    # 3.0 is how many tools write 3. Past 2**53 a float no longer says which integer was meant.
    if datatype.is_integer and (kind is int or (kind is float and value.is_integer() and abs(value) < 2**53)):
        limits = np.iinfo(datatype.dtype)
        if limits.min <= value <= limits.max:
            return int(value)
        raise InvalidRequestError(
            f"{shorten(str(value))} is out of range for {datatype.name} ({limits.min} to {limits.max})"
        )
    shown = json.dumps(value) if kind is float and not math.isfinite(value) else msgspec.json.encode(value).decode()
    raise InvalidRequestError(f"{shorten(shown)} is not a valid {datatype.name}")
