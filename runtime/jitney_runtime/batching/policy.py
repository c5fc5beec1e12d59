"""Who runs next, and with whom. A pure state machine: time is an argument, and tickets carry no tensors."""

import math
from bisect import bisect_right
from collections import Counter, OrderedDict
from collections.abc import Hashable
from dataclasses import replace
from itertools import accumulate, chain, islice
from typing import Generic, TypeVar

from msgspec import Struct

from jitney_runtime.batching.costs import CostModel, widths_to_join
from jitney_runtime.core.errors import ExpiredError, OverloadedError
from jitney_runtime.core.limits import BatchLimits, QueueLimits

# One batch in this many is led by the oldest ticket, whatever its priority.
FAIR_TURN = 8
# A queue this short is never refused as too slow, so that a slow model still takes an ordinary crowd of callers.
ALWAYS_ADMITTED = 128
# After a batch smaller than this, nobody waits for its callers to come back.
SMALLEST_CROWD = 4
# When exactly as many come as were answered, this often in a row, they are the same callers and not chance.
CROWDS_TO_TRUST = 2
# How many waiting tickets are searched for similar lengths.
LENGTH_WINDOW = 256


class Ticket(Struct, eq=False):
    rows: int
    width: int  # bytes in a row; tickets of one key and different widths are padded to the widest
    nbytes: int
    key: Hashable  # only tickets with equal keys share a batch; None shares with nobody
    arrival: float
    deadline: float
    priority: int
    callers: int = 1  # several, if it stands for a stack of requests


T = TypeVar("T", bound=Ticket)


