"""Notes which models are at work, in memory that outlives a crash of this process, for its parent to read."""

import mmap

SLOTS = 64
SLOT_BYTES = 256
SIZE = SLOTS * SLOT_BYTES


class Breadcrumbs:
    """Safe on any thread. Until `use` is called, it notes nothing."""

    def __init__(self) -> None:
        self._memory: mmap.mmap | bytearray = bytearray()
        self._free: list[int] = []

    def use(self, memory: mmap.mmap) -> None:
        memory[:] = bytes(SIZE)
        self._memory, self._free = memory, list(range(0, SIZE, SLOT_BYTES))

    def drop(self, model: str) -> int | None:
        try:
            start = self._free.pop() if self._free else None
        except IndexError:  # another thread took the last
            return None
        if start is not None:
            name = model.encode(errors="replace")[: SLOT_BYTES - 1] + b"\0"
            self._memory[start : start + len(name)] = name
        return start

    def blame(self, model: str) -> None:
        """For a process that is about to end itself."""
        self._free = []
        self._memory[:] = (model.encode(errors="replace")[: SLOT_BYTES - 1]).ljust(SIZE, b"\0")

    def pick_up(self, start: int | None) -> None:
        if start is not None:
            self._memory[start] = 0
            self._free.append(start)


def read_breadcrumbs(memory: mmap.mmap) -> list[str]:
    names = {memory[start : start + SLOT_BYTES].partition(b"\0")[0] for start in range(0, SIZE, SLOT_BYTES)}
    return sorted(name.decode(errors="replace") for name in names if name)


breadcrumbs = Breadcrumbs()
