"""A tensor's values as JSON text. No value is ever wrapped, truncated or turned into infinity."""

import contextlib
import math
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
import orjson

from jitney.protocols.json_floats import FloatReader
from jitney_runtime.core.binary_tensors import read_base64, read_text
from jitney_runtime.core.datatypes import BF16, BOOL, BY_NAME, BYTES, DATATYPES, Array, Datatype
from jitney_runtime.core.errors import InvalidRequestError, shorten

# The JSON libraries hold the GIL. Working in pieces lets the event loop run in between, and bounds the Python objects.
PIECE_BYTES = 2**18
PIECE_VALUES = 2**15
MAX_RANK = 32
MAX_OPENING_BYTES = 256

# Reads the values between two offsets of a text. It gives None for anything unusual, right or wrong.
PlainReader = Callable[[bytes, int, int], Array | None]

_NON_FINITE = {"nan": math.nan, "infinity": math.inf, "-infinity": -math.inf}
_NOT_FOR_ORJSON = {BYTES.dtype, BF16.dtype}
_N = ord("n")  # a search for a number is quicker than one for bytes
_NOT_STRUCTURE = bytes(set(range(256)) - set(b"[],"))
_STRUCT_CODES = {"i1": "b", "u1": "B", "i2": "h", "u2": "H", "i4": "i", "u4": "I", "i8": "q", "u8": "Q"}
_STRUCT_CODES |= {"f2": "e", "f4": "f", "f8": "d", "b1": "?"}
# The decoder refuses a value of the wrong kind, and `struct` one that is out of range.
_FLAT_READERS: dict[Datatype, tuple[Callable[[Any], Any], str]] = {
    datatype: (
        msgspec.json.Decoder(
            list[bool] if datatype is BOOL else list[float] if datatype.is_float else list[int]
        ).decode,
        _STRUCT_CODES[datatype.dtype.str[1:]],
    )
    for datatype in DATATYPES
    if datatype not in (BYTES, BF16)
}


def read_values(text: msgspec.Raw, datatype: Datatype, shape: Sequence[int]) -> Array:
    """`text` is flat, or nested as `shape` is. Nothing is allocated until the values are known to be there."""
    data = bytes(text)
    if (reader := plain_reader(data[:MAX_OPENING_BYTES], datatype, shape)) and (
        array := reader(data, 0, len(data))
    ) is not None:
        return array
    if datatype is BYTES:
        return _read_strings(data, shape)
    flat = _flattened(data, shape)
    pieces = [_read_piece(piece, datatype) for piece in _pieces(flat)] if all(shape) else [np.empty(0, datatype.dtype)]
    return np.concatenate(pieces).reshape(shape)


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
    if datatype is BYTES:
        values, shape = _unnested(bytes(text), None)
        texts = [read_text(memoryview(read_base64(each["b64"]))) if _is_base64(each) else each for each in values]
        return convert_values(texts, BYTES).reshape(_checked_rank(shape))
    return read_values(text, datatype, _checked_rank(_shape_of(bytes(text))))


def _is_base64(value: Any) -> bool:
    return type(value) is dict and value.keys() == {"b64"} and type(value["b64"]) is str


def _checked_rank(shape: list[int]) -> list[int]:
    if len(shape) >= MAX_RANK:
        raise InvalidRequestError(f"the lists are nested {len(shape)} deep, and the limit is {MAX_RANK - 1}")
    return shape


