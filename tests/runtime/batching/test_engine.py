import asyncio
import threading
from unittest.mock import Mock

import numpy as np
import pytest

from jitney_runtime import DeviceError, ExpiredError, InvalidRequestError, JitneyError, OverloadedError, load_model
from jitney_runtime.batching import batcher
from jitney_runtime.core.request import Request
from tests.support import graphs
from tests.support.engines import Watched, answer_of, together
from tests.support.graphs import assert_same, graph, noise, save, solo
from tests.support.servers import wait_for

# The sum hides the index from the range check, so a bad one fails only when it runs.
SHIFTED_LOOKUP = graph(
    "(int64[N, 1] ids) => (float[N, 1] y) { at = Add(ids, zero)  y = Gather(table, at) }", zero=0, table=noise(100)
)


def row(value=0):
    return {"x": np.full((1, 4), value, np.float32)}


def test_the_library_batches_concurrent_calls(tmp_path):
    async def call(model):
        return await asyncio.gather(*(model.infer({"x": noise(2, 4, seed=seed)}) for seed in range(5)))

    with load_model(save(tmp_path / "mlp", graphs.mlp()), device="cpu", threads=1) as model:
        assert model.name == "mlp"
        for _ in range(2):
            for seed, answer in enumerate(asyncio.run(call(model))):
                assert_same(answer, solo(graphs.mlp())({"x": noise(2, 4, seed=seed)}))
        with pytest.raises(InvalidRequestError, match="takes FP32, got FP64"):
            asyncio.run(model.infer({"x": np.ones((1, 4))}))
    with pytest.raises(JitneyError, match="closed"):
        asyncio.run(model.infer(row()))


def test_the_library_takes_text_as_str_only(tmp_path):
    with load_model(save(tmp_path / "text", graphs.echo("BYTES", "[N]")), device="cpu") as model:
        assert asyncio.run(model.infer({"x": ["a\0b\0"]}))["y"].tolist() == ["a\0b\0"]
        with pytest.raises(InvalidRequestError, match="got bytes"):
            asyncio.run(model.infer({"x": [b"abc"]}))


def test_an_idle_model_has_no_thread(tmp_path):
    with load_model(save(tmp_path / "busy", graphs.busy()), device="cpu") as model:
        asyncio.run(model.infer({"steps": np.array(10)}))
        assert any(thread.name == "jitney-work" for thread in threading.enumerate())
        wait_for(lambda: all(thread.name != "jitney-work" for thread in threading.enumerate()))


def test_no_run_exceeds_the_limit_and_a_large_request_is_split_and_rejoined(open_engine):
    engine = open_engine(graphs.mlp(), {"batching": {"max_rows": 8}})
    runner, requests = Watched(engine), [{"x": noise(rows, 4, seed=seed)} for seed, rows in enumerate([20, 7, 7, 6])]
    for inputs, answer in zip(requests, together(engine, requests), strict=True):
        assert_same(answer, solo(graphs.mlp())(inputs))
    assert [rows for rows, _ in runner.shapes("x")] == [8, 7, 7, 6, 8, 4]


def test_inputs_with_no_batch_axis_batch_only_when_equal(open_engine):
    engine = open_engine(graph("(float[N, 4] x, float limit) => (bool[N, 4] y) { y = Greater(x, limit) }"))
    runner = Watched(engine)
    answers = together(engine, [row(0.5) | {"limit": np.array(limit, "f4")} for limit in (0.1, 0.9, 0.1, 0.9, 0.1)])
    assert [answer["y"].all() for answer in answers] == [True, False, True, False, True]
    assert runner.shapes("x") == [(3, 4), (2, 4)]


def test_requests_that_the_verdict_does_not_cover_run_alone(open_engine):
    model = graph("(float[N, 4] x, float[M, 4] z, float[4] by) => (float[N, 4] y) { y = Sum(x, z, by) }", by=noise(4))
    plain = {"x": noise(1, 4), "z": noise(1, 4, seed=1)}
    requests = [plain, plain | {"x": noise(3, 4)}, plain | {"by": noise(4, seed=2)}, plain]
    requests.append({"x": noise(0, 4), "z": noise(0, 4)})
    engine = open_engine(model)
    runner = Watched(engine)
    for inputs, answer in zip(requests, together(engine, requests), strict=True):
        assert_same(answer, solo(model)(inputs))
    assert [rows for rows, _ in runner.shapes("x")] == [2, 3, 1, 0]


