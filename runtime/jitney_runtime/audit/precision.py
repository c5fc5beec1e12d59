"""Serves a model in FP16 or INT8, if its answers stay close to those in FP32."""

import contextlib
import math
import zipfile
from collections.abc import Sequence

import numpy as np

from jitney_runtime.audit.examination import Examined, examine
from jitney_runtime.audit.timing import time_run
from jitney_runtime.core.comparison import difference, is_float
from jitney_runtime.core.datatypes import BYTES, Tensors
from jitney_runtime.core.description import Conversion
from jitney_runtime.core.errors import InvalidRequestError, LoadError, quote
from jitney_runtime.graph.precision import convert

# The error that is accepted: an output's root mean square difference, as a share of its root mean square.
TOLERANCES = {"fp16": 0.01, "int8": 0.1}
MADE_UP_SAMPLES = 8
LONG_SAMPLE = 512
LONG_SAMPLE_BYTES = 2**20
TIMED_ROWS = 8


def lower_precision(original: Examined) -> tuple[Examined, Conversion]:
    config = original.blueprint.spec
    try:
        owners = owners_samples(original)
        samples = owners or made_up_samples(original)
        if not samples:
            raise LoadError(
                f"precision {config.precision}: no valid input could be made to check it with; add samples/"
            )
        graph, scheme = convert(original.verdict.graph, config.precision, owners)
        try:
            converted = examine(original.with_graph(graph))
        except LoadError as failure:
            raise LoadError(f"precision {config.precision}: after conversion, {failure}; use fp32") from failure
        error, worst = _error(original, converted, samples)
        checked_on = f"{len(samples)} {'of your' if owners else 'made-up'} samples"
        if not error <= (tolerance := config.precision_tolerance or TOLERANCES[config.precision]):
            raise LoadError(
                f"precision {config.precision} is refused: output {quote(worst)} is off by {error:.2%} "
                f"on {checked_on}, and the tolerance is {tolerance:.2%}; use fp32, or set precision_tolerance"
            )
        speed_up = _speed_up(original, converted, samples[0])
    except InvalidRequestError as failure:
        raise LoadError(f"precision {config.precision}: a sample failed: {failure}") from failure
    return converted, Conversion(config.precision, scheme, error, checked_on, speed_up)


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
