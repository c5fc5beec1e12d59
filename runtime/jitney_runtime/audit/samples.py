"""Makes inputs that a model accepts, for the audit, the warm-up and the example request."""

import math
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from onnx import GraphProto, numpy_helper

from jitney_runtime.batching.collate import Run
from jitney_runtime.core.datatypes import BOOL, BYTES, Array, Tensors
from jitney_runtime.core.errors import InvalidRequestError
from jitney_runtime.core.signature import VARIABLE, Signature, TensorSpec
from jitney_runtime.core.table import Column
from jitney_runtime.graph.indices import IndexRange
from jitney_runtime.graph.nodes import attribute, constants

Style = Literal["typical", "signed", "large", "negative", "zero", "nan"]

# A short sentence, an audio frame, a picture's side, and a last resort.
LENGTHS = (16, 512, 224, 1)
MAX_SAMPLE_BYTES = 2**25


@dataclass(frozen=True)
class Packed:
    """Inputs that hold rows of different sizes end to end; see `Layout.packed`."""

    table: str
    data: tuple[str, ...]
    sample: Callable[[int, Style, np.random.Generator], Tensors]  # the table and the data, for so many rows
    room: int  # how many elements of data a bucket holds
    row_bytes: int = 0  # what one row grows to before the model, as a resized picture does


@dataclass(frozen=True)
class Sampler:
    signature: Signature
    index_ranges: Mapping[str, IndexRange]
    batch_axes: Mapping[str, int | None]
    length: int = LENGTHS[0]  # of every other variable axis
    integers: Mapping[str, int] | None = None  # inputs that must hold one value
    fixed_rows: int | None = None
    packed: tuple[Packed, ...] = ()
    categories: Mapping[str, Array] | None = None  # inputs that must hold one of a few values
    length_axes: Mapping[str, int] = field(default_factory=dict)  # an input's one axis that follows `make`'s length
    columns: Sequence[Column] = ()  # those of a table that must hold one of a few values

    def make(self, rows: int, style: Style = "typical", length: int | None = None, seed: int = 0) -> Tensors:
        """Inputs with no batch axis come out the same every time, so that any two samples can share a batch."""
        inputs: Tensors = {}
        for each in self.packed:
            inputs |= each.sample(rows, style, np.random.default_rng(seed))
        for spec in self._ordinary_inputs:
            is_shared = self.batch_axes.get(spec.name) is None
            random = np.random.Generator(np.random.PCG64(_seeds(spec.name, 0 if is_shared else seed)))
            shape = self._shape(spec, rows, self.length if length is None else length)
            values = self._values(spec, math.prod(shape), "typical" if is_shared else style, random)
            inputs[spec.name] = values.astype(spec.datatype.dtype).reshape(shape)
        for column in self.columns:
            cells = inputs[column.input].reshape(len(inputs[column.input]), -1)[:, column.index or 0]
            choices = np.array(column.categories, column.datatype.dtype)
            cells[:] = np.random.Generator(np.random.PCG64(_seeds(column.name, seed))).choice(choices, len(cells))
        return inputs

    def smallest(self) -> Tensors:
        return self.make(self.fixed_rows or 1)

    def nbytes(self, rows: int, length: int) -> int:
        specs, packed = self._ordinary_inputs, rows * sum(each.row_bytes for each in self.packed)
        return packed + sum(math.prod(self._shape(spec, rows, length)) * spec.datatype.dtype.itemsize for spec in specs)

    @property
    def _ordinary_inputs(self) -> list[TensorSpec]:
        packed = {name for each in self.packed for name in (each.table, *each.data)}
        return [spec for spec in self.signature.required if spec.name not in packed]

    def _shape(self, spec: TensorSpec, rows: int, length: int) -> tuple[int, ...]:
        if spec.shape is None:
            return (rows,)
        shape = list(spec.shape)
        for axis, size in enumerate(spec.shape):
            name = spec.axis_names[axis].lower()
            if axis == self.batch_axes.get(spec.name):
                shape[axis] = rows
            elif size != VARIABLE:
                continue
            elif "channel" in name or (axis == 1 and spec.shape[1:] == (VARIABLE,) * 3):
                shape[axis] = 3
            elif self.length_axes.get(spec.name, axis) != axis:
                shape[axis] = self.length
            else:
                # A decoder's mask covers its cache as well as its new tokens.
                shape[axis] = 2 * length if "total" in name or "+" in name else length
        return tuple(shape)

    def _values(self, spec: TensorSpec, count: int, style: Style, random: np.random.Generator) -> Array:
        is_plain = style in ("typical", "signed")
        if self.categories and spec.name in self.categories:
            return random.choice(self.categories[spec.name], count)
        if spec.is_mask:
            return np.full(count, 0 if style == "zero" else 1)
        if spec.datatype is BOOL:
            return random.random(count) < 0.5 if is_plain else np.full(count, style == "large")
        if spec.datatype is BYTES:
            # Digits are valid both as text and as numbers.
            digits = random.integers(1, 10, count)
            if not is_plain:
                digits *= 0 if style == "zero" else 1111
            return np.array([str(number) for number in digits], dtype=object)
        if spec.datatype.is_integer:
            return self._integers(spec, count, style, random)
        if style == "signed":
            return random.standard_normal(count, np.float32)
        scale = {"typical": 1, "large": 3e4, "negative": -3e4, "zero": 0, "nan": math.nan}[style]
        return random.random(count, np.float32) * scale

    def _integers(self, spec: TensorSpec, count: int, style: Style, random: np.random.Generator) -> Array:
        limits = np.iinfo(spec.datatype.dtype)
        allowed = self.index_ranges.get(spec.name, IndexRange(-255, 255))
        lowest, highest = max(allowed.lowest, limits.min), min(allowed.highest, limits.max)
        if style not in ("typical", "signed"):
            return np.full(count, {"large": highest, "negative": lowest}.get(style, 0))
        if self.integers and spec.name in self.integers:
            return np.full(count, self.integers[spec.name])
        if spec.name in self.index_ranges:
            return random.integers(0, highest + 1, count)
        # Small and positive suits most meanings: a length, a count, a divisor, a category.
        return random.integers(1, 4, count)


