"""Compares the engine's answers with those that the source framework gave."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jitney.convert import ConvertError
from jitney_runtime.core.comparison import difference, is_float
from jitney_runtime.core.datatypes import Array, Tensors
from jitney_runtime.core.engine import Engine, infer
from jitney_runtime.core.errors import JitneyError, quote
from jitney_runtime.core.request import Request

# As shares of an output's largest magnitude. Two libraries order their sums differently in every layer.
TOLERANCE = 1e-3
HALF_PRECISION_TOLERANCE = 2e-2
SMALLEST_SCALE = 1e-6


@dataclass(frozen=True)
class Case:
    """In the order of the graph's inputs and outputs, since converters rename them."""

    inputs: list[Array]
    outputs: list[Array]

    @property
    def shapes(self) -> str:
        return " ".join(dict.fromkeys(str(list(array.shape)) for array in self.inputs))


@dataclass(frozen=True)
class Comparison:
    inputs: str
    error: float

    def __str__(self) -> str:
        return f"matches its source to {self.error:.1e} on {self.inputs}"


def read_cases(folder: Path) -> list[Case]:
    def read(path: Path) -> list[Array]:
        with np.load(path) as arrays:
            return [array.astype(object) if array.dtype.kind == "U" else array for array in arrays.values()]

    return [Case(read(path), read(path.with_name("outputs.npz"))) for path in sorted(folder.glob("*/inputs.npz"))]


def compare(engine: Engine, cases: Sequence[Case]) -> Comparison:
    """Raises ConvertError unless every output of every case agrees."""
    cases = [*cases, *_as_one_batch(engine, cases)]

    async def largest_error() -> float:
        return max([await _error_of_case(engine, case) for case in cases])

    shapes = ", ".join(dict.fromkeys(case.shapes for case in cases))
    return Comparison(f"inputs of {shapes}", asyncio.run(largest_error()))


def _as_one_batch(engine: Engine, cases: Sequence[Case]) -> list[Case]:
    """A source of fixed batch answers at one size only, but the engine may take several of its batches at once."""
    layout, signature = engine.description.layout, engine.description.signature
    if layout is None or len(cases) < 2 or len({case.shapes for case in cases}) > 1:
        return []
    input_axes = [layout.input_axes.get(spec.name) for spec in signature.required]
    output_axes = [layout.output_axes.get(name) for name in signature.outputs]
    if None in input_axes + output_axes:
        return []

    def join(tensors: list[list[Array]], axes: list[int | None]) -> list[Array]:
        return [np.concatenate(arrays, axis) for arrays, axis in zip(zip(*tensors, strict=True), axes, strict=False)]

    return [
        Case(join([case.inputs for case in cases], input_axes), join([case.outputs for case in cases], output_axes))
    ]


async def _error_of_case(engine: Engine, case: Case) -> float:
    specs, names = engine.description.signature.required, list(engine.description.signature.outputs)
    if (len(specs), len(names)) != (len(case.inputs), len(case.outputs)):
        raise refusal(
            f"it has {len(specs)} inputs and {len(names)} outputs, "
            f"and its source has {len(case.inputs)} and {len(case.outputs)}"
        )
    inputs: Tensors = {spec.name: array for spec, array in zip(specs, case.inputs, strict=True)}
    try:
        (answers,) = await infer(engine, Request([inputs]))
    except JitneyError as error:
        raise refusal(f"it fails on inputs of {case.shapes}, which its source takes: {error}") from error
    tied = _tied_rows(case.outputs)
    return max(
        _error(answers[name], expected, tied, f"output {quote(name)}, on inputs of {case.shapes},")
        for name, expected in zip(names, case.outputs, strict=True)
    )


def _tied_rows(outputs: list[Array]) -> Array | None:
    """For a classifier's labels and scores, the rows whose two best scores are so close that rounding picks one."""
    if len(outputs) != 2:
        return None
    labels, scores = outputs
    if scores.dtype.kind != "f" or scores.ndim != 2 or scores.shape[1] < 2 or labels.shape != scores.shape[:1]:
        return None
    second, best = np.sort(scores)[:, -2:].T
    return np.asarray(best - second <= TOLERANCE * np.abs(best))


def _error(got: Array, expected: Array, tied: Array | None, what: str) -> float:
    if got.shape != expected.shape:
        raise refusal(f"{what} has shape {list(got.shape)}, and the source's has {list(expected.shape)}")
    if not is_float(expected):
        compared = np.full(expected.shape, True) if tied is None else ~tied
        if share := difference(expected[compared].astype(object), got[compared].astype(object)).overall:
            raise refusal(f"{what} differs in {round(share * compared.sum())} of {expected.size} values")
        return 0
    if expected.size and not np.isfinite(expected).any():
        raise ConvertError(f"{what} is not finite in the source itself, so nothing can be compared; give --example")
    kind, error, _ = difference(expected, got if is_float(got) else got.astype(np.float64), SMALLEST_SCALE)
    if kind is not None:
        raise refusal(f"{what} differs in which values are NaN or infinite")
    tolerance = HALF_PRECISION_TOLERANCE if got.dtype.itemsize == 2 else TOLERANCE
    if error > tolerance:
        raise refusal(f"{what} is off by {error:.1e} of its largest value, and {tolerance:g} is allowed")
    return error


def refusal(reason: str) -> ConvertError:
    return ConvertError(f"the converted model does not match its source, so nothing was written: {reason}")
