"""Standard output and error for a server, which must go on when nobody reads them.

Only the head of the family has these. Its children's lines reach it through pipes of their own.
"""

import atexit
import io
import os
import select
import sys
import threading
from time import monotonic
from typing import Any, TextIO

from jitney_runtime.core.streams import LONGEST_LINE_BYTES, has_a_reader

MAX_WAITING_BYTES = 2**22
# At the exit, a reader is waited for until it takes nothing for the first of these, or for the second in all.
STALLED_SECONDS = 1
LONGEST_DRAIN_SECONDS = 4

_outlets: list["Outlet"] = []


class Outlet(io.RawIOBase):
    """A stream whose writes never wait. One thread passes whole lines on, and those that find no room are dropped."""

    def __init__(self, descriptor: int) -> None:
        self.dropped_lines = 0
        self.name = descriptor
        self._unfinished: dict[int, bytes] = {}  # by thread
        self._waiting = bytearray()
        self._last_progress = monotonic()
        self._changed = threading.Condition()
        threading.Thread(target=self._pass_on, name="jitney-outlet", daemon=True).start()

    def fileno(self) -> int:
        return self.name

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        thread = threading.get_ident()
        lines, end, rest = (self._unfinished.pop(thread, b"") + data).rpartition(b"\n")
        if rest:
            self._unfinished[thread] = rest[-LONGEST_LINE_BYTES:]
        if end:
            self._add(lines + end)
        return len(data)

    def drain(self, deadline: float) -> None:
        with self._changed:
            while self._waiting and (left := min(self._last_progress + STALLED_SECONDS, deadline) - monotonic()) > 0:
                self._changed.wait(left)

    def _add(self, lines: bytes) -> None:
        with self._changed:
            if not self._waiting:
                self._last_progress = monotonic()
            elif len(self._waiting) + len(lines) > MAX_WAITING_BYTES:
                self.dropped_lines += lines.count(b"\n")
                return
            self._waiting += lines
            self._changed.notify_all()

    def _pass_on(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
                # A pipe takes PIPE_BUF bytes whole or not at all. A backlog goes in larger steps, to catch up.
                most = min(max(select.PIPE_BUF, len(self._waiting) // 32), 2**16)
                lines = self._waiting[: self._waiting.rfind(b"\n", 0, most) + 1 or most]
            try:
                done, lost = os.write(self.name, lines), 0
            except BlockingIOError:  # whoever made the pipe has set it so
                select.select([], [self.name], [])
                continue
            except OSError:  # the reader has gone
                done, lost = len(lines), lines.count(b"\n")
            with self._changed:
                del self._waiting[:done]
                self.dropped_lines += lost
                self._last_progress = monotonic()
                self._changed.notify_all()


def open_outlets() -> None:
    """Call this before logging is configured."""
    # Where the two are one pipe they share an outlet, so that their lines cannot mix.
    is_one = has_a_reader(1) and has_a_reader(2) and os.path.sameopenfile(1, 2)
    if has_a_reader(2):
        sys.stderr = _open(2, sys.stderr.encoding)
    if has_a_reader(1):
        sys.stdout = sys.stderr if is_one else _open(1, sys.stdout.encoding)
    atexit.register(drain_outlets)


def _open(descriptor: int, encoding: str) -> TextIO:
    """The usual kind of stream, since a handler's code may use its `buffer`."""
    _outlets.append(Outlet(descriptor))
    return io.TextIOWrapper(_outlets[-1], encoding, "backslashreplace", write_through=True)


def drain_outlets() -> None:
    sys.stdout.flush()
    deadline = monotonic() + LONGEST_DRAIN_SECONDS
    for outlet in _outlets:
        outlet.drain(deadline)


def dropped_lines() -> int:
    return sum(outlet.dropped_lines for outlet in _outlets)
