"""Starts a child process, and says how it ended. Fronts, the engine and isolated models all start this way."""

import asyncio
import mmap
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from jitney_runtime.core import breadcrumbs, family
from jitney_runtime.core.streams import has_a_reader, relay_lines
from jitney_runtime.core.threads import background
from jitney_runtime.remote.channel import Channel, Peer

# The status of a child that leaves because one of its models has broken down.
AT_FAULT = 70
FIRST_DELAY_SECONDS = 0.1
LONGEST_DELAY_SECONDS = 10
# Restarting has not helped once this many children in a row have failed to load.
MOST_FAILED_RESTARTS = 3
# A terminal or an init system signals the whole group, and only the head knows in what order to stop.
HEADS_SIGNALS = (signal.SIGINT, signal.SIGTERM)

# Is given the child's end of the channel's socket, and may return the exit status. It must be picklable.
Main = Callable[[socket.socket], Awaitable[int | None]]


class Orders(NamedTuple):
    """What a child reads first."""

    parent: int
    head: int  # of the family
    channel: int  # these two are descriptors
    breadcrumbs: int
    prepare: Callable[[], None]


class Death(NamedTuple):
    status: int
    models: Sequence[str]  # that were running or loading
    age_seconds: float

    @property
    def cause(self) -> str:
        if self.status == AT_FAULT:
            return "a model's fault"
        names = {-number.value: number.name for number in signal.Signals}
        return names.get(self.status, f"status {self.status}")


class Child:
    """Make it on the main thread: Linux ends the child along with the thread that started it."""

    def __init__(
        self, role: str, prepare: Callable[[], None], main: Main, peer: Peer, descriptors: Sequence[int] = ()
    ) -> None:
        """`prepare` sets up the child's logging. It inherits `descriptors`, under the same numbers."""
        ours, theirs = socket.socketpair()
        crumbs_file, self._crumbs = shared_memory(breadcrumbs.SIZE)
        with theirs, os.fdopen(crumbs_file), os.fdopen(os.memfd_create("jitney-orders"), "w+b") as orders:
            pickle.dump(Orders(os.getpid(), family.head(), theirs.fileno(), crumbs_file, prepare), orders)
            pickle.dump(main, orders)
            orders.seek(0)
            # The role is there for whoever reads `ps`.
            command = [sys.executable, "-P", "-m", "jitney_runtime.remote.child", role]
            # Only the head writes to a reader's pipe, so no child waits for the reader or cuts into another's line.
            out, err = (subprocess.PIPE if has_a_reader(each) else None for each in (1, 2))
            inherited = [theirs.fileno(), crumbs_file, *descriptors]
            # The child inherits the mask, which shields it until it has come to ignore these.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, HEADS_SIGNALS)
            try:
                self._process = subprocess.Popen(command, stdin=orders, stdout=out, stderr=err, pass_fds=inherited)
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        pipes = ((self._process.stdout, sys.stdout), (self._process.stderr, sys.stderr))
        self._relays = [relay_lines(source, target) for source, target in pipes if source]
        self.pid = self._process.pid
        self.channel = Channel(ours, peer)
        self._started = time.monotonic()
        self.death: asyncio.Future[Death] = background.run(self._wait)

    def kill(self) -> None:
        self._process.kill()

    def _wait(self) -> Death:
        status = self._process.wait()
        for relay in self._relays:
            relay.join(1)  # for its last words; a process that it started may keep the pipe open
        with self._crumbs:
            return Death(status, breadcrumbs.read_breadcrumbs(self._crumbs), time.monotonic() - self._started)


class BackOff:
    """The wait before a restart doubles while children keep dying young."""

    def __init__(self) -> None:
        self._seconds = 0.0

    def after(self, age_seconds: float) -> float:
        is_young = age_seconds < LONGEST_DELAY_SECONDS
        self._seconds = min(max(2 * self._seconds if is_young else 0, FIRST_DELAY_SECONDS), LONGEST_DELAY_SECONDS)
        return self._seconds


def shared_memory(size: int) -> tuple[int, mmap.mmap]:
    """A descriptor and its memory. It has no name, so it needs no /dev/shm and nothing is left to clean."""
    descriptor = os.memfd_create("jitney")
    os.ftruncate(descriptor, size)
    return descriptor, mmap.mmap(descriptor, size)


def leave_at_fault(model: str) -> None:
    """For a child, once the model's callers have been told. Only a new process is rid of a stuck run or a lost GPU."""

    def leave() -> None:
        breadcrumbs.breadcrumbs.blame(model)
        os._exit(AT_FAULT)

    asyncio.get_running_loop().call_later(FIRST_DELAY_SECONDS, leave)
