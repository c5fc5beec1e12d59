"""A stack's callers each end once, with their own result, whoever else leaves or fails."""

import asyncio

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jitney_runtime.core.errors import InvalidRequestError, NotReadyError, OverloadedError
from jitney_runtime.core.request import Request, Stack, StackedAnswers
from tests.support import graphs
from tests.support.engines import Watched, loaded

DIVIDE = graphs.graph("(int64[N, 1] x) => (int64[N, 1] y) { y = Div(k, x) }", k=10**6)
BATCHING = {"batching": {"max_rows": 16}}


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stacks")
    graphs.save(folder / "m", DIVIDE, BATCHING)
    (engine,) = loaded(folder).engines
    yield engine
    engine.close()


class Submitted:
    def __init__(self, engine, values, rows=1, name="x"):
        self.results, self.kinds = [], set()
        stacked = np.repeat(np.array(values).reshape(len(values), 1, -1), rows, axis=1)
        self.ticket = engine.submit(Stack({name: stacked}, len(values)), self._on_done)

    def _on_done(self, places, results):
        self.kinds.add(type(results))
        for place, result in zip(places, results, strict=True):
            self.results.append((place, type(result) if isinstance(result, Exception) else result[0]["y"].tolist()))


async def drained(engine):
    async with asyncio.timeout(30):
        while (found := engine.snapshot()).queued_requests or found.running_batches:
            await asyncio.sleep(0.001)
    assert (found.queued_rows, found.queued_bytes) == (0, 0)


@given(
    st.lists(st.integers(0, 9), min_size=1, max_size=24),
    st.integers(1, 3),
    st.lists(st.lists(st.integers(0, 23), max_size=5), min_size=1, max_size=6),
    st.booleans(),
)
def test_each_caller_ends_once_with_its_own_result(engine, divisors, rows, leaving_each_turn, is_inline):
    engine.batcher.may_run_inline = is_inline

    async def run():
        submitted, dropped = Submitted(engine, divisors, rows), set()
        for turn, leaving in enumerate(leaving_each_turn):
            for place in (each % len(divisors) for each in leaving):
                dropped |= {place} - dict(submitted.results).keys()
                submitted.ticket.cancel(place)
            if not turn:
                found, left = engine.snapshot(), len(divisors) - len(dropped)
                assert (found.queued_requests, found.queued_rows, found.queued_bytes) == (
                    left,
                    left * rows,
                    left * rows * 8,
                )
            await asyncio.sleep(0)
        await drained(engine)
        return submitted.results, dropped

    results, dropped = asyncio.run(run())
    expected = [[[10**6 // each]] * rows if each else InvalidRequestError for each in divisors]
    assert sorted(results, key=lambda each: each[0]) == [each for each in enumerate(expected) if each[0] not in dropped]


def submitted_and_drained(engine, *arguments, **options):
    async def run():
        submitted = Submitted(engine, *arguments, **options)
        await drained(engine)
        return submitted

    return asyncio.run(run())


def test_a_stack_is_answered_as_stacks_in_batches_within_the_limit(open_engine):
    watched = Watched(engine := open_engine(DIVIDE, BATCHING))
    assert submitted_and_drained(engine, range(1, 41)).kinds == {StackedAnswers}
    assert watched.shapes("x") == [(16, 1), (16, 1), (8, 1)]


def test_an_index_out_of_range_is_refused_to_its_own_caller(open_engine):
    results = dict(submitted_and_drained(open_engine(graphs.lookup()), [[1, 2], [3, 10], [4, 5]], name="ids").results)
    table = graphs.noise(10, 3)
    assert results == {0: [table[[1, 2]].tolist()], 1: InvalidRequestError, 2: [table[[4, 5]].tolist()]}


@pytest.mark.parametrize("rows", [1, 2, 4])
@pytest.mark.parametrize("config", [None, BATCHING])
def test_rows_that_add_up_to_a_declared_size_are_judged_one_request_at_a_time(open_engine, rows, config):
    engine = open_engine(graphs.echo("INT64", "[4, 1]"), config)

    async def alone():
        results = []
        engine.submit([Request([{"x": np.full((rows, 1), 7)}])], lambda _, found: results.extend(found))
        await drained(engine)
        return type(results[0]) if isinstance(results[0], Exception) else results[0][0]["y"].tolist()

    found = submitted_and_drained(engine, [7] * (4 // rows), rows).results
    assert found == list(enumerate([asyncio.run(alone())] * (4 // rows)))


@pytest.mark.parametrize("limit", [{"max_queue_requests": 5}, {"max_queue_rows": 5}, {"max_queue_bytes": 40}])
def test_the_queues_limits_admit_as_many_as_one_by_one(open_engine, limit):
    results = dict(submitted_and_drained(open_engine(DIVIDE, BATCHING, **limit), [1] * 8).results)
    assert results == dict(enumerate([[[10**6]]] * 5 + [OverloadedError] * 3))


def test_a_model_that_closes_gives_nobody_a_neighbours_error(open_engine):
    watched = Watched(engine := open_engine(DIVIDE, BATCHING), gate_open=False)

    async def run():
        submitted = Submitted(engine, [1, 0, 2, 4] + [5] * 16)
        await watched.started()
        watched.gate.set()
        engine.close()
        await drained(engine)
        return dict(submitted.results)

    assert asyncio.run(run()) == dict(enumerate([NotReadyError] * 20))
