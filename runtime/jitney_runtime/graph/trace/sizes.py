"""Arithmetic on sizes that are known only by name."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from itertools import count

_BATCH_MARK = "#"
_OPAQUE_MARK = "?"
_numbers = count()


@dataclass(frozen=True)
class Product:
    """A whole number times some unknowns."""

    factor: int
    names: tuple[str, ...]

    def __str__(self) -> str:
        return "*".join([str(self.factor), *self.names])


Size = int | Product

BATCH = Product(1, (_BATCH_MARK,))


def unknown_size() -> Product:
    """Not negative, and the same for any batch."""
    return Product(1, (f"s{next(_numbers)}",))


def unknown_number(from_batch: bool) -> Product:
    """Of either sign. `from_batch`: it depends on the number of rows."""
    marks = _OPAQUE_MARK + _BATCH_MARK if from_batch else _OPAQUE_MARK
    return Product(1, (f"{marks}{next(_numbers)}",))


def depends_on_batch(size: object) -> bool:
    return isinstance(size, Product) and any(_BATCH_MARK in name for name in size.names)


def is_never_negative(size: Product) -> bool:
    return size.factor > 0 and not any(name.startswith(_OPAQUE_MARK) for name in size.names)


def multiply(left: Size, right: Size) -> Size:
    (left_factor, left_names), (right_factor, right_names) = _parts(left), _parts(right)
    return _size(left_factor * right_factor, left_names + right_names)


def product(sizes: Iterable[Size]) -> Size:
    one: Size = 1
    return reduce(multiply, sizes, one)


def divide(whole: Size, part: Size) -> Size | None:
    """None unless the division is exact whatever the unknowns are."""
    (whole_factor, whole_names), (part_factor, part_names) = _parts(whole), _parts(part)
    if part_factor == 0 or whole_factor % part_factor or Counter(part_names) - Counter(whole_names):
        return None
    return _size(whole_factor // part_factor, (Counter(whole_names) - Counter(part_names)).elements())


def with_rows(size: Size, rows: int) -> Size:
    """`size` in a batch of exactly `rows`."""
    per_row = divide(size, BATCH)
    return size if per_row is None else multiply(per_row, rows)


def _parts(size: Size) -> tuple[int, tuple[str, ...]]:
    return (size.factor, size.names) if isinstance(size, Product) else (int(size), ())


def _size(factor: int, names: Iterable[str]) -> Size:
    ordered = tuple(sorted(names))
    return Product(factor, ordered) if ordered and factor else factor
