"""Reads a JSON body into typed structures, leaving the tensors' text for json_tensors."""

import codecs
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import msgspec
import numpy as np

from jitney.protocols.json_text.json_outline import PIECE_BYTES, count_marks, is_deeper, outline_of
from jitney.settings import Settings
from jitney_runtime.core.errors import InvalidRequestError, TooLargeError, shorten

T = TypeVar("T")

# Objects and their keys, outside the data: far more than any model has tensors.
MAX_ENTRIES = 2**16
# Python's json module writes these bare. Each goes before those that it contains.
BARE_WORDS = (b"-Infinity", b"Infinity", b"NaN")
NOT_JSON = "the body is not JSON in UTF-8"


def read_json(body: bytes, decoder: "msgspec.json.Decoder[T]", settings: Settings, envelope_depth: int = 2) -> T:
    """Raises InvalidRequestError, or msgspec.ValidationError for JSON of the wrong structure.

    `decoder` must leave as text whatever is nested deeper than `envelope_depth`.
    """
    body = body.removeprefix(codecs.BOM_UTF8)
    _check_counts(body, settings, envelope_depth)
    try:
        return _decode(body, decoder.decode)
    except msgspec.ValidationError:
        raise
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        cause = str(error).removeprefix("JSON is malformed: ") if body.strip() else "it is empty"
        raise InvalidRequestError(f"{NOT_JSON}: {cause}") from error


def structure_error(error: msgspec.ValidationError) -> InvalidRequestError:
    return InvalidRequestError(f"the request is malformed: {shorten(str(error), 300)}")


def read_envelope(body: bytes, decoder: "msgspec.json.Decoder[T]", settings: Settings) -> T:
    try:
        return read_json(body, decoder, settings)
    except msgspec.ValidationError as error:
        raise structure_error(error) from error


def read_part(text: msgspec.Raw, kind: Any, expected: str) -> Any:
    """A part of a body that `read_json` left as text. `kind` holds no list of any length, nor objects three deep."""
    if len(text) > MAX_ENTRIES and opens_with(text, b"{"):
        _check_entries(outline_of(bytes(text)), 2)
    try:
        return _decode(text, partial(msgspec.json.decode, type=kind))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InvalidRequestError(f"expected {expected}, got {shown(text)} ({shorten(str(error), 200)})") from error


def shown(text: msgspec.Raw) -> str:
    return shorten(bytes(memoryview(text)[:400]).decode(errors="replace"))


def opens_with(text: msgspec.Raw, start: bytes) -> bool:
    return bytes(memoryview(text)[: len(start)]) == start


def read_items(text: msgspec.Raw, name: str, max_items: int) -> list[msgspec.Raw]:
    """A list's items. They are counted first, since each costs far more as an object than as text."""
    if len(text) > 2 * max_items and (count := 1 + count_marks(outline_of(bytes(text)), b",", 1)) > max_items:
        raise TooLargeError(f"{name} has {count} items, and the limit is {max_items}")
    items: list[msgspec.Raw] = read_part(text, list[msgspec.Raw], f"a list for {name}")
    return items


def check_strings(count: int, limit: int) -> None:
    if count > limit:
        raise TooLargeError(f"the request holds {count} strings, and the limit is {limit}")


def _check_counts(body: bytes, settings: Settings, envelope_depth: int) -> None:
    """Counts that include the insides of strings are quick, and clear most bodies."""
    max_depth, max_strings = settings.max_json_depth, settings.max_strings
    few_strings = min(MAX_ENTRIES // 2, max_strings)
    objects = body.count(b"{")
    may_be_deep = objects + body.count(b"[") > max_depth
    may_be_many = objects > MAX_ENTRIES // 2 or (len(body) > 2 * few_strings and body.count(b'"') > 2 * few_strings)
    if not (may_be_deep or may_be_many):
        return
    outline = outline_of(body)
    if may_be_deep and is_deeper(outline, max_depth):
        raise InvalidRequestError(f"the body's JSON is nested deeper than the limit of {max_depth}")
    if may_be_many:
        _check_entries(outline, envelope_depth)
        check_strings(outline.count(b'"') // 2 - outline.count(b":"), max_strings)


def _check_entries(outline: bytes, depth: int) -> None:
    if (count := count_marks(outline, b"{:", depth)) > MAX_ENTRIES:
        raise InvalidRequestError(f"there are {count} objects and keys beside the data, and the limit is {MAX_ENTRIES}")


def _decode(text: bytes | msgspec.Raw, decode: Callable[[Any], T]) -> T:
    """Bare words are masked for the parser, and then put back under the parts that it has left as text."""
    try:
        return decode(text)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:
        original = bytes(text)
        if b"NaN" not in original and b"Infinity" not in original:
            raise
    masked = _with_words_masked(original)
    decoded = decode(masked)
    memoryview(masked)[:] = original
    return decoded


def _with_words_masked(text: bytes) -> bytearray:
    """Each becomes an empty object of its length, which no number or text can be mistaken for."""
    outline, masked = outline_of(text), bytearray(text)
    for start in range(0, len(text), PIECE_BYTES):
        # With a margin, to see whole the words that cross its ends.
        first = max(start - len(BARE_WORDS[0]), 0)
        before = after = outline[first : start + PIECE_BYTES + len(BARE_WORDS[0])]
        for word in BARE_WORDS:
            after = after.replace(word, b"{%s}" % (b" " * (len(word) - 2)))
        if after != before:
            own = slice(start - first, start - first + PIECE_BYTES)
            old, new = np.frombuffer(before, np.uint8)[own], np.frombuffer(after, np.uint8)[own]
            np.copyto(np.frombuffer(masked, np.uint8, len(new), start), new, where=old != new)
    return masked