class Policy(Generic[T]):
    """A ticket that `add` accepts leaves exactly once: through `remove`, or through `take` as run or expired."""

    def __init__(self, limits: BatchLimits, queue_limits: QueueLimits, costs: CostModel, instances: int = 1) -> None:
        self.instances = instances
        self.limits = limits
        self.queue_limits = queue_limits
        self.costs = costs
        self.tickets = 0
        self.rows = 0
        self.nbytes = 0
        self.held = 0
        self.running = 0
        self._groups: dict[tuple[int, Hashable], OrderedDict[T, None]] = {}
        self._work_by_priority: dict[int, int] = {}
        # Those that wait or are held, by priority. It is kept only where the levels have limits of their own.
        self._by_level = Counter[int]() if queue_limits.levels else None
        self._batches = 0
        self._last_batch_size = 0
        self._expected_back = 0
        self._is_crowd_awaited = False
        self._crowds_back = 0  # in a row
        self._last_event = -math.inf

    def check_room(self, priority: int | None = None) -> None:
        """Any request fits below the limits, so that a large one cannot be starved by small ones."""
        limits = self.queue_limits
        if self.tickets + self.held >= limits.max_requests:
            raise OverloadedError(f"the queue is full: its limit is {limits.max_requests} requests")
        if self.rows + self.held >= limits.max_rows:
            raise OverloadedError(f"the queue is full: its limit is {limits.max_rows} rows")
        if self.nbytes >= limits.max_bytes:
            raise OverloadedError(f"the queue is full: its limit is {limits.max_bytes} bytes")
        if self._by_level and priority and self._by_level[priority] >= (most := limits.level(priority).max_requests):
            raise OverloadedError(f"the queue is full: its limit is {most} requests of priority {priority}")

    def check_wait(self, priority: int) -> None:
        limit = self.queue_limits.max_seconds
        if self.tickets >= ALWAYS_ADMITTED and (wait := self._wait(priority)) > limit:
            raise OverloadedError(f"the queue is full: it would take {wait:.3g} s, and the limit is {limit:g}")

    def _wait(self, priority: int) -> float:
        ahead = sum(work for other, work in self._work_by_priority.items() if other <= priority)
        return self.costs.at_best(ahead) / self.instances

    def would_admit(self, callers: int, rows: int, nbytes: int, work: int) -> bool:
        """Whether so many new callers, with these rows, bytes and work in all, would each be admitted."""
        limits, waiting = self.queue_limits, self.tickets + self.held
        if waiting + callers > limits.max_requests or self.rows + self.held + rows > limits.max_rows:
            return False
        if self.nbytes + nbytes > limits.max_bytes:
            return False
        priority = limits.default_priority
        if self._by_level is not None and self._by_level[priority] + callers > limits.level(priority).max_requests:
            return False
        wait = self._wait(priority) + self.costs.at_best(work) / self.instances
        return self.tickets + callers <= ALWAYS_ADMITTED or wait <= limits.max_seconds

    def admit(self, ticket: T) -> None:
        """Add a new caller's ticket, or raise the reason not to."""
        self.check_room(ticket.priority)
        if self.tickets >= ALWAYS_ADMITTED:
            self.check_wait(ticket.priority)
        if ticket.deadline != math.inf and ticket.arrival + (wait := self._wait(ticket.priority)) > ticket.deadline:
            raise ExpiredError(f"the queue would take {wait:.3g} s, which is past the request's timeout")
        self.add(ticket)

    def add(self, ticket: T) -> None:
        priority = ticket.priority
        group = self._groups.get((priority, ticket.key))
        if group is None:
            group = self._groups[priority, ticket.key] = OrderedDict()
        group[ticket] = None
        self.tickets += ticket.callers
        self.rows += ticket.rows
        self.nbytes += ticket.nbytes
        self._work_by_priority[priority] = self._work_by_priority.get(priority, 0) + ticket.rows * ticket.width
        if self._by_level is not None:
            self._count(priority, ticket.callers)
        self._last_event = ticket.arrival
        self._expected_back -= ticket.callers

    def remove(self, ticket: T) -> bool:
        """False if the ticket was not waiting."""
        priority = ticket.priority
        group = self._groups.get((priority, ticket.key))
        if group is None or ticket not in group:
            return False
        del group[ticket]
        if not group:
            del self._groups[priority, ticket.key]
        self.tickets -= ticket.callers
        self.rows -= ticket.rows
        self.nbytes -= ticket.nbytes
        if work := self._work_by_priority.pop(priority, 0) - ticket.rows * ticket.width:
            self._work_by_priority[priority] = work
        self._count(priority, -ticket.callers)
        return True

    def lighten(self, ticket: T) -> bool:
        """One of a stack's callers has gone, and the rest keep their place. False if the ticket was not waiting."""
        if ticket not in self._groups.get((ticket.priority, ticket.key), ()):
            return False
        rows, nbytes = ticket.rows // ticket.callers, ticket.nbytes // ticket.callers
        ticket.callers -= 1
        ticket.rows -= rows
        ticket.nbytes -= nbytes
        self.tickets -= 1
        self.rows -= rows
        self.nbytes -= nbytes
        self._work_by_priority[ticket.priority] -= rows * ticket.width
        self._count(ticket.priority, -1)
        return True

    def _empty(self) -> None:
        self._groups, self._work_by_priority = {}, {}
        self.tickets = self.rows = self.nbytes = 0
        if self._by_level:
            self._by_level.clear()

    def _count(self, priority: int, callers: int) -> None:
        if self._by_level is not None:
            self._by_level[priority] += callers
            if not self._by_level[priority]:  # callers choose the keys
                del self._by_level[priority]

    def hold(self, nbytes: int, asked_priority: int, is_admitted: bool = False) -> None:
        """Count a request that waits outside the queue, such as a sequence's later step, against the limits."""
        priority = self.queue_limits.priority_of(asked_priority)
        if not is_admitted:
            self.check_room(priority)
        self.held += 1
        self.nbytes += nbytes
        self._count(priority, 1)

    def release(self, nbytes: int, asked_priority: int) -> None:
        self.held -= 1
        self.nbytes -= nbytes
        self._count(self.queue_limits.priority_of(asked_priority), -1)

    def waiting(self) -> list[T]:
        return list(chain.from_iterable(self._groups.values()))

    @property
    def is_full(self) -> bool:
        """Whether a whole batch is waiting."""
        if self.limits.max_bytes and self.nbytes >= self.limits.max_bytes:
            return True
        return self.rows >= self.limits.max_rows or sum(self._work_by_priority.values()) >= self.limits.max_work

    def departure(self) -> float:
        """When the next batch should leave, if the device has room. Infinity: not until something changes."""
        if not self.tickets:
            return math.inf
        if self.is_full:
            return -math.inf
        if self.running >= self.instances:
            # A batch staged behind a running one can take no latecomer, so only a full one goes early.
            return math.inf
        if self.limits.preferred_rows and self.rows >= self.limits.preferred_rows[0]:
            return -math.inf
        if self.limits.max_delay:
            return min(min(each.arrival + self.limits.max_delay, _halfway(each)) for each in self.waiting())
        return self._linger() if self._expected_back > 0 else -math.inf

    def _linger(self) -> float:
        """Each caller who joins saves a run's overhead, and the wait costs everyone: wait while that pays."""
        coming = self._expected_back if self._crowds_back >= CROWDS_TO_TRUST else 1
        return self._last_event + self.costs.overhead * coming / (self.tickets + coming)

    def take(self, now: float) -> tuple[list[T], list[T]]:
        """The next batch, and the tickets found expired on the way. Call `finish` for a batch that is not empty."""
        expired: list[T] = []
        while self._groups:
            chosen = self._choose()
            late = [ticket for ticket in chosen if ticket.deadline < now]
            callers = sum([ticket.callers for ticket in chosen])
            if not late and callers == self.tickets and not self.held:
                self._empty()  # the usual case, and far quicker
            else:
                for ticket in late or chosen:
                    self.remove(ticket)
            if not late:
                self._batches += 1
                self.running += 1
                self._last_batch_size = callers
                return chosen, expired
            expired += late
        return [], expired

    def shrink(self, work: int) -> None:
        """Memory ran out at this size. Only the work is limited, so a few long rows do not cap many short ones."""
        self.limits = replace(self.limits, max_work=min(self.limits.max_work, max(work // 2, 1)))

    def finish(self) -> None:
        self.running -= 1

    def note_answers(self, now: float) -> None:
        """Callers who have just been answered often send again at once."""
        came_back = self._is_crowd_awaited and self._expected_back == 0
        self._crowds_back = self._crowds_back + 1 if came_back else 0
        self._is_crowd_awaited = self._last_batch_size >= SMALLEST_CROWD
        self._expected_back = self._last_batch_size if self._is_crowd_awaited else 0
        self._last_event = now

    def _choose(self) -> list[T]:
        heads = [next(iter(group)) for group in self._groups.values()]
        if heads[0].callers == self.tickets:  # it is alone
            return heads
        if self._batches % FAIR_TURN == FAIR_TURN - 1:
            lead = min(heads, key=lambda head: head.arrival)
        else:
            lead = min(heads, key=lambda head: (head.priority, head.arrival))
        if lead.key is None:
            return [lead]
        others = sorted(head.priority for head in heads if head.key == lead.key and head is not lead)
        waiting = chain.from_iterable(self._groups[priority, lead.key] for priority in (lead.priority, *others))
        window = list(islice(waiting, max(LENGTH_WINDOW, self.limits.max_rows)))
        if len({ticket.width for ticket in window}) == 1:
            return self._fill(window, lead.width)
        return self._choose_by_length(lead, window)

    def _fill(self, tickets: list[T], width: int) -> list[T]:
        """The first ticket, and those after it that fit."""
        room, idle = self.rows_that_fit(width), self.instances - self.running
        if idle > 1 and self.costs.at_best(self.rows * width) > idle * self.costs.overhead:
            room = min(room, math.ceil(self.rows / idle))  # leaves the other idle instances their share
        if preferred := self.limits.preferred_rows:
            available = min(room, sum(ticket.rows for ticket in tickets))
            room = max((rows for rows in preferred if rows <= available), default=room)
        room = max(room, tickets[0].rows)
        fitting = []
        for ticket in tickets:
            if ticket.rows <= room:
                fitting.append(ticket)
                room -= ticket.rows
        if most_bytes := self.limits.max_bytes:
            count = bisect_right(list(accumulate(ticket.nbytes for ticket in fitting)), most_bytes)
            return fitting[: max(count, 1)]
        return fitting

    def rows_that_fit(self, width: int) -> int:
        return self.limits.rows_that_fit(width)

    def _choose_by_length(self, lead: T, window: list[T]) -> list[T]:
        rows_by_width: dict[int, int] = {}
        for ticket in window:
            rows_by_width[ticket.width] = rows_by_width.get(ticket.width, 0) + ticket.rows
        narrowest, widest = widths_to_join(lead.width, rows_by_width, self.costs, self.rows_that_fit)
        return self._fill([ticket for ticket in window if narrowest <= ticket.width <= widest], widest)


def _halfway(ticket: Ticket) -> float:
    """A delay must not use up a ticket's timeout."""
    return (ticket.arrival + ticket.deadline) / 2
