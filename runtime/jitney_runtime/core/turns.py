"""Shares the event loop between callers and work that grows with the number of models."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from time import monotonic
from typing import TypeVar

T = TypeVar("T")

# A request needs several turns of the loop, and waits this long at each.
TURN_SECONDS = 0.001


async def in_turns(items: Iterable[T]) -> AsyncIterator[T]:
    """Lets the loop turn between items, so nothing else may change `items`."""
    due = monotonic() + TURN_SECONDS
    for item in items:
        if monotonic() >= due:
            await asyncio.sleep(0)
            due = monotonic() + TURN_SECONDS
        yield item
