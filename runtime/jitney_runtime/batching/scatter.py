"""Runs one caller's many parts, a few at a time, and gathers their answers.

The parts are a request's items, such as texts, or the pieces of one item that is larger than a batch.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from jitney_runtime.batching.policy import Policy
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.engine import Cancellable, Start
from jitney_runtime.core.errors import ExpiredError, InvalidRequestError, TooLargeError
from jitney_runtime.core.request import Request, Result

# Enough waiting items to fill batches with similar lengths, and few enough that a newcomer soon runs.
BATCHES_KEPT_WAITING = 3
# A small item can have a large answer, and all are held until the last is done.
MAX_ANSWER_BYTES = 2**27


class Line:
    """Requests that are larger than a batch take turns, so that the first to come is the first to finish.

    Those that wait here count against the queue's limits. Smaller requests pass them, between the parts of the
    one whose turn it is.
    """

    def __init__(self, policy: Policy[Any]) -> None:
        self.policy = policy
        self._by_priority: dict[int, OrderedDict[Scatter, int]] = {}

    def is_free(self, priority: int) -> bool:
        return priority not in self._by_priority

    def join(self, scatter: "Scatter", request: Request) -> None:
        """Raises OverloadedError, unless the request has been admitted."""
        nbytes = sum(array.nbytes for item in request.items for array in item.values())
        self.policy.hold(nbytes, request.priority, request.is_admitted)
        self._by_priority.setdefault(request.priority, OrderedDict())[scatter] = nbytes

    def leave(self, scatter: "Scatter", priority: int) -> None:
        waiting = self._by_priority.get(priority, OrderedDict())
        if scatter not in waiting:
            return
        was_first = next(iter(waiting)) is scatter
        self.policy.release(waiting.pop(scatter), priority)
        if not waiting:
            del self._by_priority[priority]
        elif was_first:
            next(iter(waiting)).take_turn()


class Scatter:
    """Its constructor is a `Start`. If one part fails, the rest are dropped."""

    def __init__(
        self,
        request: Request,
        on_done: Callable[[Result], None],
        parts: Iterator[Tensors],
        start: Start,
        at_once: Callable[[], int],
        line: Line | None,
    ) -> None:
        self._request = request
        self._on_done = on_done
        self._parts = enumerate(parts)
        self._start = start
        self._at_once = at_once
        self._line = line
        self._running: dict[int, Cancellable] = {}
        self._answers: dict[int, Tensors] = {}
        self._answer_bytes = 0
        self._timer: asyncio.Handle | None = None
        has_turn = line is None or line.is_free(request.priority)
        if has_turn:
            try:
                self._send()
            except Exception:
                self.cancel()
                raise
        # Only now, or in a short queue it would take the place that its own first part needs.
        if line is not None:
            line.join(self, self._request)
        if not has_turn and request.timeout is not None:
            expired = ExpiredError(f"the request's timeout of {request.timeout:.3g} s passed while it was queued")
            self._timer = asyncio.get_running_loop().call_later(request.timeout, self._end, expired)

    def cancel(self) -> None:
        for part in self._running.values():
            part.cancel()
        self._running.clear()
        if self._timer is not None:
            self._timer.cancel()
        if self._line is not None:
            self._line.leave(self, self._request.priority)

    def take_turn(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._request = replace(self._request, is_admitted=True)
        self._timer = asyncio.get_running_loop().call_soon(self._go_on)

    def _send(self) -> None:
        while len(self._running) < self._at_once() and (found := next(self._parts, None)):
            position, part = found
            try:
                request = replace(self._request, items=[part])
                self._running[position] = self._start(request, partial(self._on_answer, position))
            except InvalidRequestError as error:
                raise self._placed(position, error) from None
            # The timeout is on the wait to start.
            self._request = replace(self._request, is_admitted=True, timeout=None)

    def _on_answer(self, position: int, result: Result) -> None:
        del self._running[position]
        if isinstance(result, Exception):
            self._end(self._placed(position, result))
            return
        self._answers[position] = result[0]
        self._answer_bytes += sum(array.nbytes for array in result[0].values())
        if self._answer_bytes > MAX_ANSWER_BYTES and len(self._request.items) > 1:
            self._end(TooLargeError(f"the answers are over the limit of {MAX_ANSWER_BYTES} bytes; send fewer items"))
        else:
            self._go_on()

    def _go_on(self) -> None:
        try:
            self._send()
        except Exception as error:
            self._end(error)
        else:
            if not self._running:
                self._end([self._answers[position] for position in range(len(self._answers))])

    def _end(self, result: Result) -> None:
        self.cancel()
        self._on_done(result)

    def _placed(self, position: int, error: Exception) -> Exception:
        if len(self._request.items) > 1 and isinstance(error, InvalidRequestError):
            return type(error)(f"item {position}: {error}")
        return error


def scatter_items(
    request: Request, on_done: Callable[[Result], None], start: Start, batch_rows: int, line: Line | None
) -> Cancellable:
    """Starts a request of any number of items, given the `start` of a request of one."""
    if len(request.items) == 1:
        return start(request, on_done)
    if not request.items:
        return asyncio.get_running_loop().call_soon(on_done, [])
    items, enough = iter(request.items), BATCHES_KEPT_WAITING * batch_rows
    if line is None or request.is_admitted:
        return Scatter(request, on_done, items, start, lambda: enough, None)
    policy = line.policy
    if len(request.items) <= enough:
        line = Line(policy)  # it takes no turn, but still counts against the queue's limits
    # Each list keeps one item in the queue, and adds more only while the queue is short.
    return Scatter(request, on_done, items, start, lambda: enough if policy.rows < enough else 1, line)
