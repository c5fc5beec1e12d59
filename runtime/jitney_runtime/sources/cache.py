"""What the users of the cache folder share. Several processes may use it at once."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jitney_runtime.core.errors import LoadLaterError

REPAIR = "make room, or choose another with --cache-folder"


@contextmanager
def locked(folder: Path, wait: bool = True) -> Iterator[None]:
    """The lock ends with its process. Without `wait`, raises BlockingIOError if another has it."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


def require_space(folder: Path, nbytes: int) -> None:
    free = shutil.disk_usage(folder).free
    if nbytes > free:
        raise LoadLaterError(
            f"the model needs {nbytes / 2**20:,.0f} MiB in {folder}, and {free / 2**20:,.0f} MiB is free; {REPAIR}"
        )
