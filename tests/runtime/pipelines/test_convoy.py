import asyncio

import numpy as np
import pytest

from jitney_runtime.core.request import Stack, StackedAnswers
from tests.support import graphs
from tests.support.engines import Watched, loaded, together, until
from tests.support.graphs import assert_same, graph, save

# It also takes `x`, which has to stay with its own caller past the first two steps.
SCALE = graph(
    """(float[N, 2, 3] y, float[N, 2] x) => (float[N, 2, 3] z) <int64[1] last = {2}> {
        each = Unsqueeze(x, last)
        z = Mul(y, each)
    }"""
)
PIPELINES = {
    "chain": "[{model: to_ids}, {model: lookup}, {model: scale}]",
    "fork": "[{model: to_ids}, {model: to_ids, name: again, outputs: {ids: more}}]",
}


@pytest.fixture
def engines(tmp_path):
    # Batches of different sizes part a stack at different places.
    for name, model, rows in [("to_ids", graphs.to_ids(), 32), ("lookup", graphs.lookup(), 24), ("scale", SCALE, 16)]:
        save(tmp_path / name, model, {"batching": {"max_rows": rows}})
    for name, steps in PIPELINES.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "model.yaml").write_text(f"pipeline: {steps}")
    found = {engine.description.name: engine for engine in loaded(tmp_path).engines}
    yield found
    for engine in found.values():
        engine.close()


def test_only_a_chain_takes_stacks(engines):
    assert [engines[name].description.takes_stacks for name in PIPELINES] == [True, False]


@pytest.mark.parametrize("seed", range(8))
def test_each_caller_of_a_stack_gets_and_counts_what_it_would_alone(engines, seed):
    random, chain = np.random.default_rng(seed), engines["chain"]
    callers, rows = int(random.integers(20, 60)), 1 + seed % 2
    x = random.uniform(0, 10, (callers, rows, 2)).astype("f4")
    bad = random.choice(callers, seed // 2, replace=False)
    x[bad, 0, 0] = 99
    heard, kinds = [], set()

    def on_done(places, results):
        heard.extend(zip(places, results, strict=True))
        kinds.add(type(results))

    def counts():
        stats = {name: engines[name].snapshot().stats for name in ("chain", "to_ids", "lookup", "scale")}
        return np.array([(s.as_step.successes, s.as_step.failures, s.per_request.count) for s in stats.values()])

    async def scenario():
        chain.submit(Stack({"x": x}, callers), on_done)
        await until(lambda: len(heard) >= callers)

    asyncio.run(scenario())
    counted, alone = counts(), together(chain, [{"x": each} for each in x])
    assert sorted(place for place, _ in heard) == list(range(callers))
    assert StackedAnswers in kinds
    for place, result in heard:
        if place in bad:
            assert (type(result), str(result)) == (type(alone[place]), str(alone[place]))
            assert str(result).startswith('step "lookup"')
        else:
            assert_same(result[0], alone[place])
    np.testing.assert_array_equal(counts(), 2 * counted)


def test_a_caller_who_leaves_at_a_later_step_goes_no_further(engines):
    chain, held, last = engines["chain"], Watched(engines["lookup"], gate_open=False), Watched(engines["scale"])
    heard = []

    async def scenario():
        ticket = chain.submit(Stack({"x": np.ones((10, 1, 2), "f4")}, 10), lambda places, _: heard.extend(places))
        await held.started()
        ticket.cancel(3)
        held.gate.set()
        await until(lambda: len(heard) >= 9)

    asyncio.run(scenario())
    assert sorted(heard) == [0, 1, 2, 4, 5, 6, 7, 8, 9]
    assert sum(shape[0] for shape in last.shapes("x")) == 9
