"""Checks on the CPU the indices that a graph computes, because a GPU reads outside a table in silence."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from jitney_runtime.core.datatypes import Array, Tensors
from jitney_runtime.core.errors import InvalidRequestError, quote_all
from jitney_runtime.core.signature import Signature
from jitney_runtime.devices.device import Cpu
from jitney_runtime.devices.sessions import SessionSettings, create_session, run_error, run_options
from jitney_runtime.devices.watchdog import TimedRuns
from jitney_runtime.graph.files import Graph
from jitney_runtime.graph.lookups import Arithmetic, Lookup, find_lookups
from jitney_runtime.graph.nodes import describe

MAX_REMEMBERED_SHAPES = 4096
# Indices may grow with the square of a length. Past these sizes they are left to the model's thread.
LONGEST_QUICK_AXIS = 1024
MOST_QUICK_VALUES = 2**17


class Bound:
    def __init__(self, lookup: Lookup, arithmetic: Arithmetic, max_run_seconds: float) -> None:
        # A slice that runs past its table is a fault only if the model then fails, which a trial must show.
        self.is_certain = lookup.kind != "slice"
        self._kind, self._axis = lookup.kind, lookup.axis
        self._node = describe(lookup.node)
        self._takes_negatives = lookup.node.op_type != "EmbedLayerNormalization"
        self._reads_values = arithmetic.reads_values
        self._is_sized_by_values = arithmetic.is_sized_by_values
        self._inputs = [value.name for value in arithmetic.graph.proto.graph.input]
        self._session = create_session(arithmetic.graph, Cpu(), SessionSettings())
        self._runs = TimedRuns(Cpu(), max_run_seconds, run_options)
        self._good_shapes: set[Hashable] = set()

    def is_quick(self, inputs: Tensors) -> bool:
        """Whether the event loop may check these inputs."""
        if self._is_sized_by_values:
            return False
        arrays = [inputs[name] for name in self._inputs if name in inputs]
        if any(array.size > MOST_QUICK_VALUES for array in arrays):
            return False
        return self._kind in ("length", "slice") or all(
            size <= LONGEST_QUICK_AXIS for array in arrays for size in array.shape
        )

    def check(self, inputs: Tensors) -> None:
        """Raises InvalidRequestError."""
        given = {name: inputs[name] for name in self._inputs if name in inputs}
        shapes = tuple([(name, array.shape) for name, array in given.items()])
        if shapes in self._good_shapes:
            return
        try:
            indices, sizes = self._runs.run(self._session.run, None, given)
        except Exception as error:
            raise run_error(error, Cpu()) from error
        if indices.size and (problem := self._problem(indices, sizes)):
            raise InvalidRequestError(f"input {quote_all(given)}: {problem}")
        if not self._reads_values:
            if len(self._good_shapes) >= MAX_REMEMBERED_SHAPES:
                self._good_shapes.clear()
            self._good_shapes.add(shapes)

    def _problem(self, indices: Array, sizes: Array) -> str | None:
        if self._kind in ("length", "slice"):
            length, limit = indices.flat[1 if self._kind == "length" else 0], sizes[0]
            return f"length {length} is over the model's limit of {limit}; shorten it" if length > limit else None
        if self._kind == "tuple":
            sizes = sizes[self._axis : self._axis + indices.shape[-1]]
        indices = np.atleast_1d(indices)
        lowest = -sizes if self._takes_negatives else 0
        outside = (indices < lowest) | (indices >= sizes)
        if not outside.any():
            return None
        index, size = indices[outside][0], np.broadcast_to(sizes, indices.shape)[outside][0]
        return f"it leads {self._node} to index {index}, which is out of range in a table of {size}"


class Bounds(NamedTuple):
    checked: Sequence[Bound] = ()
    unchecked: Sequence[str] = ()  # the nodes, described


def find_bounds(
    graph: Graph, signature: Signature, inherited: Bounds | None = None, max_run_seconds: float = math.inf
) -> Bounds:
    """A rewritten graph inherits the original's: sizes cannot be followed through fused nodes. It adds only theirs."""
    found = find_lookups(graph, signature) if inherited is None else find_lookups(graph, signature, ["length"])
    checked = [Bound(lookup, arithmetic, max_run_seconds) for lookup, arithmetic in found if arithmetic]
    unchecked = [describe(lookup.node) for lookup, arithmetic in found if arithmetic is None]
    inherited = inherited or Bounds()
    return Bounds([*inherited.checked, *checked], [*inherited.unchecked, *unchecked])
