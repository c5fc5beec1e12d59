"""Reads and writes many bodies at once, where they differ only in their tensors' values.

A template is fixed text with gaps. It knows no wire format: it is learnt by putting a probe through the format's own
decoder or encoder, and seeing where each value goes. So a body that fits it means what the decoder would have said.
"""

import ctypes
import json
import math
import re
from array import array
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import orjson
from msgspec.structs import replace

from jitney.protocols.json_text.json_floats import LIBRARY
from jitney.protocols.predicting.items import JsonExchange
from jitney.protocols.tabular.table_templates import ListTemplate
from jitney.protocols.wire import Decoded, Reply
from jitney_runtime.core.datatypes import Array, Tensors
from jitney_runtime.core.request import Request, Stack

MAX_GAPS = 256
# A probe's numbers count up from here, past any size that a reply states and within what FP32 holds exactly.
FIRST_PROBE = 2**20
# As service/csrc has them.
_NOTHING, _BYTES = 0, 1
_KINDS = {np.dtype(kind): number for number, kind in enumerate(["f4", "f8", "i4", "i8"], start=2)}

_read_bodies = LIBRARY.jitney_read_bodies
_STRING_OR_NUMBERS = re.compile(
    r'"shape"\s*:\s*\[[^\]]*\]|"[^"\\]*(?:\\.[^"\\]*)*"|(\[(?=[\[\s]*[-0-9])|[-0-9])', re.DOTALL
)
_read_json_at = json.JSONDecoder().raw_decode


class _Gap(NamedTuple):
    start: int  # in the text
    stop: int
    tensor: str
    offset: int  # in the tensor, in elements
    sizes: tuple[int, ...] | None  # of its lists, in JSON; None for a whole tensor's bytes


class RequestTemplate:
    def __init__(self, body: bytes, gaps: Sequence[_Gap], decoded: Decoded) -> None:
        self.decoded = decoded  # of the probe; it encodes the reply to any body that fits
        self.replies: dict[object, ReplyTemplate | None] = {}  # by the outputs' names, types and shapes
        # Wider elements first, so that every array is aligned.
        tensors = sorted(decoded.request.items[0].items(), key=lambda each: -each[1].itemsize)
        self._arrays: dict[str, tuple[int, Array]] = {}
        self._bytes_a_body = 0
        for name, tensor in tensors:
            self._arrays[name] = (self._bytes_a_body, tensor)
            self._bytes_a_body += tensor.nbytes
        self._names = list(decoded.request.items[0])
        parts, sizes, done = array("q"), array("q"), 0
        for gap in gaps:
            array_start, tensor = self._arrays[gap.tensor]
            kind, depth = (_BYTES, tensor.nbytes) if gap.sizes is None else (_KINDS[tensor.dtype], len(gap.sizes))
            place = (array_start, tensor.nbytes, gap.offset * tensor.itemsize)
            parts.extend((done, gap.start - done, kind, len(sizes), depth, *place))
            sizes.extend(gap.sizes or ())
            done = gap.stop
        parts.extend((done, len(body) - done, _NOTHING, 0, 0, 0, 0, 0))
        self._compiled = (parts.tobytes(), len(gaps) + 1, body, sizes.tobytes())

    def read(self, bodies: Sequence[bytes]) -> tuple[Stack, bytes]:
        """The bodies that fit, and for each body whether it did."""
        count = len(bodies)
        memory, fits = np.empty(count * self._bytes_a_body, np.uint8), ctypes.create_string_buffer(count)
        lengths = array("q", map(len, bodies)).tobytes()
        out = ctypes.byref(ctypes.c_char.from_buffer(memory))  # type: ignore[arg-type]
        size = _read_bodies(b"".join(bodies), lengths, count, *self._compiled, out, fits)
        tensors: Tensors = {}
        for name in self._names:
            start, like = self._arrays[name]
            tensors[name] = np.ndarray((size, *like.shape), like.dtype, memory, count * start)
        return Stack(tensors, size, self.decoded.request.envelope), fits.raw

    def reply_for(self, answers: Tensors) -> "ReplyTemplate | None":
        """`answers` are stacked."""
        key = tuple([(name, each.dtype, each.shape[1:]) for name, each in answers.items()])
        if key not in self.replies:
            if len(self.replies) >= 16:
                return None
            self.replies[key] = _learn_reply({name: each[0] for name, each in answers.items()}, self.decoded.encode)
        return self.replies[key]


