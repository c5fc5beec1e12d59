"""Brings requests of different lengths to one length, and trims their answers back."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from jitney_runtime.core.datatypes import Array, Tensors
from jitney_runtime.core.errors import InvalidRequestError, quote
from jitney_runtime.core.layout import LayoutError, along


@dataclass(frozen=True)
class OutputLength:
    """An output's axis whose size is (input length x `gain` + `offset`) // `stride`."""

    axis: int
    gain: int = 1
    offset: int = 0
    stride: int = 1

    def size(self, length: int) -> int:
        return (length * self.gain + self.offset) // self.stride


@dataclass(frozen=True)
class Padding:
    axes: dict[str, int]  # each padded input's length axis
    values: Mapping[str, float | str]
    left: bool = False
    fixed_length: int | None = None  # None: the longest in the batch
    max_length: int | None = None
    truncate: bool = False
    mask: str | None = None  # set where jitney chose to pad, on the strength of this input
    outputs: dict[str, list[OutputLength]] = field(default_factory=dict)
    audited: range | None = None  # a request of another length shares a batch only with its equals
    steps: tuple[int, ...] = ()  # rising; an audited length is rounded up to one, so that a batch fits a bucket

    def length(self, inputs: Tensors) -> int | None:
        """None if the inputs disagree."""
        lengths = {inputs[name].shape[axis] for name, axis in self.axes.items()}
        return lengths.pop() if len(lengths) == 1 else None

    def rounded(self, length: int) -> int:
        return next((step for step in self.steps if step >= length), length)

    def fit(self, inputs: Tensors) -> Tensors:
        """Apply the owner's rules on length to a new request."""
        length = self.length(inputs)
        if length is None:
            found = ", ".join(f"{quote(name)} has {inputs[name].shape[axis]}" for name, axis in self.axes.items())
            raise InvalidRequestError(f"the padded inputs must have one length, but {found}")
        limit = self.fixed_length or self.max_length
        if limit is None or length <= limit:
            return inputs
        if not self.truncate:
            raise InvalidRequestError(
                f"input {quote(next(iter(self.axes)))}: length {length} is over the model's limit of {limit}; "
                "shorten it, or set padding.truncate in model.yaml"
            )
        return inputs | {name: self._real_part(inputs[name], axis, limit) for name, axis in self.axes.items()}

    def is_harmless(self, inputs: Tensors, length: int) -> bool:
        """Whether this request may be padded without being asked to."""
        # Alone, an input too short for a kernel fails, so padding must not give it an answer.
        if self.audited is not None and length not in self.audited:
            return False
        if length == 0 or any(each.size(length) < 1 for lengths in self.outputs.values() for each in lengths):
            return False
        if self.mask is None:
            return True
        # A position that sees no unmasked token spreads its attention evenly over all of them, padding included.
        rows = inputs[self.mask].T if self.axes[self.mask] == 0 else inputs[self.mask]
        if rows.size > 256:  # below that, Python is quicker than NumPy
            return bool((rows[:, 0] == 1).all() and ((rows == 0) | (rows == 1)).all())
        return all(row[0] == 1 and {0, 1}.issuperset(row) for row in rows.tolist())

    def pad(self, inputs: Tensors, length: int, target: int) -> Tensors:
        if length == target:
            return inputs
        padded = dict(inputs)
        for name, axis in self.axes.items():
            array = inputs[name]
            shape = (*array.shape[:axis], target, *array.shape[axis + 1 :])
            padded[name] = np.full(shape, self.values[name], array.dtype)
            self._real_part(padded[name], axis, length)[...] = array
        return padded

    def trim(self, outputs: Tensors, length: int, target: int) -> Tensors:
        if length == target:
            return outputs
        trimmed = dict(outputs)
        for name, lengths in self.outputs.items():
            for each in lengths:
                if outputs[name].shape[each.axis] != each.size(target):
                    raise LayoutError(f"output {quote(name)} does not have the length that {target} should give")
                trimmed[name] = self._real_part(trimmed[name], each.axis, max(each.size(length), 0))
        return trimmed

    def _real_part(self, array: Array, axis: int, size: int) -> Array:
        start = array.shape[axis] - size if self.left else 0
        return along(array, axis, start, start + size)
