"""A table's columns, and the *features* that steps make of them.

Each feature remembers the column that it came from, and how, so that a threshold deep in a pipeline can be traced back
to the raw value that meets it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from .samples import Array

FP32, FP64 = np.dtype("float32"), np.dtype("float64")
# Sources refuse what FP32 cannot hold.
LARGEST = 1e30

Kind = Literal["number", "text", "long"]  # long: integers that FP64 would round


@dataclass(eq=False)
class Column:
    """One column of the raw table. The steps that read it fill in what they know."""

    name: str
    kind: Kind | None = None  # None: nothing reads it
    categories: list[Any] = field(default_factory=list)
    is_closed: bool = False  # the source refuses any other category
    source_type: str | None = None  # the pandas type that the source needs, if not the usual one
    declared: np.dtype[Any] | None = None  # a signature's type for a column of numbers, if not FP64
    is_scaled_in_fp32: bool = False  # so the source must be given it in FP32 too
    gap: Any = np.nan  # how the source spells a missing value
    takes_gaps: bool = False
    refuses_infinity: bool = False
    marks: list[float] = field(default_factory=list)  # raw values at which something changes
    span: tuple[float, float] | None = None  # where most of its values were
    words: list[str] = field(default_factory=list)  # if it holds prose
    mappings: list[Callable[[Array], Array]] = field(default_factory=list)  # each must give a finite value
    readers: list[int] = field(default_factory=list)  # the steps that it reaches


@dataclass(frozen=True, eq=False)
class Feature:
    """Column `index` of a tensor of shape [N, `width`]."""

    tensor: str
    index: int = 0
    width: int = 1
    column: Column | None = None  # if it depends on one alone
    of_raw: Callable[[Array], Array] | None = None  # its values, from that column's. None: it is that column.
    fills: tuple[tuple[Any, Any], ...] = ()  # replacements that wait until the column's kind is known
    indicates: "tuple[Feature, int] | None" = None  # it is 1 where that feature has that code, else 0
    is_exact: bool = True  # to the last bit, which a logarithm or a long sum is not
    is_sparse: bool = False  # the source holds it in a sparse matrix
    is_fp32: bool = False  # the source is known to hold it in FP32

    @property
    def is_raw(self) -> bool:
        return self.column is not None and self.of_raw is None

    def values(self, raw: Array) -> Array:
        with np.errstate(all="ignore"):
            if self.of_raw:
                return self.of_raw(raw)
            return np.array([self.filled(each) for each in raw] if self.fills else raw, FP64)

    def last_within(self, thresholds: Array) -> Array:
        """For each threshold, the largest raw value that does not pass it. Steps keep values in order, so halve."""
        same = np.clip(thresholds, -LARGEST, LARGEST)
        beside = np.concatenate([same, np.nextafter(same, np.inf)])
        if np.array_equal(self.values(beside), beside):
            return np.asarray(same)

        def flipped(bits: Array) -> Array:
            """Floats' bits as integers in the floats' order, and back."""
            return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)

        low, high = (flipped(np.full(len(thresholds), each).view(np.int64)) for each in (-LARGEST, LARGEST))
        for _ in range(64):
            middle = (low >> 1) + (high >> 1) + (low & high & 1)
            is_past = self.values(flipped(middle).view(FP64)) > thresholds
            low, high = np.where(is_past, low, middle), np.where(is_past, middle, high)
        return flipped(low).view(FP64)

    def filled(self, value: Any) -> Any:
        for missing, fill in self.fills:
            if value == missing or (value is not None and missing is not None and is_gap(value) and is_gap(missing)):
                value = fill
        return value


def is_gap(value: Any) -> bool:
    # pandas.NA cannot be compared even with itself.
    return value is None or type(value).__name__ == "NAType" or bool(value != value)
