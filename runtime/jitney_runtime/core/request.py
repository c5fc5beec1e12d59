"""What a caller hands an engine, and what it gets back."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from jitney_runtime.core.datatypes import BY_DTYPE, BY_NAME, BYTES, Array, Tensors
from jitney_runtime.core.envelope import Envelope

# An answer for each of a request's items, or the first error.
Result = Sequence[Tensors] | Exception


class Interval(NamedTuple):
    name: str
    start: float  # by time.monotonic
    stop: float
    facts: Mapping[str, str | int]


class Request(Struct):  # made several times faster than a dataclass
    items: Sequence[Tensors]  # usually one; a list of texts or pictures has one for each, and they are independent
    priority: int = 0  # 1 is the highest; 0 means the default
    timeout: float | None = None  # seconds in the queue
    sequence_id: int | str | None = None  # with no items, the request only drops this sequence's state
    sequence_start: bool = False
    sequence_end: bool = False
    for_task: bool = False  # the items come from the task's reader, and the answers go to its head
    is_admitted: bool = False  # it continues work already accepted, so it is not refused for lack of room
    timeline: list[Interval] | None = None  # if set, its waits and runs are added before it is answered
    envelope: Envelope | None = None  # only for an engine with `python_models`


class _Stacked:
    """Tensors of one shape for several callers, held as one array for each name. Its first axis is the callers."""

    __slots__ = ("envelope", "size", "tensors")

    def __init__(self, tensors: Tensors, size: int, envelope: Envelope | None = None) -> None:
        self.tensors, self.size = tensors, size
        self.envelope = envelope  # of each of a stack's requests

    def __len__(self) -> int:
        return self.size

    def __reduce__(self) -> tuple[Any, ...]:
        """As plain values, which cross between processes several times faster than numpy's own form."""
        tensors = [(name, *_plain(array)) for name, array in self.tensors.items()]
        return type(self), ({}, self.size, self.envelope), tensors

    def __setstate__(self, tensors: list[tuple[str, str, tuple[int, ...], Any]]) -> None:
        for name, datatype, shape, data in tensors:
            self.tensors[name] = np.ndarray(shape, BY_NAME[datatype].dtype, data) if datatype else data

    def of(self, place: int) -> Tensors:
        return {name: array[place, ...] for name, array in self.tensors.items()}


def _plain(array: Array) -> tuple[str, tuple[int, ...], Any]:
    datatype = BY_DTYPE[array.dtype]
    return ("", (), array) if datatype is BYTES else (datatype.name, array.shape, array.tobytes())


class Stack(_Stacked, Sequence[Request]):
    """A group of plain requests. An engine may treat it as any other group, or queue it whole."""

    def __getitem__(self, place: Any) -> Any:
        return Request([self.of(place)], envelope=self.envelope)

    def __iter__(self) -> Iterator[Request]:
        return map(self.__getitem__, range(self.size))


class StackedAnswers(_Stacked, Sequence[Result]):
    def __getitem__(self, place: Any) -> Any:
        return [self.of(place)]


def in_stacks(places: Sequence[int], results: Sequence[Result]) -> Iterator[tuple[Sequence[int], Tensors | Exception]]:
    """A stack's results, for passing on: those that came together stay so, and any other answer is a stack of one."""
    if isinstance(results, StackedAnswers):
        yield places, results.tensors
        return
    for place, result in zip(places, results, strict=True):
        if isinstance(result, Exception):
            yield [place], result
        else:
            yield [place], {name: array[None] for name, array in result[0].items()}
