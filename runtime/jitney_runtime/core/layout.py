"""Where the rows are in each tensor, and how requests are joined and their answers cut apart."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate

import numpy as np

from jitney_runtime.core.datatypes import Array, Tensors
from jitney_runtime.core.errors import JitneyError, quote


class LayoutError(JitneyError):
    """An output does not have the shape that its layout promised."""


def along(array: Array, axis: int, start: int, stop: int) -> Array:
    return array[(slice(None),) * axis + (slice(start, stop),)]


@dataclass(frozen=True)
class Layout:
    # None marks a tensor with no batch axis: such an input must be equal across a batch, and such an output is shared.
    input_axes: dict[str, int | None]
    output_axes: dict[str, int | None]
    fixed_rows: int | None = None  # the graph takes exactly this many
    # Rows of different sizes, end to end: a table with a line for each row, whose first column is that row's offset
    # in the inputs listed. Those have no batch axis, and are joined rather than shared.
    packed: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @cached_property
    def packed_inputs(self) -> list[str]:
        return [name for names in self.packed.values() for name in names]

    @cached_property
    def batched_inputs(self) -> dict[str, int]:
        return {name: axis for name, axis in self.input_axes.items() if axis is not None}

    @cached_property
    def shared_inputs(self) -> list[str]:
        return [name for name, axis in self.input_axes.items() if axis is None and name not in self.packed_inputs]

    def rows(self, inputs: Tensors) -> int | None:
        """None if the inputs disagree, as they may where the model broadcasts one of them."""
        counts = {inputs[name].shape[axis] for name, axis in self.batched_inputs.items()}
        return counts.pop() if len(counts) == 1 else None

    def join(self, requests: Sequence[Tensors], rows: int) -> Tensors:
        if self.fixed_rows is not None and rows < self.fixed_rows:
            requests = [*requests, *[self.piece(requests[0], 0, 1)] * (self.fixed_rows - rows)]
        joined = requests[0] | {
            name: np.concatenate([request[name] for request in requests], axis)
            for name, axis in self.batched_inputs.items()
        }
        for table, names in self.packed.items():
            starts = np.cumsum([0, *(len(request[names[0]]) for request in requests[:-1])])
            joined[table][:, 0] += np.repeat(starts, [len(request[table]) for request in requests])
            joined |= {name: np.concatenate([request[name] for request in requests]) for name in names}
        return joined

    def split(self, outputs: Tensors, rows: Sequence[int]) -> list[Tensors]:
        stops = list(accumulate(rows))
        self._check(outputs, self.fixed_rows or stops[-1])
        spans = list(map(slice, [0, *stops], stops))
        answers: list[Tensors] = [{} for _ in rows]
        for name, axis in self.output_axes.items():
            array = outputs[name]
            for answer, span in zip(answers, spans, strict=True):
                if axis == 0:
                    answer[name] = array[span]
                else:
                    answer[name] = array if axis is None else along(array, axis, span.start, span.stop)
        return answers

    def piece(self, inputs: Tensors, start: int, stop: int) -> Tensors:
        return inputs | {name: along(inputs[name], axis, start, stop) for name, axis in self.batched_inputs.items()}

    def rejoin(self, answers: Sequence[Tensors], rows: int) -> Tensors:
        """The answers to the pieces of one request, as one answer."""
        try:
            outputs = {
                name: answers[0][name] if axis is None else np.concatenate([each[name] for each in answers], axis)
                for name, axis in self.output_axes.items()
            }
        except ValueError as error:
            raise LayoutError(f"the pieces of a split request gave outputs of different shapes: {error}") from error
        self._check(outputs, rows)
        return outputs

    def _check(self, outputs: Tensors, rows: int) -> None:
        for name, axis in self.output_axes.items():
            shape = outputs[name].shape
            if axis is not None and shape[axis : axis + 1] != (rows,):
                raise LayoutError(f"output {quote(name)} has shape {list(shape)}, without {rows} rows on axis {axis}")
