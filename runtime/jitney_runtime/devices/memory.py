"""Refuses a load that would take the memory of the models already serving, and gives back what has been freed."""

import ctypes

from jitney_runtime.core.cores import own_bytes
from jitney_runtime.core.errors import LoadLaterError
from jitney_runtime.devices.device import Device

LITTLE_BYTES = 2**23

_bytes_after_trim = 0


def require_memory(device: Device, nbytes: int, reserve: int) -> None:
    free = device.call(device.free_memory)
    if nbytes + reserve > free:
        needed, kept, left = (f"{each / 2**20:,.0f} MiB" for each in (nbytes, reserve, free))
        raise LoadLaterError(
            f"not enough memory on {device}: the model needs {needed} beside a reserve of {kept}, and {left} is free"
        )


def trim_heap() -> None:
    """glibc keeps freed memory for the thread that used it, so each load would seem to leak a copy of its weights."""
    global _bytes_after_trim
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    _bytes_after_trim = own_bytes()


def trim_heap_if_grown() -> None:
    """A trim visits the whole heap, which is too much to do after each of many small loads."""
    if abs(own_bytes() - _bytes_after_trim) > LITTLE_BYTES:
        trim_heap()
