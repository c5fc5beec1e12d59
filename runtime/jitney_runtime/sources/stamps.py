"""Tells whether files have changed, without reading them."""

import fcntl
import os
import signal
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import psutil


class Stamp(NamedTuple):
    # Size and time can stay the same, as when Kubernetes swaps a link, so the file's identity is in it too.
    inode: int
    size: int
    modified_ns: int
    changed_ns: int


Stamps = dict[Path, Stamp | None]


def stamps_of(paths: Iterable[Path]) -> Stamps:
    return {path: _stamp(path) for path in paths}


def is_being_written(path: Path) -> bool:
    """Linux refuses a read lease on a file that is open for writing. Where leases are not allowed, this says no."""
    if sys.platform != "linux":
        return False
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        # A writer that came during the lease would send SIGIO, which ends a process. SIGURG is ignored.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return not _is_on_a_network(path)
    except OSError:
        return False
    finally:
        os.close(descriptor)
    return False


def _is_on_a_network(path: Path) -> bool:
    """NFS and SMB refuse a lease in the same way whenever their server has not delegated the file."""
    mounts = [each for each in psutil.disk_partitions(all=True) if path.resolve().is_relative_to(each.mountpoint)]
    innermost = max(mounts, key=lambda each: len(each.mountpoint), default=None)
    return innermost is None or innermost.fstype.startswith(("nfs", "cifs", "smb"))


def _stamp(path: Path) -> Stamp | None:
    try:
        found = path.stat()
    except (OSError, ValueError):
        return None
    return Stamp(found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