class _Seeds(np.random.SeedSequence):
    """It remembers its words, which take longer to work out than a small sample does."""

    _words: Array | None = None

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Array:
        if self._words is None:
            self._words = super().generate_state(n_words, dtype)
        return self._words


@lru_cache(256)
def _seeds(name: str, seed: int) -> _Seeds:
    """Only for PCG64, which asks for the same words each time."""
    return _Seeds([zlib.crc32(name.encode()), seed])


def find_sampler(first: Sampler, graph: GraphProto, run: Run) -> Sampler:
    """The first variation of `first` whose sample the model runs. Raises InvalidRequestError if there is none."""
    failure = None  # only its words: the error's frames would keep every copy of the graph in memory
    for sampler in _variations(first, graph):
        if sampler.length > 1 and sampler.nbytes(sampler.fixed_rows or 1, sampler.length) > 8 * MAX_SAMPLE_BYTES:
            continue
        try:
            run(sampler.smallest())
        except InvalidRequestError as error:
            failure = failure or str(error)
        else:
            return sampler
    raise InvalidRequestError(failure or "the model's inputs are too large to try")


def _variations(first: Sampler, graph: GraphProto) -> Iterator[Sampler]:
    integer_inputs = [spec.name for spec in first.signature.required if spec.datatype.is_integer]
    choices = [_compared_with(graph, integer_inputs)]
    if integer_inputs:
        choices += [dict.fromkeys(integer_inputs, value) for value in (1, 0)]
    lengths = dict.fromkeys([first.length, *LENGTHS]) if first.nbytes(1, 1) != first.nbytes(1, 2) else [first.length]
    for integers in choices:
        for length in lengths:
            yield replace(first, length=length, integers=integers)
    if categories := _encoded_categories(graph):
        yield replace(first, categories=categories)


def _encoded_categories(graph: GraphProto) -> dict[str, Array]:
    """What each input's OneHotEncoder knows. scikit-learn's refuses any other value."""
    sources, found = {value.name: value.name for value in graph.input}, {}
    for node in graph.node:
        feeding = {sources[name] for name in node.input if name in sources}
        if len(feeding) == 1 and node.op_type == "OneHotEncoder":
            texts = [text.decode(errors="replace") for text in attribute(node, "cats_strings", [])]
            found[feeding.pop()] = np.array(texts or attribute(node, "cats_int64s"), object)
        elif len(feeding) == 1:
            sources |= dict.fromkeys(node.output, feeding.pop())
    return found


def _compared_with(graph: GraphProto, names: list[str]) -> dict[str, int]:
    """A scalar that the graph tests against a constant, such as a sample rate, is most likely that constant."""
    scalars = {value.name for value in graph.input if value.name in names and not value.type.tensor_type.shape.dim}
    known = constants(graph) if scalars else {}
    return {
        name: int(numpy_helper.to_array(known[other]).item())
        for node in graph.node
        if node.op_type == "Equal"
        for name, other in (node.input, node.input[::-1])
        if name in scalars and other in known and math.prod(known[other].dims) == 1
    }