Template = RequestTemplate | ListTemplate


def learn_request(body: bytes, decode: Callable[[bytes], Decoded]) -> Template | None:
    """None unless the body is a plain request whose every value is in a gap."""
    try:
        decoded = decode(body)
        if isinstance(decoded, JsonExchange) and decoded.table_template:
            return _learn_table(body, decoded.table_template(decoded))
        if not _is_plain(decoded):
            return None
        tensors = decoded.request.items[0]
        return _learn_binary(body, tensors, decode) or _learn_json(body, decode)
    except Exception:  # raised here, it would leave a whole group unanswered; its own caller will meet it
        return None


def _is_plain(decoded: Decoded) -> bool:
    request = decoded.request
    if decoded.id is not None or len(request.items) != 1 or replace(request, items=(), envelope=None) != Request(()):
        return False
    # Not every byte is a valid BOOL, and strings have no fixed size.
    tensors = request.items[0].values()
    return bool(tensors) and all(each.size and each.dtype.kind not in "bO" for each in tensors)


def _learn_table(body: bytes, template: ListTemplate) -> ListTemplate | None:
    request = template.decoded.request
    is_plain = len(request.items) == 1 and replace(request, items=()) == Request(())
    return template if is_plain and template.read([body])[0].size else None


def _learn_binary(body: bytes, tensors: Tensors, decode: Callable[[bytes], Decoded]) -> RequestTemplate | None:
    gaps: list[_Gap] = []
    for name, tensor in reversed(tensors.items()):
        start = body.rfind(tensor.tobytes(), 0, gaps[0].start if gaps else len(body))
        if start < 0:
            return None
        gaps.insert(0, _Gap(start, start + tensor.nbytes, name, 0, None))
    # Protobuf's small integers look like plain bytes, until their high bits are set.
    all_ones = {name: b"\xff" * tensor.nbytes for name, tensor in tensors.items()}
    for probes in (all_ones, _bytes_of(_random_like(tensors, 1, 100))):
        decoded = decode(_filled(body, gaps, [probes[gap.tensor] for gap in gaps]))
        if not _is_plain(decoded) or _bytes_of(decoded.request.items[0]) != probes:
            return None
    return RequestTemplate(body, gaps, decoded)


def _learn_json(body: bytes, decode: Callable[[bytes], Decoded]) -> RequestTemplate | None:
    spans, numbered, first = [], [], FIRST_PROBE
    for start, stop, values in islice(_numbers_in(body), MAX_GAPS + 1):
        spans.append(_Gap(start, stop, "", 0, values.shape))
        numbered.append(np.arange(first, first + values.size).reshape(values.shape))
        first += values.size
    if not 0 < len(spans) <= MAX_GAPS:
        return None
    probe = _filled(body, spans, [orjson.dumps(each.tolist()) for each in numbered])
    # Bodies of any length will fit, so the probe must fail where a header states this one's.
    decoded = decode(probe + b" " if len(probe) == len(body) else probe)
    tensors = decoded.request.items[0] if _is_plain(decoded) else {}
    gaps = [_located(span, values, tensors) for span, values in zip(spans, numbered, strict=True)]
    is_covered = sum(each.size for each in tensors.values()) == first - FIRST_PROBE
    if not is_covered or None in gaps:
        return None
    return RequestTemplate(body, list(filter(None, gaps)), decoded)


