"""A table's ordinary JSON straight into arrays, through the compiled reader in service/csrc."""

import ctypes
import json
from array import array
from collections.abc import Sequence
from enum import IntEnum
from itertools import compress

import msgspec
import numpy as np

from jitney.protocols.json_text import json_floats
from jitney.protocols.json_text.json_outline import PIECE_BYTES
from jitney.protocols.json_text.json_tensors import read_nested
from jitney.settings import Settings
from jitney_runtime.core.datatypes import BYTES, Array, Tensors
from jitney_runtime.core.errors import InvalidRequestError
from jitney_runtime.core.table import Column, Table

# As service/csrc has them. A text is read as its number in a list of texts.
_KINDS = {name: kind for kind, name in enumerate(["BYTES", "FP32", "FP64", "INT32", "INT64", "BOOL"], start=1)}
_IGNORED = bytes(48)
_TEXT_NUMBER = np.dtype(np.int32)
_LARGEST_C_INT = 2**31 - 1
_Ends = ctypes.c_int64 * 2
_decode_texts = msgspec.json.Decoder(list[str]).decode


class Form(IntEnum):
    ROWS = 0  # records, lists or lone cells
    SPLIT = 1
    COLUMNS = 2


class TableReader:
    """It declines whatever is unusual, right or wrong, and words no error."""

    @staticmethod
    def can_read(table: Table) -> bool:
        has_kinds = all(column.datatype.name in _KINDS for column in table.columns)
        return has_kinds and len(table.names) == len(table.columns)

    def __init__(self, table: Table, settings: Settings) -> None:
        self._table, self._most_rows = table, settings.max_instances
        self._read = json_floats.LIBRARY.jitney_read_tables
        self._with_categories = [column for column in table.columns if column.categories is not None]
        self._gap_texts = list({column.missing for column in table.columns if isinstance(column.missing, str)})
        dtypes = {name: _held_as(spec.datatype.dtype) for name, spec in table.inputs.items()}
        starts, steps, self._row_bytes = {}, {}, 0
        # Wider elements first, so that every array is aligned.
        for name in sorted(dtypes, key=lambda name: -dtypes[name].itemsize):
            starts[name], steps[name] = self._row_bytes, dtypes[name].itemsize * table.shape(name, 1)[-1]
            self._row_bytes += steps[name]
        self._arrays = [
            (name, table.shape(name, 0)[1:], dtypes[name], starts[name], spec.datatype is BYTES)
            for name, spec in table.inputs.items()
        ]
        columns = [self._packed(column, starts[column.input], steps[column.input]) for column in table.columns]
        places = {name: place for place, name in enumerate([*table.names, *table.ignored])}
        spaced = {name.replace("_", " ") for name in places}
        aliases = {name: places[table.own_name(name)] for name in spaced if table.own_name(name) != name}
        spellings = sorted(
            (spelling, place) for name, place in (places | aliases).items() for spelling in _spellings(name)
        )
        names, done = array("q"), 0
        for spelling, place in spellings:
            names.extend((done, len(spelling), place))
            done += len(spelling)
        counts = [len(places), len(columns), len(spellings), len(table.order), len(self._gap_texts)]
        self._compiled = (
            array(
                "q", [*counts, min(settings.max_strings, _LARGEST_C_INT), table.takes_others and table.named]
            ).tobytes(),
            b"".join(columns) + _IGNORED * (len(table.ignored) + 1),
            names.tobytes(),
            b"".join(spelling for spelling, _ in spellings),
            array("q", [places[name] for name in table.order]).tobytes(),
        )

    def read(self, text: bytes, form: Form) -> tuple[Tensors, bytes] | None:
        """The table that `text` starts with, and what follows it."""
        # A cell takes two bytes at least, so the text's length bounds what is allocated.
        room = min(self._most_rows, len(text) // (2 * len(self._table.columns)))
        tensors, _, left = self._read_bodies([text], form, b"", room)
        if tensors is None or self._has_unknown_category(tensors):
            return None
        # Views would keep all of the room, which the memory budget no longer counts.
        if len(text) > 2**14 and 2 * len(next(iter(tensors.values()))) < room:
            tensors = {name: each.copy() for name, each in tensors.items()}
        return tensors, text[len(text) - left :]

    def read_stack(self, bodies: Sequence[bytes], form: Form, key: bytes, rows: int) -> tuple[Tensors | None, bytes]:
        """Those that have only a table of so many rows, under `key`; and for each body whether it is among them."""
        tensors, fits, _ = self._read_bodies(bodies, form, key, rows)
        if tensors is None or not self._has_unknown_category(tensors):
            return tensors, fits
        others = list(bodies)
        for place, body in enumerate(compress(range(len(bodies)), fits)):
            if self._has_unknown_category({name: each[place] for name, each in tensors.items()}):
                others[body] = b""
        return self._read_bodies(others, form, key, rows)[:2]

    def _read_bodies(
        self, bodies: Sequence[bytes], form: Form, key: bytes, most: int
    ) -> tuple[Tensors | None, bytes, int]:
        """With a `key`, each has just `most` rows, and the bodies are axis 0. Also gives the bytes left unread."""
        count, text = len(bodies), b"".join(bodies)
        if not most or 2 * len(text) >= _LARGEST_C_INT:
            return None, bytes(count), 0
        memory = np.empty(count * most * self._row_bytes, np.uint8)
        texts = np.empty(2 * len(text) + 1, np.uint8)
        fits, ends = ctypes.create_string_buffer(count), _Ends()
        given = (text, array("q", map(len, bodies)).tobytes(), count, key, int(form), most if key else 1, most)
        rows = self._read(*given, *self._compiled, _address(memory), fits, _address(texts), ends)
        by_number = self._texts_in(texts[: ends[0]].tobytes()) if rows else None
        if by_number is None:
            return None, bytes(count), 0
        tensors, outer = {}, (rows // most, most) if key else (rows,)
        for name, shape, dtype, start, is_text in self._arrays:
            values: Array = np.ndarray(outer + shape, dtype, memory, count * most * start)
            tensors[name] = by_number.take(values) if is_text else values
        return tensors, fits.raw, ends[1]

    def _texts_in(self, listed: bytes) -> Array | None:
        try:
            if len(listed) <= PIECE_BYTES:
                return np.array(self._gap_texts + _decode_texts(listed or b"[]"), object)
            return np.concatenate([np.array(self._gap_texts, object), read_nested(msgspec.Raw(listed), BYTES)])
        except (msgspec.DecodeError, UnicodeDecodeError, InvalidRequestError):
            return None

    def _has_unknown_category(self, tensors: Tensors) -> bool:
        for column in self._with_categories:
            values = tensors[column.input].reshape(-1, self._table.shape(column.input, 1)[-1])[:, column.index or 0]
            if column.first_unknown(values) is not None:
                return True
        return False

    def _packed(self, column: Column, array_start: int, step: int) -> bytes:
        dtype, missing = _held_as(column.datatype.dtype), column.missing
        gap = self._gap_texts.index(missing) if isinstance(missing, str) else missing
        held = b"" if gap is None else np.array(gap, dtype).tobytes()
        place = (array_start, step, (column.index or 0) * dtype.itemsize)
        return array("q", [_KINDS[column.datatype.name], *place, len(held)]).tobytes() + held.ljust(8, b"\0")


def _held_as(dtype: "np.dtype[np.generic]") -> "np.dtype[np.generic]":
    return _TEXT_NUMBER if dtype.hasobject else dtype


def _address(memory: Array) -> object:
    return ctypes.byref(ctypes.c_char.from_buffer(memory))  # type: ignore[arg-type]


def _spellings(name: str) -> set[bytes]:
    """Python and pandas escape what is not ASCII, and pandas also slashes."""
    plain = {json.dumps(name, ensure_ascii=escapes).encode() for escapes in (False, True)}
    return plain | {each.replace(b"/", b"\\/") for each in plain}
