"""Which of a model's inputs takes each column of a table, and what stands for a gap in it."""

import math
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np

from jitney_runtime.core.datatypes import BYTES, Array, Datatype, Tensors
from jitney_runtime.core.errors import InvalidRequestError, LoadError, quote
from jitney_runtime.core.signature import VARIABLE, Signature, TensorSpec

TABLE_KEY = "jitney.table"  # among a graph's metadata_props
# A wider matrix that states no columns is taken for a plain tensor.
MAX_GUESSED_COLUMNS = 4096
# Composing a run of accents takes time by its length squared.
MAX_RESPELT_CHARACTERS = 256
# Up to here, copying columns into one array to look at them costs less than a call for each.
MAX_JOINED_CELLS = 2**16


@dataclass(frozen=True)
class Column:
    name: str
    input: str
    datatype: Datatype
    index: int | None = None  # in its input, if that is a matrix
    missing: float | str | None = None  # what is fed for a gap; None: the model takes none
    categories: Sequence[float | str] | None = None  # if the model refuses any other value
    finite: bool = False  # the model refuses infinity

    @cached_property
    def allowed(self) -> frozenset[float | str]:
        """The categories and the gap, as its input holds them."""
        values = [*(self.categories or ()), *([] if self.missing is None else [self.missing])]
        return frozenset(np.array(values, self.datatype.dtype).tolist())

    def first_unknown(self, values: Array) -> int | None:
        """The first row that has none of the categories. NaN is a gap, which is not for this to judge."""
        if self.categories is None or self.allowed.issuperset(cells := values.tolist()):
            return None
        return next((row for row, cell in enumerate(cells) if cell == cell and cell not in self.allowed), None)


@dataclass(frozen=True)
class Table:
    columns: Sequence[Column]  # a name that feeds several inputs is here once for each
    inputs: Mapping[str, TensorSpec]
    ignored: Sequence[str] = ()  # accepted, and never needed
    named: bool = True  # False: the names are made up, so callers' own names stand for positions
    order: Sequence[str] = ()  # of all names, the ignored ones too, if it is known
    is_stated: bool = False  # by the graph's metadata, rather than guessed from its inputs
    underscores: bool = False  # the source wrote the spaces in its names as underscores
    takes_others: bool = False  # unknown names are ignored too, if it is `named`; a route's choice, never a graph's

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(column.name for column in self.columns))

    @cached_property
    def known(self) -> frozenset[str]:
        return frozenset([*self.names, *self.ignored])

    @cached_property
    def by_name(self) -> dict[str, list[Column]]:
        found: dict[str, list[Column]] = {}
        for column in self.columns:
            found.setdefault(column.name, []).append(column)
        return found

    @cached_property
    def by_input(self) -> dict[str, list[Column]]:
        found: dict[str, list[Column]] = {name: [] for name in self.inputs}
        for column in sorted(self.columns, key=lambda column: column.index or 0):
            found[column.input].append(column)
        return found

    @cached_property
    def _by_composed_name(self) -> dict[str, str]:
        return {unicodedata.normalize("NFC", name): name for name in sorted(self.known)}

    def own_name(self, name: str) -> str:
        """A caller's name for a column, as the table spells it. Accents may be apart from their letters."""
        if name in self.known or len(name) > MAX_RESPELT_CHARACTERS:
            return name
        spelt = name.replace(" ", "_") if self.underscores else name
        return self._by_composed_name.get(unicodedata.normalize("NFC", spelt), name)

    def shape(self, name: str, rows: int) -> tuple[int, ...]:
        """Of the input of that name."""
        return (rows, *(self.inputs[name].shape or ())[1:])


class Forbidden:
    """A kind of float that a model's source refuses in some columns, though its graph would give an answer."""

    def __init__(self, table: Table, columns: Sequence[Column], finds: Callable[[Array], Array], words: str) -> None:
        self._finds, self._words = finds, words
        self._columns: dict[str, list[Column]] = {}
        for column in sorted(columns, key=lambda column: column.index or 0):
            self._columns.setdefault(column.input, []).append(column)
        # None: the whole input.
        self._places = {
            name: None if len(own) == len(table.by_input[name]) else np.array([each.index or 0 for each in own])
            for name, own in self._columns.items()
        }

    def check(self, inputs: Tensors) -> None:
        """They must fit the signature."""
        parts = {
            name: inputs[name] if places is None else inputs[name][:, places]
            for name, places in self._places.items()
            if name in inputs
        }
        is_small = len(parts) > 1 and sum([each.size for each in parts.values()]) <= MAX_JOINED_CELLS
        if is_small and not self._finds(np.concatenate(list(parts.values()), axis=None)).any():
            return
        for name, cells in parts.items():
            if (found := self._finds(cells)).any():
                row, place = divmod(int(found.argmax()), len(self._columns[name]))
                raise InvalidRequestError(f"row {row}, column {quote(self._columns[name][place].name)}: {self._words}")


