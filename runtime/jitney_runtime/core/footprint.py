"""How much memory tensors take."""

from collections.abc import Sequence

from jitney_runtime.core.datatypes import Tensors

ARRAY_BYTES = 256
STRING_BYTES = 64
# Room is kept for calls that hold less than this, so that large ones cannot shut them out.
LITTLE_BYTES = 2**19


def bytes_in(items: Sequence[Tensors]) -> int:
    nbytes = 0
    for tensors in items:
        for array in tensors.values():
            nbytes += ARRAY_BYTES + array.nbytes
            if array.dtype.hasobject:
                nbytes += STRING_BYTES * array.size + sum(map(len, array.flat))
    return nbytes