@pytest.mark.parametrize(("bad", "most_runs"), [({11}, 11), ({0, 31}, 19), (set(range(32)), 63)])
def test_a_bad_request_fails_alone_at_a_bounded_cost(open_engine, bad, most_runs):
    engine = open_engine(SHIFTED_LOOKUP)
    runner, ids = Watched(engine), [5000 + index if index in bad else index for index in range(32)]
    for index, result in zip(ids, together(engine, [{"ids": np.array([[index]])} for index in ids]), strict=True):
        if index < 100:
            assert result["y"].item() == noise(100)[index]
        else:
            assert isinstance(result, InvalidRequestError)
            assert [other for other in ids if other >= 100 and str(other) in str(result)] == [index]
            assert "onnxruntime_src" not in str(result)
    assert len(runner.runs) <= most_runs


def test_a_bad_piece_fails_its_whole_request(open_engine):
    engine = open_engine(SHIFTED_LOOKUP, {"batching": {"max_rows": 2}})
    (result,) = together(engine, [{"ids": np.array([[1], [2], [3], [5000], [4]])}])
    assert (type(result), "5000" in str(result)) == (InvalidRequestError, True)


def test_an_output_without_the_batchs_rows_is_never_cut_up(open_engine):
    model = graph(
        """(float[N, 4] x) => (float[N, 4] y) {
            top = ReduceMax<keepdims = 0>(x, at1)  ok = Less(top, rare)  y = Compress<axis = 0>(x, ok)
        }""",
        at1=[1],
        rare=100.0,
    )
    answers = together(open_engine(model, {"batching": {"enabled": True}}), [row(1), row(500), row(2)])
    assert [answer["y"][:, 0].tolist() for answer in answers] == [[1], [], [2]]


def test_a_lost_device_is_not_retried(open_engine):
    engine = open_engine(graphs.mlp())
    runner = Watched(engine)
    runner.inner.session = Mock(run=Mock(side_effect=RuntimeError("CUDNN_FE failure 11")))
    runner.inner.device.check = Mock(side_effect=DeviceError("still broken"))
    assert [type(result) for result in together(engine, [row()] * 4)] == [DeviceError] * 4
    assert len(runner.runs) == 1


@pytest.mark.parametrize("is_inline", [False, True])
def test_callbacks_run_once_on_the_loop_and_not_after_cancel_or_inside_submit(open_engine, is_inline):
    engine = open_engine(graphs.echo())
    engine.batcher.may_run_inline = is_inline
    heard, tickets = [], []

    def on_done(places, results):
        heard.append((results[0][0]["y"][0, 0], threading.current_thread()))
        if len(heard) == 1:
            tickets[0].cancel(2)
            raise RuntimeError("a caller's own fault")

    async def scenario():
        tickets.append(engine.submit([Request([row(value)]) for value in range(5)], on_done))
        tickets[0].cancel(4)
        assert not heard
        await answer_of(engine, row())
        tickets[0].cancel(0)

    asyncio.run(scenario())
    assert heard == [(value, threading.current_thread()) for value in (0, 1, 3)]


def test_waiting_requests_are_refused_expired_cancelled_or_run_by_priority(open_engine):
    engine = open_engine(graphs.echo(), {"batching": {"max_rows": 1}}, max_queue_rows=4)
    runner = Watched(engine, gate_open=False)

    async def scenario():
        first = asyncio.ensure_future(answer_of(engine, row(0)))
        await runner.started()
        requests = [
            Request([row(1)]),
            Request([row(2)], priority=1),
            Request([row(3)]),
            Request([row(4)], timeout=0.05),
        ]
        ordinary, urgent, dropped, late = (asyncio.ensure_future(answer_of(engine, each)) for each in requests)
        await asyncio.sleep(0)
        with pytest.raises(OverloadedError):
            await answer_of(engine, row(5))
        with pytest.raises(ExpiredError):
            await late
        dropped.cancel()
        await asyncio.sleep(0)
        runner.gate.set()
        await asyncio.gather(first, ordinary, urgent)

    asyncio.run(scenario())
    assert [inputs["x"][0, 0] for inputs in runner.runs] == [0, 2, 1]


def test_text_counts_against_the_queues_bytes(open_engine):
    engine = open_engine(graphs.echo("BYTES", "[N]"), max_queue_bytes=1000)
    results = together(engine, [{"x": np.array(["a" * 2000], object)}] * 2)
    assert [type(result) for result in results] == [dict, OverloadedError]


def test_only_steady_models_run_on_the_loop_and_one_overrun_ends_that(open_engine, monkeypatch):
    unsteady = [graphs.busy(), graphs.echo("FP32", "[N, M]"), graphs.echo("BYTES")]
    assert [open_engine(model).batcher.may_run_inline for model in unsteady] == [False] * 3
    engine = open_engine(graphs.mlp())
    together(engine, [row()])
    assert engine.batcher.may_run_inline
    monkeypatch.setattr(batcher, "INLINE_OVERRUN_SECONDS", -1)
    together(engine, [row()])
    assert not engine.batcher.may_run_inline