def forbidden_in(table: Table) -> list[Forbidden]:
    floats = [column for column in table.columns if column.datatype.is_float and table.is_stated]
    kinds = (
        (
            [each for each in floats if each.missing is None],
            np.isnan,
            "the value is NaN, and the model takes no gap here",
        ),
        ([each for each in floats if each.finite], np.isinf, "the value is infinite, and the model needs a finite one"),
    )
    return [Forbidden(table, *kind) for kind in kinds if kind[0]]


class _StatedColumn(msgspec.Struct):
    name: str
    input: str
    index: int | None = None
    missing: int | float | str | None = None
    categories: list[bool | int | float | str] | None = None
    finite: bool = False


class _Stated(msgspec.Struct):
    columns: list[_StatedColumn]
    ignored: list[str] = []
    named: bool = True
    order: list[str] = []
    underscores: bool = False


def table_of(stated: str | None, signature: Signature) -> Table | None:
    """`stated` is the text under TABLE_KEY. None if the inputs are not a table's columns."""
    if stated is None:
        return _guessed(signature)
    try:
        return _checked(msgspec.json.decode(stated, type=_Stated), signature)
    except (msgspec.DecodeError, ValueError, OverflowError) as error:
        raise LoadError(
            f"the graph's metadata {TABLE_KEY} does not fit it: {error}; convert the model again, or remove that entry"
        ) from error


def _width(spec: TensorSpec) -> int | None:
    if spec.shape is None or len(spec.shape) not in (1, 2):
        return None
    width = spec.shape[1] if len(spec.shape) == 2 else 1
    return None if width in (VARIABLE, 0) else width


def _guessed(signature: Signature) -> Table | None:
    inputs = {spec.name: spec for spec in signature.required}
    widths = [_width(spec) for spec in inputs.values()]
    if set(widths) == {1}:
        return Table([Column(name, name, spec.datatype) for name, spec in inputs.items()], inputs)
    if len(widths) != 1 or widths[0] is None or widths[0] > MAX_GUESSED_COLUMNS:
        return None
    (spec,) = inputs.values()
    columns = [Column(str(index), spec.name, spec.datatype, index) for index in range(widths[0])]
    return Table(columns, inputs, named=False)


def _checked(stated: _Stated, signature: Signature) -> Table:
    inputs = {spec.name: spec for spec in signature.required}
    # A column's input may have gone, with the outputs that needed it.
    used = [each for each in stated.columns if each.input in inputs]
    places = {(each.input, each.index or 0) for each in used}
    counts = Counter(each.input for each in used)
    for name, spec in inputs.items():
        if counts[name] != _width(spec) or any((name, index) not in places for index in range(counts[name])):
            raise ValueError(f"it must name one column for each place in a row of input {spec}")
    if not used:
        raise ValueError("it names no column")
    columns = []
    for each in used:
        datatype = inputs[each.input].datatype
        if any(isinstance(value, str) != (datatype is BYTES) for value in each.categories or ()):
            raise ValueError(f"column {quote(each.name)} is {datatype.name}, which cannot hold its `categories`")
        missing = _missing(each, datatype)
        columns.append(Column(each.name, each.input, datatype, each.index, missing, each.categories, each.finite))
    names = {column.name for column in columns}
    everything = list(dict.fromkeys([*(each.name for each in stated.columns), *stated.ignored]))
    if stated.order and sorted(stated.order) != sorted(everything):
        raise ValueError("`order` must list each column once, the ignored ones too")
    order = stated.order or ([] if stated.ignored else everything)
    ignored = [name for name in everything if name not in names]
    return Table(columns, inputs, ignored, stated.named, order, is_stated=True, underscores=stated.underscores)


def _missing(column: _StatedColumn, datatype: Datatype) -> float | str | None:
    given = column.missing
    if given is None or (datatype is BYTES and isinstance(given, str)):
        return given
    if datatype.is_float and given == "NaN":
        return math.nan
    if (
        datatype is BYTES
        or isinstance(given, str)
        or not (datatype.is_float or np.array(given, datatype.dtype) == given)
    ):
        raise ValueError(f"column {quote(column.name)} is {datatype.name}, which cannot hold its `missing`")
    return given
