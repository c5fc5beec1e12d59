"""What all the values in a column of JSON have in common, which decides the columns of a CSV or Parquet file."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import Any

# As the server writes the floats that JSON lacks.
WORDS_FOR_FLOATS = frozenset(["NaN", "Infinity", "-Infinity"])
# A handler may key its answers by words, say. So many keys are no longer columns.
MOST_KEYS = 1024


class Word:
    """Stands among a shape's kinds for texts that are all in WORDS_FOR_FLOATS."""


@dataclass
class Shape:
    kinds: set[type] = field(default_factory=set)  # null is none
    length: int | None = None  # of its lists; -1 if they differ
    item: "Shape | None" = None
    fields: dict[str, "Shape"] = field(default_factory=dict)

    def widen(self, values: Sequence[Any]) -> None:
        kinds = set(map(type, values))
        is_alike = len(kinds) == 1
        kinds.discard(type(None))
        if str in kinds and WORDS_FOR_FLOATS.issuperset(each for each in values if type(each) is str):
            kinds = kinds - {str} | {Word}
        if int in kinds:
            whole = values if is_alike else [each for each in values if type(each) is int]
            if min(whole) < -(2**63) or max(whole) >= 2**63:
                kinds.add(object)
        self.kinds |= kinds
        if self.kinds == {list} and kinds:
            self._widen_lists(values if is_alike else [each for each in values if each is not None])
        elif self.kinds == {dict} and kinds:
            self._widen_records(values if is_alike else [each for each in values if each is not None])

    @property
    def kind(self) -> type:
        """`object` if they have nothing in common, and so are written as JSON."""
        if self.kinds <= {str, Word}:
            return str
        if len(self.kinds) > 1:
            return float if self.kinds <= {int, float, Word} else object
        return object if self.kinds == {dict} and not self.fields else next(iter(self.kinds))

    def _widen_lists(self, lists: Sequence[list[Any]]) -> None:
        lengths = {*map(len, lists), *([] if self.length is None else [self.length])}
        self.length, self.item = lengths.pop() if len(lengths) == 1 else -1, self.item or Shape()
        self.item.widen(list(chain.from_iterable(lists)))

    def _widen_records(self, records: Sequence[dict[str, Any]]) -> None:
        keys = dict.fromkeys(chain.from_iterable(records))
        if len(keys.keys() | self.fields.keys()) > MOST_KEYS:
            self.kinds.add(object)
            return
        for key in keys:
            self.fields.setdefault(key, Shape()).widen(under(key, records))


def under(key: str, records: Sequence[Any]) -> list[Any]:
    if all(records):
        return list(map(dict.get, records, repeat(key)))
    return [record.get(key) if record else None for record in records]


def apart_from(taken: Sequence[str], names: Sequence[str]) -> list[str]:
    """The names of an answer's columns. If one is taken, as by a kept `label`, they all get a prefix."""
    while not set(taken).isdisjoint(names):
        names = [f"prediction_{name}" for name in names]
    return list(names)
