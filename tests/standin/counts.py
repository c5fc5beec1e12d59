"""What the stand-in has counted. README.md defines each count."""

import contextlib
import ctypes
import dataclasses
import json
from collections import Counter
from dataclasses import dataclass, field

# These are levels, where the others only ever grow.
LEVELS = ("device_bytes", "peak_device_bytes", "pinned_bytes")


@dataclass
class Counts:
    launches: int = 0
    graph_launches: int = 0
    overlapped_uploads: int = 0
    device_allocations: int = 0
    device_frees: int = 0
    pinned_allocations: int = 0
    pinned_frees: int = 0
    failed_allocations: int = 0
    device_bytes: list[int] = field(default_factory=list)
    peak_device_bytes: list[int] = field(default_factory=list)
    pinned_bytes: int = 0
    kernels_by_name: Counter[str] = field(default_factory=Counter)
    kernels_by_gpu: Counter[str] = field(default_factory=Counter)
    waits_by_kind: Counter[str] = field(default_factory=Counter)
    captures_by_mode: Counter[str] = field(default_factory=Counter)
    copies: Counter[str] = field(default_factory=Counter)
    copied_bytes: Counter[str] = field(default_factory=Counter)
    math_modes: Counter[str] = field(default_factory=Counter)
    violations: Counter[str] = field(default_factory=Counter)
    stubs: Counter[str] = field(default_factory=Counter)
    calls: Counter[str] = field(default_factory=Counter)

    @classmethod
    def parse(cls, text):
        values = json.loads(text)
        return cls(**{name: Counter(value) if isinstance(value, dict) else value for name, value in values.items()})

    @property
    def kernels(self):
        return self.kernels_by_name.total()

    @property
    def waits(self):
        return self.waits_by_kind.total()

    @property
    def captures(self):
        return self.captures_by_mode.total()

    @property
    def pageable_copies(self):
        return self.copies["pageable upload"] + self.copies["pageable download"]

    def kernels_named(self, part):
        """How many kernels ran whose name holds `part`."""
        return sum(count for name, count in self.kernels_by_name.items() if part in name)

    def __sub__(self, earlier):
        """What happened since `earlier`, with the levels as they are now."""
        grown = {name: value - getattr(earlier, name) for name, value in vars(self).items() if name not in LEVELS}
        return dataclasses.replace(self, **grown)


def counts_here(restart_peaks=False):
    """This process's counts. It must have been started with a Standin's environment."""
    ask = ctypes.CDLL("libcuda.so.1").standin_counts
    ask.restype = ctypes.c_char_p
    return Counts.parse(ask(int(restart_peaks)))


@contextlib.contextmanager
def counting(read=counts_here):
    """Gives Counts that are filled in when the block ends, with what happened inside it."""
    before = read(restart_peaks=True)
    during = Counts()
    yield during
    vars(during).update(vars(read() - before))
