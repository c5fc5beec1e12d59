"""Runs that pass --max-run-seconds."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from jitney_runtime.core.errors import LoadError, RunStoppedError
from jitney_runtime.devices import watchdog
from jitney_runtime.devices.bounds import find_bounds
from jitney_runtime.devices.bucketed import Bucket, BucketedRunner
from jitney_runtime.devices.device import Cpu, CpuWorker
from jitney_runtime.devices.runners import PlainRunner
from jitney_runtime.devices.sessions import SessionSettings
from jitney_runtime.devices.sharing import Around
from jitney_runtime.graph.files import Graph
from jitney_runtime.graph.signature import read_signature
from tests.support import graphs
from tests.support.engines import together
from tests.support.graphs import graph, noise, save
from tests.support.servers import body_of, post_bytes, serving, wait_for

FOR_EVER = 10**15
BUSY = Graph(graphs.busy(), Path("busy.onnx"), rewritten=True)


def looping(steps):
    return graph(
        f"""(float[N, 1] x) => (float[N, 1] y) {{
            top = ReduceMax<keepdims = 0>(x)  is_mark = Equal(top, mark)  steps = Where(is_mark, for_ever, {steps})
            y = Loop(steps, "", x) <body = step (int64 i, bool go, float[N, 1] sum) => (bool on, float[N, 1] more) {{
                on = Identity(go)  more = Add(sum, one)
            }}>
        }}""",
        mark=12345.0,
        for_ever=FOR_EVER,
        once=1,
        one=1.0,
    )


def steps(count):
    return {"steps": np.array(count)}


def busy_runner(device, limit, **more):
    return PlainRunner(BUSY, read_signature(BUSY.proto), device, SessionSettings(max_run_seconds=limit), **more)


def test_the_caller_gets_an_error_and_the_next_is_served(tmp_path, lane):
    with serving(save(tmp_path / "m", graphs.busy()), "--max-run-seconds", 0.5, *lane) as server:
        runaway, behind = (server.connect().send(post_bytes("m", body_of(steps(each)))) for each in (FOR_EVER, 3))
        assert runaway.receive().refuses("stopped after 0.5 s, the limit that --max-run-seconds sets", 500)
        assert behind.receive().outputs["y"] == server.infer("m", steps(3))["y"] == 3
        assert server.get("/v2/health/live").status == server.get("/v2/health/ready").status == 200


def test_its_neighbours_in_the_batch_get_their_answers(open_engine):
    config = {"batching": {"enabled": True, "max_rows": 8}}
    engine = open_engine(looping("once"), config, max_run_seconds=0.3)
    results = together(engine, [{"x": np.float32([[value]])} for value in (0, 1, 12345, 3, 4, 5, 6, 7)])
    assert isinstance(results.pop(2), RunStoppedError)
    assert [each["y"].item() for each in results] == [1, 2, 4, 5, 6, 7, 8]


def test_a_model_that_waits_behind_stopped_runs_is_not_stuck(open_engine):
    engines = [open_engine(graphs.busy(), device="cpu:0", max_run_seconds=0.3) for _ in range(4)]
    with ThreadPoolExecutor(4) as callers:
        results = list(callers.map(lambda engine: together(engine, [steps(FOR_EVER)])[0], engines))
    assert [type(each) for each in results] == [RunStoppedError] * 4


def test_the_wait_for_a_shared_device_is_not_timed():
    device = CpuWorker(0)
    patient, hasty = busy_runner(device, 1), busy_runner(device, 0.3)
    with ThreadPoolExecutor(1) as other:
        runaway = other.submit(patient.run, steps(FOR_EVER))
        wait_for(lambda: watchdog._running)
        assert hasty.run(steps(3))["y"] == 3
        assert isinstance(runaway.exception(), RunStoppedError)


def test_a_run_in_a_bucket_is_stopped():
    model, good, bad = looping("once"), {"x": np.float32([[1], [2]])}, {"x": np.float32([[12345]])}
    settings = SessionSettings(max_run_seconds=0.2)
    plain = PlainRunner(Graph(model, Path("model.onnx"), True), read_signature(model), Cpu(), settings)
    bucket = Bucket(2, {"x": (2, 1)}, {"y": (2, 1)}, lambda: good)
    bucketed = BucketedRunner(plain, plain, {"x": 0}, {"y": 0}, [bucket], cuda_graphs=False)
    with pytest.raises(RunStoppedError):
        bucketed.run(bad)
    for _ in range(bucketed.depth):
        assert bucketed.run(good)["y"].tolist() == [[2], [3]]


def test_a_chain_of_sessions_is_stopped():
    before = Graph(graph("(int64 n) => (int64 steps) { steps = Abs(n) }"), Path("before.onnx"), rewritten=True)
    around = Around(before, BUSY, None, busy_runner(Cpu(), 0.2))
    chain = busy_runner(Cpu(), 0.2, open_session=around.open_edited)
    with pytest.raises(RunStoppedError):
        chain.run({"n": np.array(FOR_EVER)})
    assert chain.run({"n": np.array(-3)})["y"] == 3


def test_an_index_check_is_stopped(monkeypatch):
    monkeypatch.setattr(watchdog, "SCAN_SECONDS", 0.001)
    sums = " ".join(f"at{each + 1} = CumSum(at{each}, zero)" for each in range(500))
    text = f"(int64 n) => (float[M] y) {{ at0 = Range(zero, n, one)  {sums}  y = Gather(table, at500) }}"
    model = graph(text, table=noise(9), zero=0, one=1)
    (bound,) = find_bounds(Graph(model, Path("model.onnx")), read_signature(model), max_run_seconds=0.05).checked
    with pytest.raises(RunStoppedError):
        bound.check({"n": np.array(10**7)})


def test_a_stop_that_comes_too_late_touches_no_later_run():
    runs = watchdog.TimedRuns(Cpu(), 0.1, watchdog.RunOptions)
    assert runs.run(lambda _, __, options: wait_for(lambda: options.terminate), None, None)
    assert not runs.run(lambda _, __, options: options.terminate, None, None)


def test_the_watchdog_ends_when_idle_and_comes_back(monkeypatch):
    monkeypatch.setattr(watchdog, "IDLE_SECONDS", 0.1)
    runner = busy_runner(Cpu(), 0.2)
    for _ in range(2):
        started = time.monotonic()
        with pytest.raises(RunStoppedError):
            runner.run(steps(FOR_EVER))
        assert time.monotonic() - started >= 0.2
        wait_for(lambda: not watchdog._is_watching)


def test_a_stopped_trial_is_not_tried_again(open_engine):
    with pytest.raises(LoadError) as raised:
        open_engine(looping("for_ever"), max_run_seconds=0.2)
    assert raised.type is LoadError  # a LoadLaterError would be


def test_a_model_whose_trial_never_ends_fails_and_the_rest_load(tmp_path):
    save(tmp_path / "a", looping("for_ever"))
    save(tmp_path / "b", graphs.echo())
    with serving(tmp_path, "--max-run-seconds", 0.3) as server:
        assert server.infer("b", {"x": noise(1, 4)})["y"].shape == (1, 4)
        assert server.post("a", {}).refuses("a trial run was stopped after 0.3 s", 503)
        assert server.get("/v2/health/live").status == 200


def deaf():
    """Its Loop has no node at which to stop."""
    return graph(
        """(float[N, 1] x) => (float[N, 1] y) {
            y = Loop(for_ever, "", x)
                <body = step (int64 i, bool go, float[N, 1] same) => (bool go, float[N, 1] same) {}>
        }""",
        for_ever=FOR_EVER,
    )


def slow_to_fold():
    return graph(
        """(float[N] x) => (float[N] y) {
            plane = ConstantOfShape(size)  pooled = MaxPool<kernel_shape = [999, 999], dilations = [2, 2]>(plane)
            top = ReduceMax<keepdims = 0>(pooled)  y = Add(x, top)
        }""",
        size=[1, 1, 3000, 3000],
    )


@pytest.mark.parametrize(
    ("stuck", "words"),
    [
        (deaf, "a trial run passed 0.5 s"),
        pytest.param(slow_to_fold, "still working out the graph's constants after 0.5 s", marks=pytest.mark.slow),
    ],
)
def test_a_load_that_cannot_be_stopped_fails_and_the_rest_load(tmp_path, stuck, words):
    save(tmp_path / "a", stuck())
    save(tmp_path / "b", graphs.echo())
    with serving(tmp_path, "--max-run-seconds", 0.5) as server:
        assert server.infer("b", {"x": noise(1, 4)})["y"].shape == (1, 4)
        assert server.post("a", {}).refuses(words, 503)
        assert server.get("/v2/health/live").status == 200


@pytest.mark.slow
@pytest.mark.parametrize(("workers", "reason"), [(0, "cpu:0 is held by a run that could not be stopped"), (2, "")])
def test_a_load_that_is_stuck_on_a_shared_device_hangs_no_other(tmp_path, workers, reason):
    save(tmp_path / "a", deaf())
    save(tmp_path / "b", graphs.echo())
    with serving(
        tmp_path, "--max-run-seconds", 0.5, "--workers", workers, "--watch", device="cpu:0", wait=False
    ) as server:
        wanted = "model ready" if workers else "model unavailable"
        (line,) = wait_for(lambda: [each for each in server.logs(wanted) if each["model"] == "b"], 60)
        assert line.get("error", "").partition(";")[0] == reason


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("stuck", [deaf, slow_to_fold])
def test_sigterm_ends_a_server_whose_load_is_stuck(tmp_path, stuck, workers):
    save(tmp_path / "a", graphs.echo())
    save(tmp_path / "b", stuck())
    with serving(tmp_path, "--workers", workers, "--drain-seconds", 0, "--shutdown-seconds", 5, wait=False) as server:
        wait_for(lambda: server.logs("model ready") and server.logs("listening"))
        time.sleep(0.5)
        server.process.terminate()
        assert server.process.wait(5) == 0
