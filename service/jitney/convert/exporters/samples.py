"""The inputs that a model is compared on: random ones at several sizes, or the user's examples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# Rows, the length of a sequence, and the side of a picture, which strided networks need to be a multiple of 32.
SIZES = ((2, 24, 224), (1, 37, 256), (5, 16, 192))
# Integers usually index a table whose size is not declared, so smaller ones are tried until the model takes them.
INTEGER_LIMITS = (100, 10, 2)


class Refusal(Exception):
    """Its message is all that the user needs."""


@dataclass(frozen=True)
class Trial:
    rows: int
    length: int
    side: int
    integer_limit: int
    random: np.random.Generator
    sizes: dict[str, int] = field(default_factory=dict)  # those chosen so far, for axes that inputs share by name

    def size(self, axis: int, rank: int) -> int:
        if axis == 0:
            return self.rows
        return self.side if rank == 4 else self.length

    def values(self, name: str, dtype: np.dtype[Any], shape: Sequence[int]) -> Array:
        if dtype.kind == "f":
            return np.asarray(self.random.random(shape), dtype)
        if dtype.kind not in "biu":
            raise Refusal(f'no values can be made up for the input "{name}"; give some with --example')
        if "mask" in name.lower():
            return np.ones(shape, dtype)
        return np.asarray(self.random.integers(0, 2 if dtype.kind == "b" else self.integer_limit, shape), dtype)


@dataclass(frozen=True)
class Input:
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]  # None: variable
    draw: Callable[[Trial], Array] | None = None  # for values that must be more than of the right type

    def random(self, trial: Trial) -> Array:
        if self.draw:
            return self.draw(trial)
        shape = [trial.size(axis, len(self.shape)) if size is None else size for axis, size in enumerate(self.shape)]
        return trial.values(self.name, self.dtype, shape)


def random_cases(inputs: Sequence[Input], integer_limit: int) -> list[list[Array]]:
    trials = [Trial(*sizes, integer_limit, np.random.default_rng(sizes)) for sizes in SIZES]
    return [[each.random(trial) for each in inputs] for trial in trials]


def example_cases(inputs: Sequence[Input], files: Sequence[Path]) -> list[list[Array]]:
    """Each file is a case, and the first is tried at another batch size too."""
    cases = [_read_example(inputs, file) for file in files]
    rows = {len(array) for each, array in zip(inputs, cases[0], strict=True) if each.shape[:1] == (None,)}
    has_other_batch_axis = any(each.shape[:1] != (None,) and None in each.shape for each in inputs)
    if len(rows) != 1 or has_other_batch_axis:
        return cases
    chosen = [0, 0] if rows == {1} else [0]
    pairs = zip(inputs, cases[0], strict=True)
    return [*cases, [array[chosen] if each.shape[:1] == (None,) else array for each, array in pairs]]


def _read_example(inputs: Sequence[Input], file: Path) -> list[Array]:
    with np.load(file) as saved:
        arrays = dict(saved)
    if len(arrays) == len(inputs) == 1:
        arrays = {inputs[0].name: arrays.popitem()[1]}
    if missing := [each.name for each in inputs if each.name not in arrays]:
        raise Refusal(f"--example {file} lacks the inputs {missing}; it has {list(arrays)}")
    return [_fitted(each, arrays[each.name], f'--example {file}: input "{each.name}"') for each in inputs]


def _fitted(wanted: Input, array: Array, what: str) -> Array:
    if wanted.shape == (None, 1) and array.ndim == 1:
        array = array[:, None]
    fits = [size in (None, given) for size, given in zip(wanted.shape, array.shape, strict=False)]
    if array.ndim != len(wanted.shape) or not all(fits):
        shape = [-1 if size is None else size for size in wanted.shape]
        raise Refusal(f"{what} needs shape {shape}, got {list(array.shape)}")
    is_text = wanted.dtype.kind in "OU"
    if is_text != (array.dtype.kind == "U"):
        raise Refusal(f"{what} needs {'text' if is_text else wanted.dtype}, got {array.dtype}")
    converted = array.astype(object if is_text else wanted.dtype)
    if wanted.dtype.kind in "biu" and not np.array_equal(converted, array):
        raise Refusal(f"{what} has values that {wanted.dtype} cannot hold")
    return converted
