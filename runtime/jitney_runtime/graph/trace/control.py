"""Traces through If, Loop and Scan."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from onnx import GraphProto

from jitney_runtime.graph.trace import sizes
from jitney_runtime.graph.trace.sizes import Product
from jitney_runtime.graph.trace.values import Step, UnknownError, Value, origins

# Traces a subgraph from its inputs to its outputs.
Enter = Callable[[GraphProto, Sequence[Value]], list[Value]]


def trace_if(step: Step, enter: Enter) -> list[Value]:
    _require_shared(step, step[0])
    if_true, if_false = step.attribute("then_branch"), step.attribute("else_branch")
    condition = step[0].data
    if condition is not None and not isinstance(condition.flat[0], Product):
        return enter(if_true if condition.flat[0] else if_false, [])
    earlier = len(step.notes.unsure_vetoes)
    results = [enter(branch, []) for branch in (if_false, if_true)]
    if step[0].guessed:
        # Exporters branch on a rank that the tracer has lost. One of the branches then makes no sense, and never runs.
        del step.notes.unsure_vetoes[earlier:]
    return [_either(step, *pair) for pair in zip(*results, strict=True)]


def trace_loop(step: Step, enter: Enter) -> list[Value]:
    for control in step.inputs[:2]:
        _require_shared(step, control)
    body = step.attribute("body")
    counters = [Value(value.type.tensor_type.elem_type, ()) for value in body.input[:2]]

    def iterate(carried: Sequence[Value]) -> list[Value]:
        condition, *outputs = enter(body, [*counters, *carried])
        _require_shared(step, condition)
        return outputs

    return _iterated(step, iterate, [step[operand] for operand in range(2, len(step.inputs))], [])


def trace_scan(step: Step, enter: Enter) -> list[Value]:
    if step.opset < 9:
        raise UnknownError
    count = step.attribute("num_scan_inputs")
    elements = []
    for value, number in zip(step.operands[-count:], step.attribute("scan_input_axes", [0] * count), strict=True):
        axis, rows = value.axis(number), value.rows
        if rows and rows.axis == axis:
            raise step.veto("runs along the batch axis")
        shape = None if value.shape is None else value.shape[:axis] + value.shape[axis + 1 :]
        rows = rows and rows.after_removing([axis])
        elements.append(replace(value, shape=shape, rows=rows, data=None))
    body, axes = step.attribute("body"), step.attribute("scan_output_axes", [])
    return _iterated(step, lambda carried: enter(body, [*carried, *elements]), step.operands[:-count], axes)


def _iterated(
    step: Step, iterate: Callable[[Sequence[Value]], list[Value]], initial: list[Value], stack_axes: Sequence[int]
) -> list[Value]:
    """Two passes show what one iteration hands to the next. They find vetoes, and prove nothing."""
    step.doubt()
    carried = [replace(value, data=None) for value in initial]
    for _ in range(2):
        outputs = iterate(carried)
        carried = [_either(step, before, after) for before, after in zip(carried, outputs, strict=False)]
    stacked = []
    for index, value in enumerate(outputs[len(carried) :]):
        number = stack_axes[index] if stack_axes else 0
        axis = number if number >= 0 else number + value.rank + 1
        shape = None if value.shape is None else (*value.shape[:axis], sizes.unknown_size(), *value.shape[axis:])
        rows = value.rows and value.rows.after_inserting(axis)
        stacked.append(replace(value, shape=shape, rows=rows, data=None))
    return carried + stacked


def _require_shared(step: Step, control: Value | None) -> None:
    if control and (control.rows or control.counts_rows):
        raise step.veto("makes one choice for the whole batch, from its rows or their number")


def _either(step: Step, first: Value, second: Value) -> Value:
    """What is true of a value that may be either of two."""
    shape = None
    if first.shape is not None and second.shape is not None and first.rank == second.rank:
        pairs = zip(first.shape, second.shape, strict=True)
        shape = tuple(
            next((size for size in pair if sizes.depends_on_batch(size) or pair[0] == pair[1]), sizes.unknown_size())
            for pair in pairs
        )
    is_guess = bool(first.rows or second.rows) and (first.rows != second.rows or shape is None)
    if is_guess:
        step.doubt()
    return Value(
        first.elem_type,
        shape,
        first.rows or second.rows,
        counts_rows=first.counts_rows or second.counts_rows,
        numbers_rows="derived" if first.numbers_rows or second.numbers_rows else None,
        guessed=is_guess or first.guessed or second.guessed,
        **origins([first, second]),
    )


CONTROL_FLOW = {"If": trace_if, "Loop": trace_loop, "Scan": trace_scan}
