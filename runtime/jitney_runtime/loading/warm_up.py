"""Runs the requests that config.pbtxt's model_warmup describes."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from jitney_runtime.audit.planning import Planned
from jitney_runtime.config.triton_file import TritonConfig, datatype_of
from jitney_runtime.core.binary_tensors import read_bytes
from jitney_runtime.core.datatypes import BYTES, Array, Datatype
from jitney_runtime.core.errors import InvalidRequestError, LoadError, quote
from jitney_runtime.graph.files import inside

MAX_VALUES = 2**28


def warm_up(planned: Planned, triton: TritonConfig, folder: Path) -> list[str]:
    """Gives a note for each."""
    for sample in triton.model_warmup:
        try:
            _run(planned, sample, sample.batch_size or 1 if triton.max_batch_size else None, folder)
        except (InvalidRequestError, OSError) as error:
            raise LoadError(f"config.pbtxt: model_warmup {quote(sample.name)} failed: {error}") from error
    return [f"warmed up with {quote(sample.name)} from config.pbtxt" for sample in triton.model_warmup]


def _run(planned: Planned, sample: Any, rows: int | None, folder: Path) -> None:
    plan, examined = planned.plan, planned.examined
    layout, sampler = examined.verdict.layout, examined.verdict.sampler
    inputs = sampler.make(rows or 1) if examined.blueprint.spec.sequence and sampler else {}
    for name, described in sample.inputs.items():
        if min(described.dims, default=0) < 0 or math.prod(described.dims) * (rows or 1) > MAX_VALUES:
            raise InvalidRequestError(f"input {quote(name)} needs dims from 0, and at most {MAX_VALUES} values")
        row = _values(described, datatype_of(described) or examined.signature.input(name).datatype, folder)
        inputs[name] = row if rows is None else np.stack([row] * rows)
    inputs, form = plan.intake.accept(inputs)
    if layout and form.rows > plan.limits.max_rows:
        inputs, form = plan.intake.accept(layout.piece(inputs, 0, plan.limits.max_rows))
    for _ in range(sample.count or 1):
        plan.collator.run(plan.runner.run, [inputs], [form.rows])


def _values(described: Any, datatype: Datatype, folder: Path) -> Array:
    shape = tuple(described.dims)
    if described.input_data_file:
        path = inside(folder / "warmup", described.input_data_file, "input_data_file")
        return read_bytes(memoryview(path.read_bytes()), datatype, shape)
    if datatype is BYTES:
        return np.full(shape, "", object)
    # Below 2, so that an integer is a valid index into any table.
    values = np.random.default_rng(0).uniform(0, 2, shape) if described.random_data else np.zeros(shape)
    return np.asarray(values).astype(datatype.dtype)
