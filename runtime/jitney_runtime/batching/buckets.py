"""Chooses between the two runners, and checks the bucketed one before it serves."""

from jitney_runtime.batching.audit import AuditError, require_same
from jitney_runtime.batching.inline import has_fixed_rows
from jitney_runtime.batching.verdict import Verdict
from jitney_runtime.datatypes import BF16, BYTES
from jitney_runtime.devices.bucketed import BucketedRunner
from jitney_runtime.errors import InvalidRequestError, OutOfMemoryError


def bucket_sizes(max_rows: int) -> list[int]:
    """1, 2, 4, 8, then two to each doubling, so that at most a third of a run is filler."""
    steps = [size for power in range(max_rows.bit_length()) for size in (2**power, 3 * 2 ** (power - 1))]
    return sorted({int(size) for size in steps if size < max_rows and size not in (1.5, 3, 6)} | {max_rows})


def why_not_bucketed(verdict: Verdict) -> str | None:
    layout, sampler = verdict.layout, verdict.sampler
    if layout is None or sampler is None or layout.fixed_rows or verdict.outcome == "forced":
        return "it needs a model that passed the audit with a variable batch"
    signature = sampler.signature
    if not has_fixed_rows(signature, layout) or None in layout.output_axes.values():
        return "it needs tensors that all have a batch axis, and no other variable axis"
    if any(spec.datatype in (BYTES, BF16) for spec in (*signature.inputs.values(), *signature.outputs.values())):
        return "it takes no BYTES or BF16 tensor"
    return None


def open_bucketed(verdict: Verdict, max_rows: int, tolerance: float, cuda_graphs: bool) -> BucketedRunner:
    """Raises AuditError if any bucket's answers differ from the plain runner's."""
    layout, sampler, plain = verdict.layout, verdict.sampler, verdict.runner
    assert layout is not None and sampler is not None
    output_axes = {name: axis for name, axis in layout.output_axes.items() if axis is not None}
    sizes = bucket_sizes(max_rows)
    try:
        runner = BucketedRunner(plain, layout.batched_inputs, output_axes, [*map(sampler.make, sizes)], cuda_graphs)
        for rows in sizes:
            # Not the values that were captured, in case a graph has baked those in.
            inputs = sampler.make(rows, seed=rows)
            require_same(plain.run(inputs), runner.run(inputs), tolerance, f"in the bucket of {rows}")
    except (InvalidRequestError, OutOfMemoryError) as error:
        raise AuditError(str(error)) from error
    return runner
