"""Checks a request's tensors before the queue, and works out whom it can share a batch with."""

import hashlib
from collections.abc import Hashable, Sequence

from msgspec import Struct

from jitney_runtime.batching.collate import Collator
from jitney_runtime.core.datatypes import BYTES, Array, Tensors
from jitney_runtime.core.signature import Signature
from jitney_runtime.core.table import Table, forbidden_in
from jitney_runtime.devices.bounds import Bound
from jitney_runtime.graph.indices import IndexRange

MAX_REMEMBERED_SHAPES = 4096


class Form(Struct, frozen=True):
    """A request's size and kind, as its ticket will state them."""

    rows: int
    width: int
    nbytes: int
    key: Hashable
    length: int | None = None  # set if it might be padded


class Intake:
    def __init__(
        self,
        signature: Signature,
        collator: Collator,
        index_ranges: dict[str, IndexRange],
        bounds: Sequence[Bound] = (),
        table: Table | None = None,
    ) -> None:
        self.signature = signature
        self._collator = collator
        self._index_ranges = index_ranges
        self._bounds = bounds
        self._forbidden = forbidden_in(table) if table else []
        self.texts = [name for name, spec in signature.inputs.items() if spec.datatype is BYTES]
        self._shared = collator.layout.shared_inputs if collator.layout else []
        self._depends_on_values = bool(index_ranges or bounds or self.texts or self._shared or collator.padding)
        self._forms: dict[Hashable, Form] = {}

    def accept(self, inputs: Tensors) -> tuple[Tensors, Form]:
        """The inputs to run and their form. Raises InvalidRequestError."""
        shapes: tuple[Hashable, ...] = ()
        for name, array in inputs.items():
            shapes += (name, array.dtype, array.shape)
        form = self._forms.get(shapes)
        if form is None:
            self.signature.check(inputs)
            padding = self._collator.padding
            if padding and not padding.mask and (fitted := padding.fit(inputs)) is not inputs:
                return self.accept(fitted)
            if len(self._forms) >= MAX_REMEMBERED_SHAPES:
                self._forms.clear()
            form = self._forms[shapes] = self._from_shapes(inputs)
        for each in self._forbidden:
            each.check(inputs)
        return inputs, self._from_values(inputs, form) if self._depends_on_values else form

    def _from_shapes(self, inputs: Tensors) -> Form:
        layout, padding = self._collator.layout, self._collator.padding
        nbytes = sum(array.nbytes for array in inputs.values())
        rows = layout.rows(inputs) if layout else None
        # The verdict covers neither an optional input's other values nor broadcasting between inputs.
        is_covered = layout and rows and len(inputs) == len(layout.input_axes) and self._names_agree(inputs)
        work = self._collator.work(inputs)
        if not layout or not rows or not work or not is_covered:
            return Form(1, work, nbytes, None)
        length = padding.length(inputs) if padding else None
        row = layout.piece(inputs, 0, 1)
        if padding and padding.fixed_length:
            row, length = padding.pad(row, length or 0, padding.fixed_length), None
        elif padding and length is not None:
            # The policy is told the width that will really run.
            row = padding.pad(row, length, padding.rounded(length))
        length_axes = padding.axes if padding and length is not None else {}
        key = tuple(
            tuple(size for axis, size in enumerate(row[name].shape) if axis != length_axes.get(name))
            for name in layout.input_axes
            if name not in layout.packed_inputs
        )
        return Form(rows, self._collator.work(row), nbytes, key, length)

    def _names_agree(self, inputs: Tensors) -> bool:
        """The tracer takes variable axes of one name to have one size."""
        sizes: dict[str, int] = {}
        batch_axes = self._collator.layout.input_axes if self._collator.layout else {}
        for name, array in inputs.items():
            for axis, axis_name in enumerate(self.signature.inputs[name].axis_names):
                is_tied = axis_name and axis != batch_axes[name]
                if is_tied and sizes.setdefault(axis_name, array.shape[axis]) != array.shape[axis]:
                    return False
        return True

    def _from_values(self, inputs: Tensors, form: Form) -> Form:
        for name, allowed in self._index_ranges.items():
            if name in inputs:
                allowed.check(name, inputs[name])
        for bound in self._bounds:
            if bound.is_quick(inputs):
                bound.check(inputs)
        nbytes, key, length = form.nbytes, form.key, form.length
        nbytes += sum(sum(map(len, inputs[name].flat)) for name in self.texts if name in inputs)
        if key is not None:
            padding = self._collator.padding
            exact_length = None if not padding or length is None or padding.is_harmless(inputs, length) else length
            key = (key, exact_length, *[_fingerprint(inputs[name]) for name in self._shared])
        return Form(form.rows, form.width, nbytes, key, length)


def _fingerprint(array: Array) -> Hashable:
    if array.dtype == BYTES.dtype:
        return tuple(array.flat)
    return array.tobytes() if array.nbytes <= 256 else hashlib.sha256(array.tobytes()).digest()
