"""Requests that are larger than a batch: many rows in one item, or many items."""

import asyncio

import numpy as np
import pytest

from jitney_runtime.batching import scatter
from jitney_runtime.core.engine import infer
from jitney_runtime.core.errors import ExpiredError, OverloadedError, TooLargeError
from jitney_runtime.core.request import Request
from tests.support import graphs
from tests.support.engines import Watched

MAX_ROWS, LARGE = 2, 20
BATCHING = {"batching": {"max_rows": MAX_ROWS}}


def rows(caller, count=LARGE, **fields):
    return Request([{"x": np.full((count, 4), caller, "f4")}], **fields)


def items(caller, count=LARGE, **fields):
    return Request([{"x": np.full((1, 4), caller, "f4")}] * count, **fields)


@pytest.fixture(params=[rows, items])
def large(request):
    return request.param


def send(engine, request):
    return asyncio.ensure_future(infer(engine, request))


def callers(runner):
    """Whose rows ran, in their order."""
    return [int(value) for inputs in runner.runs for value in inputs["x"][:, 0]]


def test_large_requests_finish_in_their_order_while_a_small_one_passes_them(open_engine, large):
    engine = open_engine(graphs.echo(), BATCHING)
    runner, finished = Watched(engine, gate_open=False), []

    async def scenario():
        calls = [send(engine, request) for request in (large(1), large(2), large(3, LARGE // 2), rows(4, 1))]
        for caller, call in enumerate(calls, 1):
            call.add_done_callback(lambda _, caller=caller: finished.append(caller))
        await runner.started()
        runner.gate.set()
        await asyncio.wait_for(asyncio.gather(*calls), 10)

    asyncio.run(scenario())
    assert finished == [4, 1, 2, 3]
    assert [caller for caller in callers(runner) if caller != 4] == [1] * LARGE + [2] * LARGE + [3] * (LARGE // 2)
    assert callers(runner).index(4) <= 3 * MAX_ROWS


def test_a_large_request_does_not_wait_for_one_of_a_lower_priority(open_engine, large):
    engine = open_engine(graphs.echo(), BATCHING)

    async def scenario():
        ordinary = send(engine, large(1, 10 * LARGE))
        await infer(engine, large(2, priority=1))
        assert not ordinary.done()
        await ordinary

    asyncio.run(scenario())


@pytest.mark.parametrize("leaver", [1, 2])
def test_the_line_moves_on_when_a_caller_leaves_it(open_engine, large, leaver):
    engine = open_engine(graphs.echo(), BATCHING)
    runner = Watched(engine, gate_open=False)

    async def scenario():
        calls = {caller: send(engine, large(caller)) for caller in (1, 2, 3)}
        await runner.started()
        calls.pop(leaver).cancel()
        await asyncio.sleep(0)
        runner.gate.set()
        await asyncio.wait_for(asyncio.gather(*calls.values()), 10)

    asyncio.run(scenario())
    assert callers(runner) == ([1] * MAX_ROWS + [2] * LARGE if leaver == 1 else [1] * LARGE) + [3] * LARGE
    assert (engine.snapshot().held_requests, engine.snapshot().queued_bytes) == (0, 0)


def test_a_timeout_bounds_the_wait_to_start_and_no_more(open_engine, large):
    engine = open_engine(graphs.echo(), BATCHING)
    runner = Watched(engine, gate_open=False)

    async def scenario():
        started = send(engine, large(1, timeout=0.5))
        await runner.started()
        with pytest.raises(ExpiredError):
            await asyncio.wait_for(infer(engine, large(2, timeout=0.6)), 10)
        runner.gate.set()
        await started

    asyncio.run(scenario())
    assert callers(runner) == [1] * LARGE


@pytest.mark.parametrize("limit", [{"max_queue_requests": 8}, {"max_queue_bytes": 3 * LARGE * 16}], ids=str)
def test_those_in_line_count_against_the_queue_and_are_never_refused_later(open_engine, large, limit):
    engine = open_engine(graphs.echo(), BATCHING, **limit)

    async def scenario():
        return await asyncio.gather(*(infer(engine, large(caller)) for caller in range(10)), return_exceptions=True)

    kinds = [type(result) for result in asyncio.run(scenario())]
    admitted = kinds.count(list)
    assert 2 <= admitted < 8
    assert kinds == [list] * admitted + [OverloadedError] * (10 - admitted)


def test_many_short_lists_keep_the_queue_short_and_count_all_their_bytes(open_engine):
    engine = open_engine(graphs.echo(), BATCHING, max_queue_requests=30)
    runner, length = Watched(engine, gate_open=False), 3 * MAX_ROWS

    async def scenario():
        calls = [send(engine, items(caller, length)) for caller in range(10)]
        await runner.started()
        snapshot = engine.snapshot()
        runner.gate.set()
        assert [len(answers) for answers in await asyncio.gather(*calls)] == [length] * 10
        return snapshot

    snapshot = asyncio.run(scenario())
    assert (snapshot.queued_requests < length + 10, snapshot.queued_bytes >= 10 * length * 16) == (True, True)


def test_the_answers_of_many_items_are_bounded(open_engine, monkeypatch):
    engine = open_engine(graphs.echo(), BATCHING)
    monkeypatch.setattr(scatter, "MAX_ANSWER_BYTES", LARGE * 16)
    assert len(asyncio.run(infer(engine, items(1)))) == LARGE
    assert len(asyncio.run(infer(engine, rows(1, 2 * LARGE)))[0]["y"]) == 2 * LARGE
    with pytest.raises(TooLargeError, match="send fewer items"):
        asyncio.run(infer(engine, items(1, LARGE + 1)))
