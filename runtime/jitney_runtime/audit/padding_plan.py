"""Decides at load how a model's variable lengths are padded, if at all."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from jitney_runtime.audit.samples import MAX_SAMPLE_BYTES, Sampler
from jitney_runtime.audit.trials import AuditError, require_same
from jitney_runtime.batching.collate import Collator, Run
from jitney_runtime.batching.padding import OutputLength, Padding
from jitney_runtime.config.model_yaml import PaddingConfig
from jitney_runtime.core.datatypes import BYTES
from jitney_runtime.core.errors import InvalidRequestError, LoadError, quote, suggest
from jitney_runtime.core.layout import Layout, LayoutError
from jitney_runtime.core.signature import VARIABLE, Signature, TensorSpec
from jitney_runtime.graph.files import Graph
from jitney_runtime.graph.lookups import picking_along
from jitney_runtime.graph.nodes import describe

MAX_STRIDE = 32
# Lengths and what they are padded to, and the longest that one of these may be expected to take.
FURTHER_TRIALS = ((1, 4), (3, 6), (21, 64), (40, 128), (200, 512))
TRIAL_SECONDS = 0.5


def automatic_padding(
    run: Run, graph: Graph, layout: Layout, sampler: Sampler, tolerance: float, reach: int | None
) -> Padding | None:
    """None if the model has no mask. Raises AuditError if it has one, and padding is not harmless even so."""
    specs = sampler.signature.inputs
    axes = {}
    for name, batch_axis in layout.batched_inputs.items():
        lengths = [axis for axis in specs[name].variable_axes if axis != batch_axis]
        if len(lengths) == 1 and specs[name].datatype is not BYTES:
            axes[name] = lengths[0]
    mask = next((name for name in axes if specs[name].is_mask and len(specs[name].shape or ()) == 2), None)
    if mask is None:
        return None
    if Padding(axes, {}).length(sampler.smallest()) is None:
        raise AuditError("its inputs have lengths of their own")
    if node := picking_along(graph.proto.graph, sampler.signature, axes):
        raise AuditError(f"through {describe(node)}, a request could pick the filler")
    padding = Padding(axes, dict.fromkeys(axes, 0), mask=mask, outputs=_output_lengths(run, sampler))
    # Zeros often leak unnoticed, through a maximum or a sum. If the mask really hides the filler, any filler will do.
    loud = {name: _loud_filler(specs[name], sampler) for name in axes}
    _compare_padded(
        run,
        Collator(layout, replace(padding, values=loud)),
        sampler,
        tolerance,
        sampler.length // 2 + 1,
        sampler.length,
    )
    return audit_padding(run, layout, padding, sampler, tolerance, reach)


def _loud_filler(spec: TensorSpec, sampler: Sampler) -> float:
    if spec.is_mask:
        return 0
    if spec.name in sampler.index_ranges:
        return int(min(sampler.index_ranges[spec.name].highest, np.iinfo(spec.datatype.dtype).max))
    return 30 if spec.datatype.is_float else 1


def audit_padding(
    run: Run, layout: Layout, padding: Padding, sampler: Sampler, tolerance: float, reach: int | None
) -> Padding:
    """Raises AuditError, or gives `padding` limited to the lengths that were tried.

    With a `reach`, lengths up to it are tried however long that takes.
    """
    sampler = replace(sampler, length_axes=padding.axes)
    collator, base = Collator(layout, padding), sampler.length
    _compare_padded(run, collator, sampler, tolerance, base // 2 + 1, base)
    seconds = _compare_padded(run, collator, sampler, tolerance, base - 1, base)
    shortest, longest = base // 2 + 1, base
    # A window, a stride or a table of positions may show only far from the sample's length.
    trials = list(FURTHER_TRIALS)
    if reach is not None:
        trials = [trial for trial in trials if trial[1] < reach] + [(reach // 3 + 1, reach)]
    for length, target in trials:
        is_slow = reach is None and seconds * target / base > TRIAL_SECONDS
        if target > base and (is_slow or sampler.nbytes(2, target) > MAX_SAMPLE_BYTES):
            break
        with contextlib.suppress(_RefusedAloneError):
            _compare_padded(run, collator, sampler, tolerance, length, target)
            shortest, longest = min(shortest, length), max(longest, target)
    return replace(padding, audited=range(shortest, longest + 1))


class _RefusedAloneError(AuditError):
    """The model does not take a trial's length even without padding."""


def _compare_padded(
    run: Run, collator: Collator, sampler: Sampler, tolerance: float, length: int, target: int
) -> float:
    """The seconds that the padded run took."""
    short, long = sampler.make(1, "signed", length, seed=2), sampler.make(1, length=target, seed=1)
    try:
        alone = collator.run(run, [short], [1])[0][0]
        (padded, _), run_time = collator.run(run, [short, long], [1, 1])
    except InvalidRequestError as error:
        raise _RefusedAloneError(f"a padded trial failed: {error}") from error
    except LayoutError as error:
        raise AuditError(f"a padded trial failed: {error}") from error
    require_same(alone, padded, tolerance, f"when length {length} is padded to {target}")
    return run_time.compute


