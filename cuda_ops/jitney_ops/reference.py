"""What each op means, in float64 NumPy. The kernels are checked against these; serving never calls them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def masked_pool(
    hidden: NDArray[Any], mask: NDArray[Any], *, mode: str = "mean", normalize: bool = False
) -> NDArray[np.float64]:
    chosen = {"mean": slice(None), "first": slice(1), "last": slice(-1, None)}[mode]
    pooled = np.zeros((hidden.shape[0], hidden.shape[2]))
    for row in range(len(hidden)):
        tokens = np.flatnonzero(mask[row])[chosen]
        if len(tokens):
            pooled[row] = hidden[row, tokens].mean(axis=0, dtype=np.float64)
    if normalize:
        norms = np.linalg.norm(pooled, axis=1, keepdims=True)
        pooled /= np.where(norms == 0, 1, norms)
    return pooled
