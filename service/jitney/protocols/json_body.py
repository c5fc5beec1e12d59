"""Reads a JSON body into typed structures, leaving the tensors' text for json_tensors."""

import codecs
import re
from typing import TypeVar

import msgspec
import numpy as np

from jitney_runtime.errors import InvalidRequestError, shorten

T = TypeVar("T")

_STRING = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+(?:"|\\?\Z)'
_STRINGS = re.compile(_STRING, re.DOTALL)
_STRINGS_AND_BARE_WORDS = re.compile(rb"(%s)|(NaN|-?Infinity)" % _STRING, re.DOTALL)
_BRACKETS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_BRACKETS_AT_A_TIME = 2**20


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
        # Python's json module writes NaN and Infinity bare. As objects, they cannot be mistaken for a caller's text.
        return decoder.decode(_STRINGS_AND_BARE_WORDS.sub(lambda match: match[1] or b'{"bare":"%s"}' % match[2], body))
    except msgspec.ValidationError:
        raise
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        cause = str(error).removeprefix("JSON is malformed: ") if body.strip() else "it is empty"
        raise InvalidRequestError(f"the body is not JSON in UTF-8: {cause}") from error


def structure_error(error: msgspec.ValidationError) -> InvalidRequestError:
    return InvalidRequestError(f"the request is malformed: {shorten(str(error), 300)}")


def _check_depth(body: bytes, max_depth: int) -> None:
    steps = np.frombuffer(_STRINGS.sub(b"", body).translate(_BRACKETS, _NOT_BRACKETS), np.int8)
    depth = 0
    for start in range(0, len(steps), _BRACKETS_AT_A_TIME):
        depths = np.cumsum(steps[start : start + _BRACKETS_AT_A_TIME], dtype=np.int32) + depth
        if depths.max() > max_depth:
            raise InvalidRequestError(f"the body's JSON is nested deeper than the limit of {max_depth}")
        depth = int(depths[-1])
