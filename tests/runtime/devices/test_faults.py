"""Several devices, memory and faults. cpu:0 and cpu:1 stand for devices."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support import faulty_server as faults
from tests.support import graphs
from tests.support.graphs import save
from tests.support.servers import body_of, post_bytes, serving, wait_for

FAULTY = [sys.executable, faults.__file__]
SECRET = 31337


def rows(mark, count=1):
    return {"x": np.tile(np.array([mark, SECRET, 0, 0], np.float32), (count, 1))}


def send(server, model, mark):
    return server.connect().send(post_bytes(model, body_of(rows(mark))))


def queued(server, model, count):
    wait_for(lambda: server.metric("jitney_queue_requests", model=model) == count)


def running(server, model, count=1):
    wait_for(lambda: server.metric("jitney_running_batches", model=model) == count)


@pytest.fixture
def folder(tmp_path):
    for name, device in {"a": "cpu:0", "b": "cpu:0", "both": ["cpu:0", "cpu:1"], "twice": ["cpu:1", "cpu:1"]}.items():
        save(tmp_path / "models" / name, graphs.echo(), {"device": device, "batching": {"max_rows": 16}})
    return tmp_path / "models"


def test_instances_run_at_once_from_one_queue(folder, lane):
    with serving(folder, *lane, command=FAULTY) as server:
        for model in ("both", "twice"):
            slow = send(server, model, faults.SLOW)
            running(server, model)
            assert server.infer(model, rows(1))["y"][0, 0] == 1
            assert server.metric("jitney_running_batches", model=model) == 1  # the slow one has not finished
            assert slow.receive().status == 200
            with ThreadPoolExecutor(16) as clients:
                answers = list(
                    clients.map(lambda mark, name=model: server.infer(name, rows(mark))["y"][0, 0], range(200))
                )
            assert answers == list(range(200))


def test_models_that_share_a_device_take_turns(folder, lane):
    with serving(folder, *lane, command=FAULTY) as server:
        backlog = [server.connect().send(post_bytes("a", body_of(rows(faults.SLOW, 16)))) for _ in range(6)]
        queued(server, "a", 5)
        assert server.infer("b", rows(1))["y"][0, 0] == 1
        assert server.metric("jitney_queue_requests", model="a") >= 3  # it did not wait for the backlog
        for connection in backlog:
            connection.close()


def test_out_of_memory_halves_the_batch_lowers_the_limit_and_leaves_a_report(folder, lane, tmp_path):
    reports = tmp_path / "reports"
    reports.mkdir()
    for number in range(15):
        (reports / f"out-of-memory-2001{number:02}.json").touch()
    with serving(folder, "--report-folder", reports, *lane, command=FAULTY) as server:
        assert server.post("b", body_of(rows(faults.NO_MEMORY, 3))).refuses("not enough memory", 503)
        (report,) = [json.loads(text) for path in reports.iterdir() if (text := path.read_text())]
        assert (report["model"], report["batch"]["shapes"], len(list(reports.iterdir()))) == ("b", [{"x": [3, 4]}], 10)
        assert (len(report["models"]), report["settings"]["device"], str(SECRET) in str(report["batch"])) == (
            4,
            "cpu",
            False,
        )

        inputs = rows(faults.NO_MEMORY_OVER_4_ROWS, 16)
        inputs["x"][:, 2] = range(16)
        for _ in range(2):
            assert (server.infer("a", inputs)["y"] == inputs["x"]).all()
        for name, runs in (("a", 4), ("b", 1)):
            before = server.stats(name)["execution_count"]
            server.infer(name, rows(1, 16))
            assert server.stats(name)["execution_count"] == before + runs
        assert server.get("/v2/health/ready").status == 200


def test_a_cuda_error_that_passes_fails_one_request(folder, lane):
    with serving(folder / "a", *lane, command=FAULTY) as server:
        first = send(server, "a", faults.SLOW)
        running(server, "a")
        batch = [send(server, "a", mark) for mark in (1, faults.CUDA_ONCE, 2)]
        assert [each.receive().status for each in (first, *batch)] == [200, 200, 500, 200]
        assert server.get("/v2/health/live").status == 200


@pytest.mark.parametrize(
    ("mark", "cause"), [(faults.CUDA_FOR_GOOD, "failed for good"), (faults.DIE, "worker died"), (faults.HANG, "stuck")]
)
def test_a_lasting_fault_answers_everyone_and_fails_liveness(folder, lane, mark, cause):
    with serving(folder / "a", folder / "twice", "--max-run-seconds", 1, *lane, command=FAULTY) as server:
        culprit = send(server, "a", mark)
        running(server, "a")
        waiting = [send(server, "a", 1) for _ in range(3)]
        assert [each.receive().status for each in (culprit, *waiting)] == [500, 503, 503, 503]
        paths = ("health/live", "health/ready", "models/a/ready", "models/twice/ready")
        assert [server.get(f"/v2/{path}").status for path in paths] == [503, 503, 503, 200]
        assert server.post("a", body_of(rows(1))).refuses("needs a restart", 503)
        assert server.metric("jitney_model_state", model="a", state="unavailable") == 1
        assert cause in server.logs("model failed")[0]["error"]


def test_a_model_that_does_not_fit_is_refused_with_both_figures_and_the_rest_serve(tmp_path, lane):
    save(tmp_path / "small", graphs.echo())
    with (tmp_path / "huge.onnx").open("wb") as sparse_file:
        sparse_file.truncate(2**41)
    with serving(tmp_path, *lane) as server:
        refusal = server.post("huge", {})
        assert refusal.refuses("needs 4,194,304 MiB beside a reserve of 64 MiB", 503)
        assert refusal.error.endswith("MiB is free")
        assert server.infer("small", rows(1))["y"][0, 0] == 1
