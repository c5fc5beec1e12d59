"""Counts the memory that calls hold, from a body's first byte until the reply has left, over all fronts."""

import asyncio
import mmap
from collections.abc import Callable
from time import monotonic

from jitney.settings import Settings
from jitney_runtime.core.cores import memory_limit
from jitney_runtime.core.errors import OverloadedError
from jitney_runtime.core.footprint import LITTLE_BYTES

SLOT_BYTES = 16
USUAL_LIMIT = 2**30
LONGEST_WAIT_SECONDS = 10
POLL_SECONDS = 0.01


def limits_of(settings: Settings, cgroup_bytes: int | None) -> tuple[int, int]:
    """On all that calls hold, and on the bodies among that."""
    usual = min(USUAL_LIMIT, cgroup_bytes // 4) if cgroup_bytes else USUAL_LIMIT
    chosen = settings.model_fields_set & {"max_total_body_bytes", "max_queue_bytes"}
    limit = max([settings.max_memory_bytes or usual, *(getattr(settings, name) for name in chosen)])
    if "max_total_body_bytes" in chosen:
        return limit, settings.max_total_body_bytes
    # What is left is enough to decode the largest of them.
    return limit, min(settings.max_total_body_bytes, limit * 3 // 8)


def budget_bytes(settings: Settings) -> int:
    return limits_of(settings, memory_limit())[0]


class Budget:
    """Each front writes only its own slot of the memory, so there is no lock for a dead one to keep."""

    def __init__(self, settings: Settings, memory: mmap.mmap | None = None, slot: int = 0) -> None:
        self.limit, self.body_limit = limits_of(settings, memory_limit())
        numbers = memoryview(memory or bytearray(SLOT_BYTES)).cast("q")
        self.bodies, self.rest = numbers[0::2], numbers[1::2]  # by slot
        self.slot = slot
        self.waiting: dict[Holding, tuple[int, float, Callable[[Exception | None], None]]] = {}
        self._timer: asyncio.TimerHandle | None = None

    def body_bytes(self) -> int:
        return sum(self.bodies)

    def held_bytes(self) -> int:
        return sum(self.bodies) + sum(self.rest)

    def clear(self) -> None:
        self.bodies[self.slot] = self.rest[self.slot] = 0

    def refusal(self) -> OverloadedError:
        return OverloadedError(f"the server's memory for requests is in use: its limit is {self.limit} bytes in all")

    def poll_soon(self) -> None:
        """Other fronts make room too, and tell nobody."""
        if self._timer is not None:
            return
        self._timer = asyncio.get_running_loop().call_later(POLL_SECONDS, self._admit_those_that_fit)

    def _admit_those_that_fit(self) -> None:
        self._timer, now = None, monotonic()
        for holding, (nbytes, deadline, then) in list(self.waiting.items()):
            if holding in self.waiting and ((fits := holding.try_to_hold(nbytes)) or now > deadline):
                del self.waiting[holding]
                then(None if fits else self.refusal())
        if self.waiting:
            self.poll_soon()


class Holding:
    """One call's share, or one group's."""

    __slots__ = ("_budget", "_rest", "body_bytes")

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.body_bytes = self._rest = 0

    def check_body(self, nbytes: int) -> None:
        """A body that is alone always fits."""
        budget = self._budget
        others = budget.body_bytes() - self.body_bytes
        if others and others + nbytes > budget.body_limit:
            raise OverloadedError(
                f"the server is reading too many bodies: their limit is {budget.body_limit} bytes in all"
            )

    def hold_body(self, nbytes: int) -> None:
        """The bytes read so far. A stated length is never held, or idle connections could take the whole budget."""
        if nbytes > self.body_bytes:
            self.check_body(nbytes)
            budget, rest = self._budget, sum(self._budget.rest)
            total = budget.body_bytes() - self.body_bytes + nbytes + rest
            if nbytes > LITTLE_BYTES and total > budget.limit - budget.limit // 8 and rest > budget.limit // 8:
                raise budget.refusal()
        self._budget.bodies[self._budget.slot] += nbytes - self.body_bytes
        self.body_bytes = nbytes

    def try_to_hold(self, nbytes: int, by_force: bool = False) -> bool:
        """In place of what it holds now, apart from its body."""
        budget = self._budget
        # However large a call is, it fits alone and leaves room for ordinary ones, but not for another like it.
        counted, reserve = min(nbytes, budget.limit // 2), budget.limit // 8
        if counted > self._rest and not by_force:
            others = sum(budget.rest) - self._rest
            # The last eighth is kept for little calls.
            room = budget.limit - (reserve if nbytes > LITTLE_BYTES else 0)
            # Bodies wait here to be decoded, so they alone must never be what keeps a call out.
            if others > reserve and others + counted + budget.body_bytes() > room:
                return False
        budget.rest[budget.slot] += counted - self._rest
        self._rest = counted
        return True

    def hold(self, nbytes: int, by_force: bool = False) -> None:
        if not self.try_to_hold(nbytes, by_force):
            raise self._budget.refusal()

    def wait_to_hold(self, nbytes: int, then: Callable[[Exception | None], None]) -> None:
        """`then` is given the refusal, if no room comes. It is not called after `release`."""
        if self.try_to_hold(nbytes):
            then(None)
            return
        self.hold(0)  # or two that wait could each hold what the other needs
        self._budget.waiting[self] = (nbytes, monotonic() + LONGEST_WAIT_SECONDS, then)
        self._budget.poll_soon()

    def release(self) -> None:
        budget = self._budget
        budget.bodies[budget.slot] -= self.body_bytes
        budget.rest[budget.slot] -= self._rest
        self.body_bytes = self._rest = 0
        if budget.waiting:
            budget.waiting.pop(self, None)
