"""Reads a JSON body into typed structures, leaving the tensors' text for json_tensors."""

import codecs
import re
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec
import numpy as np

from jitney_runtime.core.datatypes import Array
from jitney_runtime.core.errors import InvalidRequestError, TooLargeError, shorten

T = TypeVar("T")

_STRING = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+(?:"|\\?\Z)'
_STRINGS = re.compile(_STRING, re.DOTALL)
_STEPS = bytes.maketrans(b"[{]},", b"\x01\x01\xff\xff\x00")
_STEPS_AT_A_TIME = 2**20


def read_json(body: bytes, decoder: "msgspec.json.Decoder[T]", max_depth: int) -> T:
    """Raises InvalidRequestError, or msgspec.ValidationError for JSON of the wrong structure."""
    body = body.removeprefix(codecs.BOM_UTF8)
    if body.count(b"[") + body.count(b"{") > max_depth:
        _check_depth(body, max_depth)
    try:
        try:
            return decoder.decode(body)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            if b"NaN" not in body and b"Infinity" not in body:
                raise
        return decoder.decode(_with_bare_words_wrapped(body))
    except msgspec.ValidationError:
        raise
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        cause = str(error).removeprefix("JSON is malformed: ") if body.strip() else "it is empty"
        raise InvalidRequestError(f"the body is not JSON in UTF-8: {cause}") from error


def _with_bare_words_wrapped(body: bytes) -> bytearray:
    """Python's json module writes NaN and Infinity bare. As objects, they cannot be mistaken for a caller's text."""

    wrapped, done = bytearray(), 0

    def wrap(start: int, stop: int) -> None:
        while start < stop:  # in pieces, since each holds the GIL
            end = comma if (comma := body.find(b",", start + _STEPS_AT_A_TIME, stop)) >= 0 else stop
            text = body[start:end].replace(b"NaN", b'{"bare":"NaN"}').replace(b"Infinity", b'{"bare":"Infinity"}')
            wrapped.extend(text.replace(b'-{"bare":"I', b'{"bare":"-I'))
            start = end

    for string in _STRINGS.finditer(body):
        wrap(done, string.start())
        wrapped.extend(string[0])
        done = string.end()
    wrap(done, len(body))
    return wrapped


def structure_error(error: msgspec.ValidationError) -> InvalidRequestError:
    return InvalidRequestError(f"the request is malformed: {shorten(str(error), 300)}")


def read_envelope(body: bytes, decoder: "msgspec.json.Decoder[T]", max_depth: int) -> T:
    try:
        return read_json(body, decoder, max_depth)
    except msgspec.ValidationError as error:
        raise structure_error(error) from error


def read_part(text: msgspec.Raw, kind: Any, expected: str) -> Any:
    """A part of a body that `read_json` left as text."""
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        shown = shorten(bytes(memoryview(text)[:200]).decode(errors="replace"))
        raise InvalidRequestError(f"expected {expected}, got {shown} ({shorten(str(error), 200)})") from error


def opens_with(text: msgspec.Raw, start: bytes) -> bool:
    return bytes(memoryview(text)[: len(start)]) == start


def read_items(text: msgspec.Raw, name: str, max_items: int) -> list[msgspec.Raw]:
    """A list's items. They are counted first, since each costs far more as an object than as text."""
    if len(text) > 2 * max_items:
        count = 1 + sum(int(((steps == 0) & (depths == 1)).sum()) for steps, depths in _depths(bytes(text), b","))
        if count > max_items:
            raise TooLargeError(f"{name} has {count} items, and the limit is {max_items}")
    items: list[msgspec.Raw] = read_part(text, list[msgspec.Raw], f"a list for {name}")
    return items


def _check_depth(body: bytes, max_depth: int) -> None:
    if any(depths.max() > max_depth for _, depths in _depths(body, b"")):
        raise InvalidRequestError(f"the body's JSON is nested deeper than the limit of {max_depth}")


def _depths(text: bytes, also: bytes) -> Iterator[tuple[Array, Array]]:
    """For the brackets and any `also` outside strings, in pieces: 1, -1 or 0 for each, and the depth after it."""
    others = bytes(set(range(256)) - set(b"[]{}" + also))
    steps, depth = np.frombuffer(_STRINGS.sub(b"", text).translate(_STEPS, others), np.int8), 0
    for start in range(0, len(steps), _STEPS_AT_A_TIME):
        piece = steps[start : start + _STEPS_AT_A_TIME]
        depths = np.cumsum(piece, dtype=np.int32) + depth
        yield piece, depths
        depth = int(depths[-1])
