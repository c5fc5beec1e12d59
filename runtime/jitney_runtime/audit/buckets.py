"""Plans the bucketed runner's shapes, and checks it against the plain one before it serves."""

from collections.abc import Mapping
from functools import partial

from jitney_runtime.audit.samples import Sampler
from jitney_runtime.audit.trials import AuditError, require_same
from jitney_runtime.audit.verdict import Verdict
from jitney_runtime.batching.collate import Collator
from jitney_runtime.batching.padding import Padding
from jitney_runtime.core.datatypes import BF16, BYTES, Tensors
from jitney_runtime.core.errors import InvalidRequestError, OutOfMemoryError
from jitney_runtime.core.limits import BatchLimits
from jitney_runtime.devices.bucketed import Bucket, BucketedRunner, Shapes
from jitney_runtime.devices.runners import PlainRunner

# Fused attention kernels want lengths that are a multiple of this.
LENGTH_UNIT = 16


def bucket_sizes(max_rows: int) -> list[int]:
    """1, 2, 4, 8, then two to each doubling, so that at most a third of a run is filler."""
    steps = [size for power in range(max_rows.bit_length()) for size in (2**power, 3 * 2 ** (power - 1))]
    return sorted({int(size) for size in steps if size < max_rows and size not in (1.5, 3, 6)} | {max_rows})


def length_steps(padding: Padding | None) -> tuple[int, ...]:
    """The buckets' lengths, which stay among those where padding was shown harmless."""
    if padding is None or padding.audited is None:
        return ()
    longest = min(padding.audited[-1], padding.max_length or padding.audited[-1])
    return tuple(length for length in bucket_sizes(longest) if length % LENGTH_UNIT == 0 or length == longest)


def why_not_bucketed(verdict: Verdict, padding: Padding | None) -> str | None:
    layout, sampler = verdict.layout, verdict.sampler
    if layout is None or sampler is None or layout.fixed_rows or verdict.outcome == "forced":
        return "it needs a model that passed the audit with a variable batch"
    signature = sampler.signature
    if layout.shared_inputs or None in layout.output_axes.values():
        return "it needs tensors that all have a batch axis"
    lengths = padding.axes if padding and (padding.fixed_length or length_steps(padding)) else {}
    for name, axis in layout.batched_inputs.items():
        if set(signature.inputs[name].variable_axes) - {axis, lengths.get(name)}:
            return "it needs inputs with no other variable axis than their rows, and a length that padding cannot harm"
    if any(spec.datatype in (BYTES, BF16) for spec in (*signature.inputs.values(), *signature.outputs.values())):
        return "it takes no BYTES or BF16 tensor"
    return None


def open_bucketed(
    fixed: PlainRunner,
    plain: PlainRunner,
    collator: Collator,
    sampler: Sampler,
    limits: BatchLimits,
    tolerance: float,
    cuda_graphs: bool,
) -> BucketedRunner:
    """Raises AuditError if any bucket's answers differ from the plain runner's."""
    layout, padding = collator.layout, collator.padding
    assert layout is not None
    output_axes = {name: axis for name, axis in layout.output_axes.items() if axis is not None}
    rooms = {name: (each.room,) for each in sampler.packed for name in each.data}
    try:
        planned = []
        # Longest and largest first.
        for length in reversed(padding.steps if padding and padding.steps else [sampler.length]):
            row = sampler.make(1, length=length)
            answer = plain.run(row)
            for rows in reversed(bucket_sizes(limits.rows_that_fit(collator.work(row)))):
                inputs = {**_shapes(row, layout.batched_inputs, rows), **rooms}
                sample = partial(sampler.make, rows, length=length)
                planned.append((Bucket(rows, inputs, _shapes(answer, output_axes, rows), sample), length))
        buckets = [bucket for bucket, _ in planned]
        runner = BucketedRunner(fixed, plain, layout.input_axes, output_axes, buckets, cuda_graphs)
        for bucket, length in planned:
            # Not the values that were captured, in case a graph has baked those in.
            trial = sampler.make(bucket.rows, length=length, seed=bucket.rows)
            expected = fixed.run(trial)
            for _ in range(runner.depth):  # the slots take turns
                require_same(expected, runner.run(trial), tolerance, f"in the bucket of {bucket.rows}")
        if plain is not fixed:
            plain.give_back_memory()
    except (InvalidRequestError, OutOfMemoryError) as error:
        raise AuditError(str(error)) from error
    return runner


def _shapes(one_row: Tensors, axes: Mapping[str, int], rows: int) -> Shapes:
    return {name: (*one_row[name].shape[:axis], rows, *one_row[name].shape[axis + 1 :]) for name, axis in axes.items()}