def _shape_of(text: bytes) -> list[int]:
    """Read from the first list at each depth, and then compared with the whole."""
    structure = text.translate(None, _NOT_STRUCTURE)
    depth = len(structure) - len(structure.lstrip(b"["))
    shape: list[int] = []
    inner = 0
    for level in range(1, depth + 1):
        length = structure.find(b"]" * level) + level - (depth - level)
        shape.insert(0, max(1, (length - 1) // (inner + 1)))
        inner = max(length, 0)  # brackets within a string need not close
    if math.prod(shape) > len(structure) + 1 or structure != _structure_of(shape):
        raise _ragged(None)
    return shape if text.translate(None, b"[], \t\r\n") or shape[-1:] != [1] else [*shape[:-1], 0]


def write_nested(array: Array) -> Any:
    """As `write_values`, but nested as the array is, and for orjson."""
    if array.ndim == 1:
        return orjson.Fragment(write_values(array))
    if array.ndim == 0:
        return orjson.Fragment(write_values(array)[1:-1])
    if array.size > PIECE_VALUES or array.dtype in _NOT_FOR_ORJSON or not array.size:
        return [write_nested(part) for part in array]
    return orjson.Fragment(_write_piece(np.ascontiguousarray(array)))


def write_values(array: Array) -> bytes:
    """A flat list. Non-finite numbers become the strings NaN, Infinity and -Infinity."""
    flat = array.ravel()
    if flat.dtype in _NOT_FOR_ORJSON:
        return orjson.dumps(flat.tolist()) if flat.dtype == BYTES.dtype else write_values(flat.astype(np.float32))
    if flat.size <= PIECE_VALUES:
        return _write_piece(flat)
    pieces = [_write_piece(flat[start : start + PIECE_VALUES])[1:-1] for start in range(0, flat.size, PIECE_VALUES)]
    pieces[0], pieces[-1] = b"[" + pieces[0], pieces[-1] + b"]"
    return b",".join(pieces)  # unlike formatting, a large join lets go of the GIL


def _write_piece(values: Array) -> bytes:
    text = orjson.dumps(values, None, orjson.OPT_SERIALIZE_NUMPY)
    if _N not in text:  # orjson writes every non-finite number as null
        return text
    specials = values[~np.isfinite(values)].tolist()
    words = [b'"Infinity"' if value > 0 else b'"-Infinity"' if value < 0 else b'"NaN"' for value in specials]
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


def _flattened(text: bytes, shape: Sequence[int]) -> bytes:
    """The values between commas, once their number and nesting are known to match `shape`."""
    structure = text.translate(None, _NOT_STRUCTURE)
    flat = text.translate(None, b"[]")
    found = structure.count(b",") + 1 if flat.strip(b", \t\r\n") else 0
    check_count(found, shape)
    depth = len(structure) - len(structure.lstrip(b"["))
    if found and (depth or shape) and structure != _structure_of(_nesting(shape, depth)):
        raise _ragged(shape)
    return flat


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


def _ragged(shape: Sequence[int] | None) -> InvalidRequestError:
    if shape is None:
        return InvalidRequestError("the lists at one depth must all have one length")
    return InvalidRequestError(f"the data must be a flat list, or lists nested evenly as shape {list(shape)} says")


def _pieces(flat: bytes) -> Iterator[bytes]:
    start = 0
    while start <= len(flat):
        stop = flat.find(b",", start + PIECE_BYTES)
        stop = len(flat) if stop < 0 else stop
        yield b"[%s]" % flat[start:stop]
        start = stop + 1


def _read_piece(text: bytes, datatype: Datatype) -> Array:
    if (packed := _pack_plain(text, datatype)) is not None:
        array = np.frombuffer(packed, datatype.dtype)
    else:
        try:
            array = convert_values(msgspec.json.decode(text), datatype)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InvalidRequestError(f"the data holds something that is not a {datatype.name}: {error}") from error
    if array.size != text.count(b",") + 1:
        raise InvalidRequestError("the data holds an empty list in place of a value")
    return array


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
    word = value["bare"] if kind is dict and value.keys() == {"bare"} else value
    if datatype.is_float and isinstance(word, str) and word.lower() in _NON_FINITE:
        return _NON_FINITE[word.lower()]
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
    shown = str(word) if word is not value else msgspec.json.encode(value).decode()
    raise InvalidRequestError(f"{shorten(shown)} is not a valid {datatype.name}")


def _read_strings(text: bytes, shape: Sequence[int]) -> Array:
    values, sizes = _unnested(text, shape)
    check_count(len(values), shape)
    if values and (sizes or shape) and sizes != _nesting(shape, len(sizes)):
        raise _ragged(shape)
    return convert_values(values, BYTES).reshape(shape)


def _unnested(text: bytes, shape: Sequence[int] | None) -> tuple[list[Any], list[int]]:
    """The values, and the sizes of the lists that held them."""
    try:
        level = [msgspec.json.decode(text)]
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InvalidRequestError(f"the data is not text in UTF-8: {error}") from error
    sizes = []
    while level and type(level[0]) is list:
        sizes.append(len(level[0]))
        if any(type(each) is not list or len(each) != sizes[-1] for each in level):
            raise _ragged(shape)
        level = [value for each in level for value in each]
    return level, sizes
