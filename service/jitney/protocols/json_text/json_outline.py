"""Measures JSON text without parsing it. A value costs many times more as an object than as text, so counts come first.

The work is done in pieces, since each holds the GIL.
"""

import io
from collections.abc import Iterator

import numpy as np

from jitney_runtime.core.datatypes import Array

PIECE_BYTES = 2**18

_STEPS = bytes.maketrans(b"[{]},:", b"\x01\x01\xff\xff\x00\x00")
_NOT_MARKS = bytes(set(range(256)) - set(b"[{]},:"))


def outline_of(text: bytes) -> bytes:
    """The text with zeros inside its strings, so that what is left of its punctuation is structure."""
    if b'"' not in text:
        return text
    outline, is_inside, is_escaped = io.BytesIO(), False, False
    for start in range(0, len(text), PIECE_BYTES):
        piece = text[start : start + PIECE_BYTES]
        if is_escaped:
            piece = b"\0" + piece[1:]
        if b"\\" in piece:
            piece = piece.replace(b"\\\\", b"\0\0").replace(b'\\"', b"\0\0")
        is_escaped = piece.endswith(b"\\")
        parts = piece.split(b'"')
        strings = slice(0 if is_inside else 1, None, 2)
        parts[strings] = map(bytes, map(len, parts[strings]))
        outline.write(b'"'.join(parts))
        is_inside ^= len(parts) % 2 == 0
    return outline.getvalue()


def between_commas(outline: bytes) -> Iterator[slice]:
    """Pieces that split no number, word or string. The commas between them are left out."""
    start = 0
    while start <= len(outline):
        stop = outline.find(b",", start + PIECE_BYTES)
        stop = len(outline) if stop < 0 else stop
        yield slice(start, stop)
        start = stop + 1


def is_deeper(outline: bytes, depth: int) -> bool:
    return any(depths.max() > depth for _, depths in _marks(outline))


def count_marks(outline: bytes, wanted: bytes, max_depth: int) -> int:
    """How many of the `wanted` punctuation marks are within at most `max_depth` brackets."""
    is_wanted = np.zeros(256, bool)
    is_wanted[list(wanted)] = True
    return sum(int(np.count_nonzero(is_wanted[marks] & (depths <= max_depth))) for marks, depths in _marks(outline))


def _marks(outline: bytes) -> Iterator[tuple[Array, Array]]:
    """The punctuation, and the depth after each mark."""
    depth = 0
    for start in range(0, len(outline), PIECE_BYTES):
        if marks := outline[start : start + PIECE_BYTES].translate(None, _NOT_MARKS):
            depths = np.cumsum(np.frombuffer(marks.translate(_STEPS), np.int8), dtype=np.int32) + depth
            yield np.frombuffer(marks, np.uint8), depths
            depth = int(depths[-1])
