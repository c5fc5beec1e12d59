"""Sparse rows to the tensors that SparseMatMul takes."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from jitney_runtime.core.datatypes import Array, Datatype, Tensors
from jitney_runtime.core.errors import InvalidRequestError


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


@dataclass(frozen=True)
class SparseReader:
    kind: ClassVar[str] = "sparse rows"

    inputs: dict[str, SparseInput]  # by the dense input's name
