"""Serves a model in FP16 or INT8, if its answers stay close to those in FP32."""

import contextlib
import math
import zipfile
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jitney_runtime.assembly import Blueprint, assemble
from jitney_runtime.batching.warmup import time_run
from jitney_runtime.datatypes import BY_DTYPE, BYTES, Tensors
from jitney_runtime.engine import GraphEngine
from jitney_runtime.errors import InvalidRequestError, LoadError, quote
from jitney_runtime.graph.files import Graph
from jitney_runtime.graph.precision import convert
from jitney_runtime.report import Conversion
from jitney_runtime.repository.sources import Source

# The error that is accepted: an output's root mean square difference, as a share of its root mean square.
TOLERANCES = {"fp16": 0.01, "int8": 0.1}
MADE_UP_SAMPLES = 8
LONG_SAMPLE = 512
LONG_SAMPLE_BYTES = 2**20
TIMED_ROWS = 8


def assemble_converted(blueprint: Blueprint) -> tuple[GraphEngine, Graph]:
    config = blueprint.config
    first_only = replace(blueprint, devices=blueprint.devices[:1])
    original, graph = assemble(first_only)
    try:
        owners = _owners_samples(blueprint.source, original)
        sampler = original.sampler
        samples = owners or _made_up_samples(original)
        if not samples:
            raise LoadError(
                f"precision {config.precision}: no valid input could be made to check it with; add samples/"
            )
        converted, scheme = convert(graph, config.precision, owners)
        signature = sampler.signature if sampler else blueprint.prepared.signature
        weights = signature.inputs.keys() - {value.name for value in converted.proto.graph.input}
        prepared = replace(blueprint.prepared, graph=converted, signature=signature.without_inputs(weights))
        try:
            engine, converted = assemble(replace(blueprint, prepared=prepared))
        except LoadError as failure:
            raise LoadError(f"precision {config.precision}: after conversion, {failure}; use fp32") from failure
        error, worst = _error(original, engine, samples)
        checked_on = f"{len(samples)} {'of your' if owners else 'made-up'} samples"
        if not error <= (tolerance := config.precision_tolerance or TOLERANCES[config.precision]):
            engine.close()
            raise LoadError(
                f"precision {config.precision} is refused: output {quote(worst)} is off by {error:.2%} "
                f"on {checked_on}, and the tolerance is {tolerance:.2%}; use fp32, or set precision_tolerance"
            )
        conversion = Conversion(
            config.precision, scheme, error, checked_on, _speed_up(original, engine, samples, blueprint)
        )
        engine.report = replace(engine.report, precision=conversion)
        return engine, converted
    except InvalidRequestError as failure:
        raise LoadError(f"precision {config.precision}: a sample failed: {failure}") from failure
    finally:
        original.close()


def _made_up_samples(engine: GraphEngine) -> list[Tensors]:
    sampler = engine.sampler
    if sampler is None:
        return []
    samples = [sampler.make(1, seed=seed) for seed in range(MADE_UP_SAMPLES)]
    # Errors grow with length, so one sample is long if the model allows.
    if sampler.nbytes(1, sampler.length) < sampler.nbytes(1, LONG_SAMPLE) <= LONG_SAMPLE_BYTES:
        with contextlib.suppress(InvalidRequestError):
            long = engine.intake.accept(sampler.make(1, length=LONG_SAMPLE))[0]
            _answers(engine, [long])
            samples.append(long)
    return samples


def _owners_samples(source: Source, engine: GraphEngine) -> list[Tensors]:
    """Each .npz file in samples/ holds one request's inputs."""
    samples = []
    for path in sorted(path for folder in source.folders for path in folder.glob("samples/*.[nN][pP][zZ]")):
        try:
            with np.load(path) as arrays:
                sample = {
                    name: each.astype(BYTES.dtype) if each.dtype.kind == "U" else each for name, each in arrays.items()
                }
            samples.append(engine.intake.accept(sample)[0])
        except (OSError, ValueError, EOFError, TypeError, zipfile.BadZipFile, InvalidRequestError) as error:
            raise LoadError(f"{path} should hold a request's inputs, as numpy.savez writes them: {error}") from error
    return samples


def _answers(engine: GraphEngine, samples: Sequence[Tensors]) -> list[Tensors]:
    batcher = engine.batcher
    return [batcher.collator.run(batcher.runner.run, [sample], [1])[0][0] for sample in samples]


def _error(original: GraphEngine, converted: GraphEngine, samples: Sequence[Tensors]) -> tuple[float, str]:
    """The worst output's. For one that is not floating point, it is the share of elements that changed."""
    expected, found = _answers(original, samples), _answers(converted, samples)
    errors = []
    for name in expected[0]:
        if any(one[name].shape != other[name].shape for one, other in zip(expected, found, strict=True)):
            return math.inf, name
        right, got = (np.concatenate([each[name].ravel() for each in answers]) for answers in (expected, found))
        if not right.size or (BY_DTYPE[right.dtype].is_float and not np.isfinite(right).any()):
            raise InvalidRequestError(f"output {quote(name)} has no number to compare; put real requests in samples/")
        if not BY_DTYPE[right.dtype].is_float:
            errors.append((float((right != got).sum() / max(right.size, 1)), name))
            continue
        finite = np.isfinite(right)
        right, got = right[finite].astype(np.float64), got[finite].astype(np.float64)
        error = float(np.linalg.norm(right - got) / (np.linalg.norm(right) or 1))
        errors.append((math.inf if math.isnan(error) else error, name))
    return max(errors)


def _speed_up(original: GraphEngine, converted: GraphEngine, samples: Sequence[Tensors], blueprint: Blueprint) -> float:
    layout, sampler = original.report.layout, original.sampler
    rows = (layout.fixed_rows or TIMED_ROWS) if layout else 1
    layout_inputs = layout.join([layout.piece(samples[0], 0, 1)] * rows, rows) if layout else samples[0]
    # A sample may need padding before it can run; the made-up input never does.
    inputs = (
        sampler.make(rows)
        if sampler and original.report.padding and original.report.padding.fixed_length
        else layout_inputs
    )
    seconds = [
        min(
            time_run(engine.batcher.runner.run, engine.batcher.collator, inputs, rows, blueprint.devices[0]).seconds
            for _ in "ab"
        )
        for engine in (original, converted)
    ]
    return seconds[0] / seconds[1]
