"""Spares the watch a scan while nothing that the last one rested on has changed."""

import os
import time
from collections.abc import Callable, Collection
from pathlib import Path

from jitney_runtime.repository.sightings import Sighting
from jitney_runtime.sources.source import Trail, leaving_trail

# Some of what a scan reads leaves no trail, such as a file that only improves an error's message. So one is made
# anyway once this many times its CPU time has passed.
SCAN_WAIT = 1000

Seen = dict[str, Sighting]


class Lookout:
    """It lists folders rather than trust their times, which mounted buckets do not keep."""

    def __init__(self, scan: Callable[[], Seen], roots: Collection[Path] | None) -> None:
        """With no `roots`, a scan rests on more than files, and every look is one."""
        self._scan = scan
        self._roots = roots
        self._seen: Seen | None = None
        self._paths: tuple[list[str], list[str]] = ([], [])  # folders and files
        self._trusted: list[object] | None = None  # how those were before two scans that agreed
        self._due = 0.0

    def look(self) -> Seen:
        """Blocks. The same object as last time, if nothing has changed."""
        if self._roots is None:
            return self._scan()
        now = [*map(_names, self._paths[0]), *map(_stamp, self._paths[1])]
        if self._seen is not None and now == self._trusted and time.monotonic() < self._due:
            return self._seen
        self._trusted, started = None, time.thread_time()
        with leaving_trail(Trail(folders=set(self._roots))) as trail:
            seen = self._scan()
        trail.files.update(path for each in seen.values() for stamps in each.stamps.values() for path in stamps)
        paths = sorted(map(str, trail.folders)), sorted(map(str, trail.files))
        if paths == self._paths and seen == self._seen:
            self._trusted = now
        self._seen, self._paths = seen, paths
        self._due = time.monotonic() + SCAN_WAIT * (time.thread_time() - started)
        return seen

    def forget(self) -> None:
        """Makes the next look a scan."""
        self._trusted = None


# These two use no Path and no Stamp, which would cost more than the system calls.
def _names(folder: str) -> object:
    try:
        with os.scandir(folder) as found:
            return {entry.name: entry.is_dir() for entry in found if entry.name[0] != "."}
    except OSError as error:
        return error.errno


def _stamp(file: str) -> object:
    try:
        found = os.stat(file)  # noqa: PTH116
    except (OSError, ValueError):
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
