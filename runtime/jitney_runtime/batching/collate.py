"""Turns several requests into one run, and the run back into their answers. The audit and the batcher share it."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from jitney_runtime.batching.padding import Padding
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.layout import Layout
from jitney_runtime.core.stats import RunTime

Run = Callable[[Tensors], Tensors]


@dataclass(frozen=True)
class Collator:
    layout: Layout | None = None  # None: the model is not batched
    padding: Padding | None = None

    def run(self, run: Run, requests: Sequence[Tensors], rows: Sequence[int]) -> tuple[list[Tensors], RunTime]:
        started = time.perf_counter()
        layout, padding = self.layout, self.padding
        if len(requests) == 1:
            # A lone request runs as it came, unless the graph or the runner needs a fixed size.
            to_fill = layout.rows(requests[0]) if layout and layout.fixed_rows else None
            layout, rows = (layout, [to_fill]) if to_fill else (None, rows)
            padding = padding if padding and (padding.fixed_length or padding.steps) else None
        if padding:
            lengths = [padding.length(request) or 0 for request in requests]
            target = padding.fixed_length or max(lengths)
            # A request that may not be padded shares a batch only with its like, so the first speaks for all.
            if padding.steps and self._may_round(padding, requests[0], lengths[0]):
                target = padding.rounded(target)
            requests = [padding.pad(each, length, target) for each, length in zip(requests, lengths, strict=True)]
        inputs = layout.join(requests, sum(rows)) if layout else requests[0]

        collated = time.perf_counter()
        outputs = run(inputs)
        computed = time.perf_counter()

        answers = layout.split(outputs, rows) if layout else [outputs]
        if padding:
            answers = [padding.trim(each, length, target) for each, length in zip(answers, lengths, strict=True)]
        times = (collated - started, computed - collated, time.perf_counter() - computed)
        return answers, RunTime(len(requests), sum(rows), self.work(inputs), *times)

    def _may_round(self, padding: Padding, request: Tensors, length: int) -> bool:
        is_covered = self.layout and self.layout.rows(request) and len(request) == len(self.layout.input_axes)
        return bool(is_covered) and padding.is_harmless(request, length)

    def work(self, inputs: Tensors) -> int:
        """The measure of size that the cost model uses."""
        return sum([inputs[name].nbytes for name in (self.layout.batched_inputs if self.layout else inputs)])
