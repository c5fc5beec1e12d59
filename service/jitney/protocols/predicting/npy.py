"""NumPy's .npy format, which is the default of SageMaker's client for scikit-learn and PyTorch."""

import io
import math
import tokenize

import numpy as np

from jitney_runtime.core.datatypes import BF16, Array
from jitney_runtime.core.errors import InvalidRequestError, shorten

_READ_HEADER = {(1, 0): np.lib.format.read_array_header_1_0, (2, 0): np.lib.format.read_array_header_2_0}
MAX_HEADER_BYTES = 1024
# Each text takes as much room as the longest.
MAX_TEXT_BYTES = 2**24


def read_npy(body: bytes) -> Array:
    """A view of the body. `np.load` would allocate whatever the header claims."""
    stream = io.BytesIO(body[:MAX_HEADER_BYTES])
    try:
        shape, is_by_columns, dtype = _READ_HEADER[np.lib.format.read_magic(stream)](stream)
    except (ValueError, KeyError, TypeError, IndexError, SyntaxError, MemoryError, tokenize.TokenError) as error:
        raise InvalidRequestError(f"the body is not a .npy file: {shorten(str(error), 200)}") from None
    if dtype.kind not in "biufU" or not dtype.itemsize or (dtype.kind == "f" and dtype.itemsize > 8):
        raise InvalidRequestError(
            f"the array's type is {shorten(str(dtype))}, and only plain numbers and text are read, never pickles; "
            "send a table of mixed columns as CSV or JSON"
        )
    stated, given = math.prod(shape) * dtype.itemsize, len(body) - stream.tell()
    if not 1 <= len(shape) <= 32 or min(shape) < 1 or stated != given:
        raise InvalidRequestError(f"the array must have rows, and fill its shape {list(shape)}; it has {given} bytes")
    flat = np.frombuffer(body, dtype, offset=stream.tell())
    if dtype.kind == "U":
        points = flat.view(np.dtype(np.uint32).newbyteorder(dtype.byteorder))
        if points.max() > 0x10FFFF or ((points >= 0xD800) & (points < 0xE000)).any():
            raise InvalidRequestError("the array's text is not Unicode")
    return flat.reshape(tuple(map(int, shape)), order="F" if is_by_columns else "C")


def write_npy(array: Array) -> bytes | None:
    """None if it is too large in this form."""
    if array.dtype.hasobject:
        if 4 * array.size * max(map(len, array.flat), default=0) > MAX_TEXT_BYTES:
            return None
        array = array.astype(str)
    written = io.BytesIO()
    np.save(written, array.astype(np.float32) if array.dtype == BF16.dtype else array, allow_pickle=False)
    return written.getvalue()