class ReplyTemplate:
    def __init__(self, reply: Reply, gaps: Sequence[_Gap]) -> None:
        self.headers = reply.headers
        self._gaps = gaps
        self._form = b"%s".join(text.replace(b"%", b"%%") for text in _between(reply.body, gaps))

    def write(self, answers: Tensors) -> list[bytes] | None:
        """A body for each of the stacked answers. None if any has a value that JSON has no number for."""
        columns = []
        for gap in self._gaps:
            stacked = answers[gap.tensor]
            flat = stacked.reshape(len(stacked), -1)
            if gap.sizes is None:
                data, step = flat.tobytes(), gap.stop - gap.start
                columns.append([data[start : start + step] for start in range(0, len(data), step)])
                continue
            values = np.ascontiguousarray(flat[:, gap.offset : gap.offset + math.prod(gap.sizes)])
            text = orjson.dumps(values.reshape(len(flat), *gap.sizes), None, orjson.OPT_SERIALIZE_NUMPY)
            if b"n" in text:  # null
                return None
            depth = len(gap.sizes)
            closing, opening = b"]" * depth, b"[" * depth
            columns.append(text[1:-1].replace(closing + b"," + opening, closing + b" " + opening).split(b" "))
        return list(map(self._form.__mod__, columns[0] if len(columns) == 1 else zip(*columns, strict=True)))


def _learn_reply(like: Tensors, encode: Callable[[Sequence[Tensors]], Reply]) -> ReplyTemplate | None:
    if any(not each.size or each.dtype.kind in "bO" for each in like.values()):
        return None
    # They differ in every element, so a value that is left in the fixed text fails the trial.
    trial, numbered, first = _random_like(like, 1, 50), _random_like(like, 51, 100), FIRST_PROBE
    for name, tensor in like.items():
        if tensor.dtype in _KINDS:
            numbered[name] = np.arange(first, first + tensor.size).astype(tensor.dtype).reshape(tensor.shape)
            first += tensor.size
    try:
        reply, expected = encode([numbered]), encode([trial])
    except Exception:  # as in `learn_request`
        return None
    places = {name: reply.body.find(tensor.tobytes()) for name, tensor in numbered.items()}
    gaps = sorted(_Gap(start, start + like[name].nbytes, name, 0, None) for name, start in places.items() if start >= 0)
    if not gaps:
        found = [_located(_Gap(*each[:2], "", 0, each[2].shape), each[2], numbered) for each in _numbers_in(reply.body)]
        gaps = list(filter(None, found))
    if not 0 < len(gaps) <= MAX_GAPS:
        return None
    template = ReplyTemplate(reply, gaps)
    written = template.write({name: tensor[None] for name, tensor in trial.items()})
    return template if (written, reply.headers) == ([expected.body], expected.headers) else None


def _numbers_in(text: bytes) -> Iterator[tuple[int, int, Array]]:
    """Each number, or evenly nested list of numbers, outside JSON's strings and shapes: where it is, and its values."""
    characters, position = text.decode("latin-1"), 0
    while match := _STRING_OR_NUMBERS.search(characters, position):
        position = match.end()
        if match[1]:
            try:
                value, stop = _read_json_at(characters, match.start())
                values = np.array(value)
            except (ValueError, RecursionError):
                continue
            if values.dtype.kind in "iuf" and values.size:
                yield match.start(), stop, values
                position = stop


def _located(span: _Gap, values: Array, tensors: Tensors) -> _Gap | None:
    """The gap, with the place in a tensor where a probe's values lie just as they do in the text."""
    wanted = values.ravel()
    for name, tensor in tensors.items():
        flat = tensor.ravel()
        for offset in np.flatnonzero(flat == wanted[0])[:1].tolist() if tensor.dtype in _KINDS else ():
            if np.array_equal(flat[offset : offset + wanted.size], wanted):
                return span._replace(tensor=name, offset=offset)
    return None


def _random_like(tensors: Tensors, low: int, high: int) -> Tensors:
    random = np.random.default_rng(0)
    return {name: random.uniform(low, high, each.shape).astype(each.dtype) for name, each in tensors.items()}


def _bytes_of(tensors: Tensors) -> dict[str, bytes]:
    return {name: each.tobytes() for name, each in tensors.items()}


def _between(text: bytes, gaps: Sequence[_Gap]) -> list[bytes]:
    starts, stops = [0, *(gap.stop for gap in gaps)], [*(gap.start for gap in gaps), len(text)]
    return [text[start:stop] for start, stop in zip(starts, stops, strict=True)]


def _filled(text: bytes, gaps: Sequence[_Gap], fillings: Sequence[bytes]) -> bytes:
    return b"".join(fixed + filling for fixed, filling in zip(_between(text, gaps), [*fillings, b""], strict=True))
