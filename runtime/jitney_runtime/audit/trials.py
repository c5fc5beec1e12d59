"""Compares batched answers with solo ones, by running both."""

from collections.abc import Sequence

from onnx import GraphProto, TensorProto

from jitney_runtime.audit.samples import Sampler, Style
from jitney_runtime.batching.collate import Collator, Run
from jitney_runtime.core.comparison import difference
from jitney_runtime.core.datatypes import Array, Tensors
from jitney_runtime.core.errors import InvalidRequestError, quote
from jitney_runtime.core.layout import LayoutError
from jitney_runtime.graph.nodes import all_graphs, all_nodes, attribute

# A batch changes the order of sums, and so the last digits. As a share of an output's largest value:
TOLERANCES = {TensorProto.BFLOAT16: 5e-2, TensorProto.FLOAT16: 1e-2, TensorProto.FLOAT: 1e-4, TensorProto.DOUBLE: 1e-9}
QUANTISED_TOLERANCE = 5e-2

# The neighbour's values, and the probe's place in the batch.
_TRIALS: tuple[tuple[Style, int], ...] = (
    ("typical", 0),
    ("large", 1),
    ("large", 0),
    ("negative", 1),
    ("zero", 0),
    ("nan", 1),
)


class AuditError(Exception):
    """Batching would change an answer, or cannot be shown not to."""


def tolerance_of(graph: GraphProto, tf32: bool) -> float:
    """That of the lowest precision anywhere in the graph."""
    # A last digit's difference can move a quantised value by a whole step.
    if any(node.op_type in ("QuantizeLinear", "QuantizeRows", "MatMulNBits") for node in all_nodes(graph)):
        return QUANTISED_TOLERANCE
    types: set[int] = {TensorProto.FLOAT16} if tf32 else set()
    for each in all_graphs(graph):
        types |= {tensor.data_type for tensor in each.initializer}
        types |= {value.type.tensor_type.elem_type for value in (*each.input, *each.output)}
        types |= {attribute(node, "to") for node in each.node if node.op_type == "Cast"}
    return next((tolerance for kind, tolerance in TOLERANCES.items() if kind in types), TOLERANCES[TensorProto.FLOAT])


def require_same(expected: Tensors, found: Tensors, tolerance: float, when: str) -> None:
    for name, array in expected.items():
        if change := _change(array, found[name], tolerance):
            raise AuditError(f"output {quote(name)} {change} {when}")


def _change(expected: Array, found: Array, tolerance: float) -> str | None:
    kind, largest, _ = difference(expected, found)
    if kind == "shape":
        return f"changes shape from {list(expected.shape)} to {list(found.shape)}"
    if kind is not None:
        return "changes"
    return f"moves by {largest:.2g} of its largest value" if largest > tolerance else None


def find_output_axes(run: Run, sampler: Sampler) -> dict[str, int | None]:
    """By running, since axis names lie."""
    try:
        two, three = run(sampler.make(2)), run(sampler.make(3))
    except InvalidRequestError as error:
        raise AuditError(f"it does not run with several rows ({error})") from error
    axes: dict[str, int | None] = {}
    for name in two:
        sizes = list(zip(two[name].shape, three[name].shape, strict=False))
        changed = [axis for axis, (before, after) in enumerate(sizes) if before != after]
        if two[name].ndim != three[name].ndim or [sizes[axis] for axis in changed] not in ([], [(2, 3)]):
            shapes = f"{list(two[name].shape)} for 2 rows and {list(three[name].shape)} for 3"
            raise AuditError(f"output {quote(name)} has no batch axis: its shape is {shapes}")
        axes[name] = changed[0] if changed else None
    return axes


def audit_neighbours(run: Run, collator: Collator, sampler: Sampler, tolerance: float) -> None:
    """Put ordinary requests before and after extreme ones. Raises AuditError if their answers change."""
    most_rows = sampler.fixed_rows or 5
    sizes = (1, min(2, most_rows - 1))
    probes = (sampler.make(sizes[0], seed=1), sampler.make(sizes[1], "signed", seed=2))
    alone = [_answers(run, collator, [probe], [rows]) for probe, rows in zip(probes, sizes, strict=True)]
    for trial, (style, position) in enumerate(_TRIALS):
        # The first probe goes first in its batch, and the second goes second.
        rows = [1, 1] if trial > 1 else [most_rows - sizes[position]] * 2
        rows[position] = sizes[position]
        requests = [sampler.make(rows[1 - position], style, seed=3 + trial)] * 2
        requests[position] = probes[position]
        expected, found = alone[position], _answers(run, collator, requests, rows)
        if isinstance(expected, list) and isinstance(found, list):
            require_same(expected[0], found[position], tolerance, f"beside a request of {style} values")
        elif trial == 0:
            # Other trials may hold values that the model refuses. In service those would fail alone.
            raise AuditError(f"a trial batch failed: {found if isinstance(expected, list) else expected}")


def _answers(run: Run, collator: Collator, requests: Sequence[Tensors], rows: Sequence[int]) -> list[Tensors] | str:
    try:
        return collator.run(run, requests, rows)[0]
    except InvalidRequestError as error:
        return str(error)
    except LayoutError as error:
        raise AuditError(str(error)) from error
