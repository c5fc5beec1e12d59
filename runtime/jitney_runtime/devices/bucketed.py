"""A runner for a few batch shapes, in buffers that never move. CUDA graphs need exactly that."""

import math
import queue
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count

import numpy as np
import onnxruntime

from jitney_runtime.core.datatypes import BY_DTYPE, Array, Tensors
from jitney_runtime.core.signature import TensorSpec
from jitney_runtime.devices.device import Slot
from jitney_runtime.devices.runners import PlainRunner
from jitney_runtime.devices.sessions import NO_GRAPH, run_error, run_options
from jitney_runtime.devices.watchdog import TimedRuns

ALIGNMENT = 256  # as cudaMalloc's, which kernels rely on

Shapes = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class Bucket:
    rows: int
    inputs: Shapes  # a packed input's is the most that it can hold
    outputs: Shapes
    sample: Callable[[], Tensors]


@dataclass(frozen=True)
class _Place:
    """One bucket in one slot. The tensors are views of the slot's memory."""

    slot: Slot
    inputs: Tensors
    outputs: Tensors
    binding: onnxruntime.IOBinding
    runs: TimedRuns


class BucketedRunner:
    """Rounds each batch's rows up to a bucket. Whatever fits no bucket goes to the plain runner.

    A batch's upload, run and download are queued together, and its own thread then waits once. Meanwhile the device's
    thread is free to queue the next batch, in the other slot.
    """

    depth = 2

    def __init__(
        self,
        fixed: PlainRunner,
        plain: PlainRunner,
        input_axes: Mapping[str, int | None],
        output_axes: Mapping[str, int],
        buckets: Sequence[Bucket],
        cuda_graphs: bool,
    ) -> None:
        """The buckets run in the session of `fixed`, which may be `plain` too.

        An input with no batch axis is packed. The first bucket is the one that needs the most memory.
        """
        self._fixed, self._plain = fixed, plain
        self._device = plain.device
        self._input_axes = {name: axis for name, axis in input_axes.items() if axis is not None}
        self._packed = [name for name, axis in input_axes.items() if axis is None]
        self._output_axes = output_axes
        self.buckets = len(buckets)
        self.graphs = self.depth * len(buckets) if cuda_graphs else 0
        self._free_slots: queue.SimpleQueue[int] = queue.SimpleQueue()
        for number in range(self.depth):
            self._free_slots.put(number)

        fixed.give_back_memory()
        places = self._device.call(partial(self._open_places, buckets, cuda_graphs))
        # By the shape of a row: each size, rising, with its place in each slot.
        self._sizes: dict[Hashable, list[tuple[int, list[_Place]]]] = {}
        for bucket, its_places in sorted(zip(buckets, places, strict=True), key=lambda pair: pair[0].rows):
            self._sizes.setdefault(self._row_shape(its_places[0].inputs), []).append((bucket.rows, its_places))
        # The others then reuse the first one's working memory.
        fixed.run(buckets[0].sample())
        fixed.memory_is_pinned = cuda_graphs or fixed is not plain
        for bucket, its_places in zip(buckets, places, strict=True):
            sample = bucket.sample()
            for place in its_places:
                # A place's first run captures its graph.
                self._run_in(place, sample, bucket.rows, alone=cuda_graphs)

    def run(self, inputs: Tensors) -> Tensors:
        rows = self._rows(inputs)
        places = self._find(inputs, rows) if rows else None
        if places is None:
            return self._plain.run(inputs)
        self._plain.check(inputs)
        number = self._free_slots.get()
        try:
            return self._run_in(places[number], inputs, rows)
        finally:
            self._free_slots.put(number)

    def _rows(self, inputs: Tensors) -> int:
        """0 if the inputs are not one plain batch."""
        counts = {inputs[name].shape[axis] for name, axis in self._input_axes.items()}
        has_no_others = len(inputs) == len(self._input_axes) + len(self._packed)
        return counts.pop() if len(counts) == 1 and has_no_others else 0

    def _row_shape(self, inputs: Tensors) -> Hashable:
        shapes = [(inputs[name].shape, axis) for name, axis in self._input_axes.items()]
        return tuple([shape[:axis] + shape[axis + 1 :] for shape, axis in shapes])

    def _find(self, inputs: Tensors, rows: int) -> list[_Place] | None:
        for size, places in self._sizes.get(self._row_shape(inputs), ()):
            if size >= rows:
                fits = all(len(inputs[name]) <= len(places[0].inputs[name]) for name in self._packed)
                return places if fits else None
        return None

    def _run_in(self, place: _Place, inputs: Tensors, rows: int, alone: bool = False) -> Tensors:
        uploads = self._stage(place, inputs, rows)
        answers = {name: _front(place.outputs[name], axis, rows) for name, axis in self._output_axes.items()}
        downloads = [each if each.flags.c_contiguous else place.outputs[name] for name, each in answers.items()]
        try:
            if self._plain.cpu_nodes:
                self._upload_for_cpu_nodes(place, uploads)
                uploads = []
            self._device.call(partial(self._enqueue, place, uploads, downloads), alone)
            place.slot.wait()
        except Exception as error:
            raise run_error(error, self._device) from error
        return {name: answer.copy() for name, answer in answers.items()}

    def _stage(self, place: _Place, inputs: Tensors, rows: int) -> list[Array]:
        """The parts of the slot that were filled."""
        filled = []
        for name, axis in self._input_axes.items():
            staged, given = place.inputs[name].swapaxes(0, axis), inputs[name].swapaxes(0, axis)
            staged[:rows] = given
            # Spare rows repeat a real one: zeros may be invalid, and stale rows may be what failed last time.
            staged[rows:] = given[:1]
            filled.append(place.inputs[name])
        for name in self._packed:
            staged = place.inputs[name][: len(inputs[name])]
            staged[:] = inputs[name]
            filled.append(staged)
        return filled

    def _enqueue(self, place: _Place, uploads: list[Array], downloads: list[Array]) -> None:
        place.slot.upload(uploads)
        place.runs.run(onnxruntime.InferenceSession.run_with_iobinding, self._fixed.session, place.binding)
        place.slot.download(downloads)

    def _upload_for_cpu_nodes(self, place: _Place, uploads: list[Array]) -> None:
        """An input that a CPU node reads is copied back when it is bound, so it must arrive and be bound afresh."""
        self._device.call(partial(place.slot.upload, uploads))
        place.slot.wait()
        self._device.call(partial(self._bind, place.binding.bind_input, place.slot, place.inputs))

    def _open_places(self, buckets: Sequence[Bucket], cuda_graphs: bool) -> list[list[_Place]]:
        # Each tensor has one stretch of a slot, and every bucket uses the front of it.
        signature = self._plain.signature
        input_spans, end = _spans([each.inputs for each in buckets], signature.inputs, 0)
        output_spans, end = _spans([each.outputs for each in buckets], signature.outputs, end)
        slots = [self._device.open_slot(max(end, 1)) for _ in range(self.depth)]
        graph_ids = count(1)  # 0 is reserved

        def open_place(bucket: Bucket, slot: Slot) -> _Place:
            inputs = _views(slot, input_spans, bucket.inputs)
            outputs = _views(slot, output_spans, bucket.outputs)
            binding = self._fixed.session.io_binding()
            self._device.keep(self, binding)
            self._bind(binding.bind_input, slot, inputs)
            self._bind(binding.bind_output, slot, outputs)
            make_options = partial(run_options, next(graph_ids) if cuda_graphs else NO_GRAPH, wait=False)
            runs = TimedRuns(self._device, self._fixed.max_run_seconds, make_options)
            return _Place(slot, inputs, outputs, binding, runs)

        return [[open_place(bucket, slot) for slot in slots] for bucket in buckets]

    def _bind(self, bind: Callable[..., None], slot: Slot, tensors: Tensors) -> None:
        for name, array in tensors.items():
            onnx_type = BY_DTYPE[array.dtype].onnx_type
            bind(name, self._device.kind, self._device.index, onnx_type, array.shape, slot.twin(array))


_Span = tuple[int, np.dtype[np.generic]]  # where a tensor starts in a slot, and its type


def _spans(shapes: Sequence[Shapes], specs: Mapping[str, TensorSpec], start: int) -> tuple[dict[str, _Span], int]:
    """Also gives where the last one ends."""
    spans = {}
    for name in shapes[0]:
        dtype = specs[name].datatype.dtype
        spans[name] = (start, dtype)
        largest = max(math.prod(each[name]) for each in shapes) * dtype.itemsize
        start += math.ceil(largest / ALIGNMENT) * ALIGNMENT
    return spans, start


def _views(slot: Slot, spans: Mapping[str, _Span], shapes: Shapes) -> Tensors:
    return {name: np.ndarray(shapes[name], dtype, slot.host, start) for name, (start, dtype) in spans.items()}


def _front(array: Array, axis: int, rows: int) -> Array:
    return array[(slice(None),) * axis + (slice(rows),)]
