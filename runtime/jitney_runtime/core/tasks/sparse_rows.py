"""Sparse rows to the tensors that SparseMatMul takes."""

from dataclasses import dataclass

import numpy as np

from jitney_runtime.audit.samples import Packed, Style
from jitney_runtime.core.datatypes import Array, Datatype, Tensors
from jitney_runtime.core.errors import InvalidRequestError

SAMPLE_ENTRIES = 32
BUCKET_ENTRIES = 2**20


@dataclass(frozen=True)
class SparseInput:
    spans: str  # the graph's inputs that stand for the dense one
    indices: str
    values: str
    width: int
    datatype: Datatype

    def row(self, indices: Array, values: Array | None) -> Tensors:
        if indices.ndim != 1 or (values is not None and values.shape != indices.shape):
            found = f"{list(indices.shape)}{'' if values is None else f' and {list(values.shape)}'}"
            raise InvalidRequestError(f"indices and values must be flat lists of one length, got shapes {found}")
        if outside := indices[(indices < 0) | (indices >= self.width)][:1].tolist():
            raise InvalidRequestError(f"index {outside[0]} is out of range; the model takes 0 to {self.width - 1}")
        values = np.ones(len(indices), self.datatype.dtype) if values is None else values
        return {self.spans: np.array([[0, len(indices)]], np.int64), self.indices: indices, self.values: values}

    @property
    def packed(self) -> Packed:
        return Packed(self.spans, (self.indices, self.values), self._sample, BUCKET_ENTRIES)

    def _sample(self, rows: int, style: Style, random: np.random.Generator) -> Tensors:
        count, scale = rows * SAMPLE_ENTRIES, {"large": 1e3, "negative": -1e3, "zero": 0, "nan": np.nan}.get(style, 1)
        return {
            self.spans: np.array([(row * SAMPLE_ENTRIES, SAMPLE_ENTRIES) for row in range(rows)], np.int64),
            self.indices: random.integers(0, self.width, count),
            self.values: (random.random(count) * scale).astype(self.datatype.dtype),
        }


@dataclass(frozen=True)
class SparseReader:
    inputs: dict[str, SparseInput]  # by the dense input's name
