"""A runner for a few batch sizes, in buffers that never move. CUDA graphs need exactly that."""

import queue
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import onnxruntime

from jitney_runtime.datatypes import BY_DTYPE, Array, Tensors
from jitney_runtime.devices.device import Buffer
from jitney_runtime.devices.runners import PlainRunner
from jitney_runtime.devices.sessions import run_error, run_options


@dataclass(frozen=True)
class _Bucket:
    binding: onnxruntime.IOBinding
    options: onnxruntime.RunOptions
    # For each staging slot, the inputs and outputs at this size, as views of the slot's memory.
    slots: list[tuple[Tensors, Tensors]]


class BucketedRunner:
    """Rounds each batch up to a bucket. Whatever fits no bucket goes to the plain runner."""

    # One batch is staged or copied out while another runs.
    depth = 2

    def __init__(
        self,
        plain: PlainRunner,
        input_axes: Mapping[str, int],
        output_axes: Mapping[str, int],
        samples: Sequence[Tensors],
        cuda_graphs: bool,
    ) -> None:
        """`samples` holds a valid input of each bucket's size, smallest first."""
        self._plain = plain
        self._device = device = plain.device
        self._input_axes = input_axes
        self._output_axes = output_axes
        self._sizes = [self._rows(sample) for sample in samples]
        self._free_slots: queue.SimpleQueue[int] = queue.SimpleQueue()
        for slot in range(self.depth):
            self._free_slots.put(slot)

        # Every bucket uses the front of the largest one's memory.
        largest = (samples[-1], plain.run(samples[-1]))
        self._inputs, self._outputs = device.call(
            lambda: [{name: device.allocate(array.nbytes) for name, array in side.items()} for side in largest]
        )
        self._staging = device.call(
            lambda: [
                [{name: device.allocate_staging(array.nbytes) for name, array in side.items()} for side in largest]
                for _ in range(self.depth)
            ]
        )
        # Graph 0 is reserved.
        self._buckets = [
            self._bind(sample, plain.run(sample), number if cuda_graphs else -1)
            for number, sample in enumerate(samples, start=1)
        ]
        # A bucket's first run captures its graph. Largest first, so that the others reuse its working memory.
        for sample in reversed(samples):
            self.run(sample)

    def run(self, inputs: Tensors) -> Tensors:
        rows = self._rows(inputs)
        if not 0 < rows <= self._sizes[-1]:
            return self._plain.run(inputs)
        bucket = self._buckets[bisect_left(self._sizes, rows)]
        slot = self._free_slots.get()
        try:
            staged_inputs, staged_outputs = bucket.slots[slot]
            for name, axis in self._input_axes.items():
                staged, given = staged_inputs[name].swapaxes(0, axis), inputs[name].swapaxes(0, axis)
                staged[:rows] = given
                # Spare rows repeat a real one: zeros may be invalid, and stale rows may be what failed last time.
                staged[rows:] = given[:1]
            self._device.call(lambda: self._execute(bucket, staged_inputs, staged_outputs))
            return {
                name: staged_outputs[name][(slice(None),) * axis + (slice(rows),)].copy()
                for name, axis in self._output_axes.items()
            }
        except Exception as error:
            raise run_error(error, self._device) from error
        finally:
            self._free_slots.put(slot)

    def _rows(self, inputs: Tensors) -> int:
        """0 if the inputs are not one plain batch."""
        counts = {inputs[name].shape[axis] for name, axis in self._input_axes.items()}
        return counts.pop() if len(counts) == 1 and len(inputs) == len(self._input_axes) else 0

    def _execute(self, bucket: _Bucket, inputs: Tensors, outputs: Tensors) -> None:
        for name, array in inputs.items():
            self._device.upload(self._inputs[name], array)
        # An input that a CPU node reads is copied when it is bound, so binding once would freeze it.
        self._bind_each(bucket.binding.bind_input, inputs, self._inputs)
        self._plain.session.run_with_iobinding(bucket.binding, bucket.options)
        for name, array in outputs.items():
            self._device.download(array, self._outputs[name])

    def _bind(self, inputs: Tensors, outputs: Tensors, cuda_graph: int) -> _Bucket:
        binding = self._plain.session.io_binding()
        self._device.call(lambda: self._bind_each(binding.bind_output, outputs, self._outputs))
        slots = [(_views(for_in, inputs), _views(for_out, outputs)) for for_in, for_out in self._staging]
        return _Bucket(binding, run_options(cuda_graph), slots)

    def _bind_each(self, bind: Callable[..., None], tensors: Tensors, buffers: Mapping[str, Buffer]) -> None:
        for name, array in tensors.items():
            onnx_type = BY_DTYPE[array.dtype].onnx_type
            bind(name, self._device.kind, self._device.index, onnx_type, array.shape, buffers[name].address)


def _views(memory: Mapping[str, Array], like: Tensors) -> Tensors:
    return {name: memory[name][: array.nbytes].view(array.dtype).reshape(array.shape) for name, array in like.items()}
