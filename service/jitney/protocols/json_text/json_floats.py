"""FP32 values from JSON text, through the compiled reader in service/csrc."""

import ctypes
import math
from collections.abc import Sequence
from importlib.resources import files

import numpy as np

from jitney_runtime.core.datatypes import Array

LIBRARY = ctypes.CDLL(str(files("jitney") / "libjitney_json.so"))
# Its functions have no argtypes, since checking them would cost a small request more than the reading does.
_read = LIBRARY.jitney_read_floats
_LARGEST_C_INT = 2**31 - 1
_FP32 = np.dtype(np.float32)


class FloatReader:
    """For a tensor of one shape, written as lists of the sizes in `nesting`."""

    __slots__ = ("_buffer_type", "_depth", "_least_bytes", "_shape", "_sizes")

    def __init__(self, shape: Sequence[int], nesting: Sequence[int]) -> None:
        count = math.prod(nesting)
        is_possible = 0 < count < _LARGEST_C_INT
        self._shape = tuple(shape)
        self._depth = len(nesting)
        self._least_bytes = 2 * count if is_possible else math.inf
        self._sizes = np.array(nesting if is_possible else [], np.int64).tobytes()
        self._buffer_type = ctypes.c_float * (count if is_possible else 0)

    def read(self, text: bytes, start: int, stop: int) -> Array | None:
        """None unless the text is just that, with ordinary values. Its length bounds what is allocated."""
        if not 0 <= start <= stop - self._least_bytes or not stop <= len(text) <= _LARGEST_C_INT:
            return None
        values = self._buffer_type()
        is_read = _read(text, start, stop, self._sizes, self._depth, values)
        return np.ndarray(self._shape, _FP32, values) if is_read else None  # type: ignore[arg-type]
