"""Runs one caller's many independent requests, such as a list of texts, without crowding out other callers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from jitney_runtime.batching.policy import Policy
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.errors import InvalidRequestError, JitneyError, TooLargeError
from jitney_runtime.core.request import Cancellable, Enqueue, Request, Result

# Enough waiting rows to fill batches with similar lengths, and few enough that a newcomer soon runs.
BATCHES_KEPT_WAITING = 3
# A small item can have a large answer, and all are held until the last is done.
MAX_ANSWER_BYTES = 2**27


class FanOut:
    """Always has one request in the queue, and adds more only while the queue is short."""

    def __init__(
        self,
        policy: Policy[Any],
        enqueue: Enqueue,
        requests: Sequence[Request],
        on_done: Callable[[list[Tensors] | Exception], None],
    ) -> None:
        self._policy = policy
        self._enqueue = enqueue
        self._on_done = on_done
        self._unsent = list(enumerate(requests))[::-1]
        self._running: dict[int, Cancellable] = {}
        self._answers: list[Tensors] = [{}] * len(requests)
        nbytes = sum(array.nbytes for request in requests for array in request.inputs.values())
        self._answer_bytes = 0
        self._held_bytes: int | None = None
        try:
            self._send_next(admitted=False)
            policy.hold(nbytes)
            self._held_bytes = nbytes
            self._top_up()
        except JitneyError:
            self.cancel()
            raise

    def cancel(self) -> None:
        for ticket in self._running.values():
            ticket.cancel()
        if self._held_bytes is not None:
            self._policy.release(self._held_bytes)
            self._held_bytes = None

    def _top_up(self) -> None:
        enough = BATCHES_KEPT_WAITING * self._policy.limits.max_rows
        while self._unsent and (not self._running or self._policy.rows < enough):
            self._send_next(admitted=True)

    def _send_next(self, admitted: bool) -> None:
        position, request = self._unsent.pop()
        try:
            self._running[position] = self._enqueue(request, partial(self._on_answer, position), admitted)
        except InvalidRequestError as error:
            raise _at(position, error) from None

    def _on_answer(self, position: int, result: Result) -> None:
        del self._running[position]
        outcome: list[Tensors] | Exception = self._answers
        if isinstance(result, Exception):
            outcome = _at(position, result) if isinstance(result, InvalidRequestError) else result
        else:
            self._answers[position] = result
            self._answer_bytes += sum(array.nbytes for array in result.values())
            try:
                if self._answer_bytes > MAX_ANSWER_BYTES:
                    raise TooLargeError(f"the answers are over the limit of {MAX_ANSWER_BYTES} bytes; send fewer items")
                self._top_up()
                if self._running:
                    return
            except JitneyError as error:
                outcome = error
        self.cancel()
        self._on_done(outcome)


def _at(position: int, error: InvalidRequestError) -> InvalidRequestError:
    return type(error)(f"item {position}: {error}")
