import asyncio
import contextlib
import socket
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jitney_runtime.core.footprint import LITTLE_BYTES
from jitney_runtime.core.request import Request, Stack
from jitney_runtime.remote.backlog import Backlog, must_cross
from jitney_runtime.remote.channel import Channel

LIMIT = 16 * LITTLE_BYTES
HUGE = 10 * LIMIT


@contextlib.asynccontextmanager
async def unread_channel():
    """A channel, and the socket that its peer would read."""
    ours, theirs = socket.socketpair()
    channel = Channel(ours, SimpleNamespace(on_lost=lambda: None))
    with theirs:
        yield channel, theirs
    while not channel.is_lost:
        await asyncio.sleep(0)


@given(st.lists(st.integers(0, LIMIT), max_size=12))
def test_what_is_unread_stays_under_the_limit_and_little_messages_always_go(sizes):
    async def scenario():
        async with unread_channel() as (channel, _):
            backlog = Backlog(LIMIT)
            return [size for size in sizes if backlog.admit(channel, size, False)]

    sent = asyncio.run(scenario())
    assert sum(min(2 * size, LIMIT // 2) for size in sent if size >= LITTLE_BYTES) < LIMIT
    assert [size for size in sent if size < LITTLE_BYTES] == [size for size in sizes if size < LITTLE_BYTES]
    assert sent[:1] == sizes[:1]


def test_a_huge_message_leaves_room_for_others_until_it_is_read_or_its_reader_dies():
    async def scenario():
        backlog = Backlog(LIMIT)
        async with unread_channel() as (channel, theirs):
            asked = [(HUGE, False), (HUGE, False), (LITTLE_BYTES, False), (HUGE, True)]
            assert [backlog.admit(channel, *each) for each in asked] == [True, False, True, True]
            reader = Channel(theirs.dup(), SimpleNamespace(on_lost=lambda: None, on_ping=lambda: None))
            await channel.ask("ping")
            assert [backlog.admit(channel, HUGE, False) for _ in range(2)] == [True, False]
            theirs.shutdown(socket.SHUT_RDWR)
        async with unread_channel() as (channel, _):
            assert backlog.admit(channel, HUGE, False)
        assert reader.is_lost

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("group", "is_forced"),
    [
        ([Request([]), Request([], sequence_id=0)], True),
        ([Request([], is_admitted=True)], True),
        ([Request([])], False),
        (Stack({"x": np.zeros(2)}, 2), False),
    ],
)
def test_a_sequence_and_accepted_work_are_never_refused(group, is_forced):
    assert must_cross(group) == is_forced
