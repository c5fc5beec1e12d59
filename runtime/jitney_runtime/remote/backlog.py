"""Bounds the large tensors that a process has sent and no other has read yet. The server's budget cannot see them."""

from collections.abc import Sequence
from functools import partial

from jitney_runtime.core.errors import OverloadedError
from jitney_runtime.core.footprint import LITTLE_BYTES, bytes_in
from jitney_runtime.core.request import Request, Result, Stack, StackedAnswers
from jitney_runtime.remote.channel import Channel


class Backlog:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._held = 0

    def admit(self, channel: Channel, nbytes: int, by_force: bool) -> bool:
        """Counts the message that is about to be sent, until it is read or the channel is lost."""
        if nbytes < LITTLE_BYTES:
            return True
        # Both ends hold it while it crosses. As in the budget, any size fits alone and leaves room for smaller ones.
        counted = min(2 * nbytes, (self._limit + 1) // 2)
        if self._held and self._held + counted >= self._limit and not by_force:
            return False
        self._held += counted
        channel.when_read(partial(self._release, counted))
        return True

    def refusal(self) -> OverloadedError:
        return OverloadedError(
            f"the server's memory for tensors between its processes is in use: its limit is {self._limit} bytes"
        )

    def _release(self, counted: int) -> None:
        self._held -= counted


def bytes_in_group(group: Sequence[Request]) -> int:
    if type(group) is Stack:
        return bytes_in([group.tensors])
    return sum(bytes_in(request.items) for request in group)


def bytes_in_results(results: Sequence[Result]) -> int:
    if type(results) is StackedAnswers:
        return bytes_in([results.tensors])
    return sum(bytes_in(result) for result in results if not isinstance(result, Exception))


def must_cross(group: Sequence[Request]) -> bool:
    """A sequence's state moves on with each run, and accepted work is never refused for lack of room."""
    return type(group) is not Stack and any(each.is_admitted or each.sequence_id is not None for each in group)
