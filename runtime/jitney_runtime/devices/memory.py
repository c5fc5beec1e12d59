"""Refuses a load that would take the memory of the models already serving."""

from jitney_runtime.core.errors import LoadLaterError
from jitney_runtime.devices.device import Device


def require_memory(device: Device, nbytes: int, reserve: int) -> None:
    free = device.call(device.free_memory)
    if nbytes + reserve > free:
        needed, kept, left = (f"{each / 2**20:,.0f} MiB" for each in (nbytes, reserve, free))
        raise LoadLaterError(
            f"not enough memory on {device}: the model needs {needed} beside a reserve of {kept}, and {left} is free"
        )
