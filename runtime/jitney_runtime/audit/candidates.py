"""The places where a model's batch axis might be, likeliest first. Each is then traced and audited."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, product

from jitney_runtime.core.signature import VARIABLE, Signature, TensorSpec

MAX_CANDIDATES = 16

Axes = dict[str, int | None]


@dataclass(frozen=True)
class Candidate:
    axes: Axes
    fixed_rows: int | None = None  # the size that the graph declares for those axes, if it is not variable


def candidates(signature: Signature) -> list[Candidate]:
    specs = signature.required
    if any(spec.shape is None for spec in specs):
        return []
    variable = [Candidate(axes) for axes in islice(_variable(specs), 8 * MAX_CANDIDATES)]
    fixed = list(_fixed(specs))
    first_size = next((spec.shape[0] for spec in specs if spec.shape), None)
    found: list[Candidate] = []
    for candidate in fixed + variable if first_size == 1 and not _batch_names(specs) else variable + fixed:
        if candidate not in found and any(axis is not None for axis in candidate.axes.values()):
            found.append(candidate)
    return found[:MAX_CANDIDATES]


def _variable(specs: list[TensorSpec]) -> Iterator[Axes]:
    for name in _batch_names(specs):
        yield _named(specs, name)
    for nth in (0, 1):
        yield {spec.name: next(reversed(spec.variable_axes[: nth + 1]), None) for spec in specs}
    for name in dict.fromkeys(name for spec in specs for name in spec.axis_names if name):
        yield _named(specs, name)
    for axes in product(*([*spec.variable_axes, None] for spec in specs)):
        yield {spec.name: axis for spec, axis in zip(specs, axes, strict=True)}


def _batch_names(specs: list[TensorSpec]) -> list[str]:
    names = list(dict.fromkeys(name for spec in specs for name in spec.axis_names if "batch" in name.lower()))
    return names if len(names) == 1 else []


def _named(specs: list[TensorSpec], name: str) -> Axes:
    return {spec.name: spec.axis_names.index(name) if name in spec.axis_names else None for spec in specs}


def _fixed(specs: list[TensorSpec]) -> Iterator[Candidate]:
    shapes = {spec.name: spec.shape or () for spec in specs}
    # A lone vector of several values is more likely one row's features than a batch.
    rows = next((shape[0] for shape in shapes.values() if len(shape) > 1 or shape == (1,)), VARIABLE)
    if rows > 0:
        for least_rank in (1, 2):
            axes = {
                name: 0 if len(shape) >= least_rank and shape[0] == rows else None for name, shape in shapes.items()
            }
            yield Candidate(axes, rows)
    # Time-major recurrent models.
    yield Candidate({name: 1 if len(shape) == 3 and shape[1] == 1 else None for name, shape in shapes.items()}, 1)
