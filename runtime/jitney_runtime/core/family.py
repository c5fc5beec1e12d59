"""The processes that make up one server."""

import os
from contextlib import suppress

import psutil

_head: int | None = None


def join(head: int) -> None:
    """From now on the family is that process and all below it. Until then it is this process alone."""
    global _head
    _head = head


def head() -> int:
    return _head or os.getpid()


def members() -> list[psutil.Process]:
    first = psutil.Process(head())
    return [first, *first.children(recursive=True)] if _head else [first]


def resident_bytes() -> int:
    total = 0
    for member in members():
        with suppress(psutil.Error):  # it has just ended
            total += member.memory_info().rss
    return total
