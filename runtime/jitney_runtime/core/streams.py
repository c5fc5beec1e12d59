"""Standard output and error among a family's processes."""

import os
import stat
import threading
from typing import IO, TextIO

LONGEST_LINE_BYTES = 2**22


def has_a_reader(descriptor: int) -> bool:
    """Whether it is a pipe or a socket. A write to one waits for the reader, and a long one may mix with another's."""
    try:
        mode = os.fstat(descriptor).st_mode
    except OSError:
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


def relay_lines(source: IO[bytes], target: TextIO) -> threading.Thread:
    """Copies whole lines, on a thread that ends when `source` does."""

    def write(lines: bytes) -> None:
        target.write(lines.decode(target.encoding or "utf-8", "replace"))
        target.flush()

    def relay() -> None:
        rest = b""
        with source:
            while chunk := os.read(source.fileno(), 2**16):
                lines, end, rest = (rest + chunk).rpartition(b"\n")
                write(lines + end)
                rest = rest[-LONGEST_LINE_BYTES:]
        if rest:
            write(rest + b"\n")

    thread = threading.Thread(target=relay, name="jitney-relay", daemon=True)
    thread.start()
    return thread