def owners_padding(
    config: PaddingConfig, run: Run, signature: Signature, layout: Layout | None, sampler: Sampler | None
) -> Padding:
    for name in config.axes:
        if name not in config.values and name not in signature.outputs:
            known = [*config.values, *signature.outputs]
            raise LoadError(f"padding.axes: {quote(name)} is not a padded input or an output; {suggest(name, known)}")
    fixed = None if config.length == "longest" else config.length
    axes = {}
    for name, value in config.values.items():
        if name not in signature.inputs or signature.inputs[name].optional:
            known = [spec.name for spec in signature.required]
            raise LoadError(f"padding.values: {quote(name)} is not a required input; {suggest(name, known)}")
        _check_value(signature.inputs[name], value, sampler)
        axes[name] = _length_axis(signature.inputs[name], config, layout)
    padding = Padding(axes, config.values, config.side == "left", fixed, config.max_length, config.truncate)
    if any(axis not in signature.inputs[name].variable_axes for name, axis in axes.items()):
        return replace(padding, outputs=_declared_lengths(signature, config, layout))
    if sampler is None:
        raise LoadError("padding: no valid input could be made, so the outputs' lengths are unknown")
    sampler = replace(sampler, length_axes=axes)
    shorter = sampler.make(1, length=sampler.length - 1)
    for name, array in sampler.make(1).items():
        if name not in axes and array.shape != shorter[name].shape:
            raise LoadError(f"padding.values: input {quote(name)} has a variable length too, so it needs a value")
    try:
        return replace(padding, outputs=_output_lengths(run, sampler))
    except AuditError as error:
        raise LoadError(f"padding: {error}") from error


def _check_value(spec: TensorSpec, value: float | str, sampler: Sampler | None) -> None:
    problem = f"padding.values: {value!r} is not a valid {spec.datatype.name} for {quote(spec.name)}"
    if isinstance(value, str) != (spec.datatype is BYTES):
        raise LoadError(problem)
    try:
        with np.errstate(over="raise"):
            held = np.array([value], spec.datatype.dtype)
        if sampler and spec.name in sampler.index_ranges:
            sampler.index_ranges[spec.name].check(spec.name, held)
    except (OverflowError, FloatingPointError, InvalidRequestError) as error:
        raise LoadError(f"{problem}: {error}") from error
    if not spec.datatype.is_float and held[0] != value:
        raise LoadError(problem)


def _length_axis(spec: TensorSpec, config: PaddingConfig, layout: Layout | None) -> int:
    shape = spec.shape or ()
    batch_axis = 0 if len(shape) > 1 else None
    if layout:
        batch_axis = layout.input_axes[spec.name]
    named = config.axes.get(spec.name)
    possible = [axis for axis, size in enumerate(shape) if size == VARIABLE and (axis != batch_axis or axis == named)]
    if not possible or named is not None:
        possible += [axis for axis, size in enumerate(shape) if size == config.length and axis != batch_axis]
    possible = [axis for axis in possible if named in (None, axis) and not (layout and axis == batch_axis)]
    if len(possible) != 1:
        fix = "name one under padding.axes" if possible else "it needs a variable axis, or one of the fixed length"
        raise LoadError(f"padding: {spec} has {len(possible)} axes that could be its length; {fix}")
    return possible[0]


def _declared_lengths(
    signature: Signature, config: PaddingConfig, layout: Layout | None
) -> dict[str, list[OutputLength]]:
    """A graph of fixed length cannot be run at another, so its outputs' length axes are read from their shapes."""
    lengths = {}
    for name, spec in signature.outputs.items():
        shape, batch_axis = spec.shape or (), layout.output_axes[name] if layout else 0
        matching = [axis for axis, size in enumerate(shape) if size in (config.length, VARIABLE) and axis != batch_axis]
        if name in config.axes:
            if config.axes[name] not in (None, *matching):
                raise LoadError(f"padding.axes: axis {config.axes[name]} of {spec} does not have the fixed length")
            matching = [axis for axis in matching if axis == config.axes[name]]
        elif matching and (len(matching) > 1 or len(shape) < 3 or shape[matching[0]] == VARIABLE):
            raise LoadError(f"padding: {spec} may have a length axis; name it under padding.axes, or null for none")
        lengths[name] = [OutputLength(axis) for axis in matching]
    return lengths


def _output_lengths(run: Run, sampler: Sampler) -> dict[str, list[OutputLength]]:
    """Run at several lengths, and see which axes follow."""
    base = sampler.length
    # A few lengths settle the usual case. A strided output needs two whole strides.
    for lengths, strides in (
        ((base, base - 1, base // 2 + 1), 1),
        (range(base, base + 2 * MAX_STRIDE + 1), MAX_STRIDE),
    ):
        try:
            rows = sampler.fixed_rows or 1
            runs = [run(sampler.make(rows, length=length)) for length in lengths]
        except InvalidRequestError as error:
            raise AuditError(f"it does not run at other lengths ({error})") from error
        shapes = {name: [outputs[name].shape for outputs in runs] for name in runs[0]}
        if (fitted := _fit_all(shapes, lengths, strides)) is not None:
            return fitted
    raise AuditError("its outputs' shapes do not follow the input's length in a way that can be trimmed")


def _fit_all(
    shapes: Mapping[str, list[tuple[int, ...]]], lengths: Sequence[int], max_stride: int
) -> dict[str, list[OutputLength]] | None:
    fitted: dict[str, list[OutputLength]] = {name: [] for name in shapes}
    for name, seen in shapes.items():
        if len(set(map(len, seen))) > 1:
            return None
        for axis, sizes in enumerate(zip(*seen, strict=True)):
            if len(set(sizes)) > 1:
                if (found := _fit(axis, lengths, sizes, max_stride)) is None:
                    return None
                fitted[name].append(found)
    return fitted


def _fit(axis: int, lengths: Sequence[int], sizes: Sequence[int], max_stride: int) -> OutputLength | None:
    gain = max(1, abs(sizes[1] - sizes[0]))
    for stride in range(1, max_stride + 1):
        for remainder in range(stride):
            guess = OutputLength(axis, gain, sizes[0] * stride + remainder - lengths[0] * gain, stride)
            if all(guess.size(length) == size for length, size in zip(lengths, sizes, strict=True)):
                return guess
    return None
