"""FP32 values from JSON text, through the compiled reader in service/csrc."""

import ctypes
import math
from collections.abc import Sequence
from importlib.resources import files

import numpy as np

from jitney_runtime.datatypes import Array

_read = ctypes.CDLL(str(files("jitney") / "libjitney_json.so")).jitney_read_floats
_read.restype = ctypes.c_bool
_read.argtypes = [ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_char_p, ctypes.c_int64, ctypes.c_void_p]
_FP32 = np.dtype(np.float32)


class FloatReader:
    """For a tensor of one shape, written as lists of the sizes in `nesting`."""

    __slots__ = ("_count", "_depth", "_shape", "_sizes")

    def __init__(self, shape: Sequence[int], nesting: Sequence[int]) -> None:
        self._shape = tuple(shape)
        self._count = math.prod(nesting)
        self._depth = len(nesting)
        self._sizes = np.array(nesting, np.int64).tobytes() if 0 < self._count < 2**62 else None

    def read(self, text: bytes, start: int, stop: int) -> Array | None:
        """None unless the text is just that, with ordinary values. Its length bounds what is allocated."""
        if self._sizes is None or not 0 <= start <= stop - 2 * self._count or stop > len(text):
            return None
        values = bytearray(4 * self._count)
        is_read = _read(text, start, stop, self._sizes, self._depth, ctypes.byref(ctypes.c_char.from_buffer(values)))
        return np.ndarray(self._shape, _FP32, values) if is_read else None
