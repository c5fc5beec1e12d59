"""Serves a model in FP16 or INT8, if its answers stay close to those in FP32."""

import contextlib
import math
import zipfile
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from jitney_runtime.audit.examination import Examined, examine
from jitney_runtime.audit.timing import time_run
from jitney_runtime.core.comparison import difference, is_float
from jitney_runtime.core.datatypes import BYTES, Tensors
from jitney_runtime.core.description import Conversion
from jitney_runtime.core.errors import InvalidRequestError, LoadError, quote
from jitney_runtime.graph.int8 import is_by_token
from jitney_runtime.graph.precision import convert

# The error that is accepted: an output's root mean square difference, as a share of its root mean square.
TOLERANCES = {"fp16": 0.01, "int8": 0.1}
MADE_UP_SAMPLES = 8
LONG_SAMPLE = 512
LONG_SAMPLE_BYTES = 2**20
TIMED_ROWS = 8


class _Lowered(NamedTuple):
    examined: Examined
    scheme: str
    error: float
    worst: str  # the output with that error


def lower_precision(original: Examined) -> tuple[Examined, Conversion]:
    config = original.blueprint.spec
    tolerance = config.precision_tolerance or TOLERANCES[config.precision]
    try:
        owners = owners_samples(original)
        samples = owners or made_up_samples(original)
        if not samples:
            raise LoadError(
                f"precision {config.precision}: no valid input could be made to check it with; add samples/"
            )
        lower = partial(_lower, original, owners, samples)
        has_choice = config.precision == "int8" and not original.blueprint.is_on_gpu
        converted, scheme, error, worst = _quickest_int8(original, lower, tolerance) if has_choice else lower(False)
        checked_on = f"{len(samples)} {'of your' if owners else 'made-up'} samples"
        if not error <= tolerance:
            raise LoadError(
                f"precision {config.precision} is refused: output {quote(worst)} is off by {error:.2%} "
                f"on {checked_on}, and the tolerance is {tolerance:.2%}; use fp32, or set precision_tolerance"
            )
        speed_up = _speed_up(original, converted, samples[0])
    except InvalidRequestError as failure:
        raise LoadError(f"precision {config.precision}: a sample failed: {failure}") from failure
    return converted, Conversion(config.precision, scheme, error, checked_on, speed_up)


def _lower(original: Examined, owners: Sequence[Tensors], samples: Sequence[Tensors], by_token: bool) -> _Lowered:
    precision = original.blueprint.spec.precision
    graph, scheme = convert(original.verdict.graph, precision, owners, by_token)
    try:
        converted = examine(original.with_graph(graph))
    except LoadError as failure:
        raise LoadError(f"precision {precision}: after conversion, {failure}; use fp32") from failure
    return _Lowered(converted, scheme, *_error(original, converted, samples))


def _quickest_int8(original: Examined, lower: Callable[[bool], _Lowered], tolerance: float) -> _Lowered:
    """A scale for each token, unless that costs accuracy or batching. Blocks are finer, and slower."""
    try:
        lowered = lower(True)
        if not is_by_token(lowered.examined.verdict.graph) or not (missed := _miss(original, lowered, tolerance)):
            return lowered
        del lowered  # or both sessions would be in memory at once
    except (LoadError, InvalidRequestError) as failure:
        missed = str(failure.__cause__ or failure)
    lowered = lower(False)
    return lowered._replace(scheme=f"{lowered.scheme}; the quicker scale for each token is not used: {missed}")


def _miss(original: Examined, lowered: _Lowered, tolerance: float) -> str | None:
    converted = lowered.examined
    if not lowered.error <= tolerance:
        return (
            f"output {quote(lowered.worst)} would be off by {lowered.error:.2%}, and the tolerance is {tolerance:.2%}"
        )
    if _passed_audit(original) and not _passed_audit(converted):
        return f"it would not batch: {converted.verdict.reason}"
    if converted.notes and not original.notes:  # they are all about padding
        return converted.notes[0]
    if original.padding and not converted.padding:
        return "it could not be padded"
    return None


def _passed_audit(examined: Examined) -> bool:
    return examined.verdict.outcome in ("proved", "tested")


def made_up_samples(examined: Examined) -> list[Tensors]:
    sampler = examined.verdict.sampler
    if sampler is None:
        return []
    samples = [sampler.make(1, seed=seed) for seed in range(MADE_UP_SAMPLES)]
    # Errors grow with length, so one sample is long if the model allows.
    if sampler.nbytes(1, sampler.length) < sampler.nbytes(1, LONG_SAMPLE) <= LONG_SAMPLE_BYTES:
        with contextlib.suppress(InvalidRequestError):
            long = examined.intake.accept(sampler.make(1, length=LONG_SAMPLE))[0]
            examined.answer(long)
            samples.append(long)
    return samples


def owners_samples(examined: Examined) -> list[Tensors]:
    """Each .npz file in samples/ holds one request's inputs."""
    samples, folders = [], examined.blueprint.spec.source.folders
    for path in sorted(path for folder in folders for path in folder.glob("samples/*.[nN][pP][zZ]")):
        try:
            with np.load(path) as arrays:
                sample = {
                    name: each.astype(BYTES.dtype) if each.dtype.kind == "U" else each for name, each in arrays.items()
                }
            samples.append(examined.intake.accept(sample)[0])
        except (OSError, ValueError, EOFError, TypeError, zipfile.BadZipFile, InvalidRequestError) as error:
            raise LoadError(f"{path} should hold a request's inputs, as numpy.savez writes them: {error}") from error
    return samples


def _error(original: Examined, converted: Examined, samples: Sequence[Tensors]) -> tuple[float, str]:
    """The worst output's. For one that is not floating point, it is the share of elements that changed."""
    expected, found = list(map(original.answer, samples)), list(map(converted.answer, samples))
    errors = []
    for name in expected[0]:
        if any(one[name].shape != other[name].shape for one, other in zip(expected, found, strict=True)):
            return math.inf, name
        right, got = (np.concatenate([each[name].ravel() for each in answers]) for answers in (expected, found))
        if not right.size or (is_float(right) and not np.isfinite(right).any()):
            raise InvalidRequestError(f"output {quote(name)} has no number to compare; put real requests in samples/")
        errors.append((difference(right, got).overall, name))
    return max(errors)


def _speed_up(original: Examined, converted: Examined, sample: Tensors) -> float:
    layout, sampler = original.verdict.layout, original.verdict.sampler
    rows = (layout.fixed_rows or TIMED_ROWS) if layout else 1
    # A sample may need padding before it can run; the made-up input never does.
    if sampler and original.padding and original.padding.fixed_length:
        sample = sampler.make(rows)
    elif layout:
        sample = layout.join([layout.piece(sample, 0, 1)] * rows, rows)

    def seconds(examined: Examined) -> float:
        runner = examined.verdict.runner
        return min(time_run(runner.run, examined.collator, sample, rows, runner.device).seconds for _ in range(2))

    return seconds(original) / seconds(converted)
