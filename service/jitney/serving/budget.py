"""Counts the bytes of bodies that have been read and not yet decoded, over all fronts."""

import mmap

SLOT_BYTES = 8


class BodyBudget:
    """Each front writes only its own slot of the memory, so there is no lock for a dead one to keep."""

    def __init__(self, memory: mmap.mmap | None = None, slot: int = 0) -> None:
        self._slots = memoryview(memory or bytearray(SLOT_BYTES)).cast("q")
        self._slot = slot

    def total(self) -> int:
        return sum(self._slots)

    def add(self, nbytes: int) -> None:
        self._slots[self._slot] += nbytes

    def clear(self) -> None:
        self._slots[self._slot] = 0
