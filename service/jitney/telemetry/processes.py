"""What the server's processes use, in all."""

import resource
from contextlib import suppress
from typing import NamedTuple

import psutil

from jitney.telemetry.outlets import dropped_lines
from jitney_runtime.core import family


class ProcessFigures(NamedTuple):
    cpu_seconds: float
    resident_bytes: int
    virtual_bytes: int
    open_fds: int
    max_fds: int  # for each process
    start_time: float
    dropped_lines: int


class ProcessMeter:
    """It remembers the CPU time of those that have ended, so that the total never falls."""

    def __init__(self) -> None:
        self._cpu_seconds: dict[psutil.Process, float] = {}
        self._of_the_dead = 0.0

    def read(self) -> ProcessFigures:
        members = family.members()
        for dead in self._cpu_seconds.keys() - members:
            self._of_the_dead += self._cpu_seconds.pop(dead)
        resident = virtual = open_fds = 0
        for member in members:
            with suppress(psutil.Error):  # it has just ended
                times, memory = member.cpu_times(), member.memory_info()
                self._cpu_seconds[member] = max(times.user + times.system, self._cpu_seconds.get(member, 0))
                open_fds += member.num_fds()
                resident += memory.rss
                virtual += memory.vms
        cpu_seconds = round(self._of_the_dead + sum(self._cpu_seconds.values()), 6)
        most_fds = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        return ProcessFigures(
            cpu_seconds, resident, virtual, open_fds, most_fds, members[0].create_time(), dropped_lines()
        )
