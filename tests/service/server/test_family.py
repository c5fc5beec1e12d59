"""With workers it is still one server, whichever front a connection reaches."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import tritonclient.grpc as triton

from jitney.server import ports
from jitney.server.family.sizing import automatic_fronts, count_fronts
from jitney.settings import Settings
from jitney_runtime.core import cores
from jitney_runtime.core.errors import JitneyError
from tests.support import graphs
from tests.support.family import SEQUENCE, counter, fronts, has_ended, members, step
from tests.support.graphs import save
from tests.support.peers import collecting_spans
from tests.support.servers import JITNEY, body_of, post_bytes, run_jitney, serving, wait_for
from tests.support.traffic import added

GIB = 2**30
BODY = body_of({"x": np.zeros((1, 4), "f4")})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("family")
    for name in ("m", "counted", "leaving"):
        save(folder / name, graphs.plus(1))
    save(folder / "counter", counter(), SEQUENCE)
    for name, config in {"canary": "{version: 2, share: 0.5}", "shadow": "{version: 2}"}.items():
        for version in (1, 2):
            save(folder / name / str(version), graphs.plus(version))
        (folder / name / "model.yaml").write_text(f"{name}: {config}")
    return folder


@pytest.fixture(scope="module")
def server(folder):
    flags = ("--workers", 2, "--grpc-port", 0, "--admin-key", "admin", "--max-total-body-bytes", 100_000)
    with serving(folder, *flags) as started:
        yield started
        assert not [line for line in started.logs() if line["level"] == "error"]


@pytest.fixture(scope="module")
def both(server):
    return fronts(server)


def test_it_starts_as_one_server(server):
    assert sorted(each.cmdline()[-1] for each in members(server)) == ["engine", "front", "front"]
    assert (len(server.logs("listening")), server.stdout.count("Serving")) == (1, 1)
    has_runtime = ["onnxruntime" in Path(f"/proc/{each.pid}/maps").read_text() for each in members(server, "front")]
    assert has_runtime == [False, False]


def test_any_front_gives_the_totals(server, both):
    for front, count in zip(both, (3, 4), strict=True):
        assert [added(front, "counted") for _ in range(count)] == [1] * count
        assert front.post("counted", b"{").status == 400
    for front in both:
        assert front.metric("jitney_requests_total", model="counted", outcome="success") == 7
        assert front.metric("jitney_requests_total", model="counted", outcome="invalid") == 2
        assert front.metric("jitney_request_duration_seconds_count", model="counted") == 7
        assert front.metric("jitney_batch_size_rows_sum", model="counted") == 7
        stats = front.stats("counted")
        assert [stats["inference_stats"][name]["count"] for name in ("success", "fail")] == [7, 2]
    with triton.InferenceServerClient(server.grpc) as client:
        (stats,) = client.get_inference_statistics("counted").model_stats
    assert (stats.inference_count, stats.inference_stats.success.count, stats.inference_stats.fail.count) == (7, 7, 2)


def test_process_metrics_cover_the_family(server, both):
    family = [psutil.Process(server.process.pid), *members(server)]
    cpu_seconds = sum(sum(each.cpu_times()[:2]) for each in family)
    resident = sum(each.memory_info().rss for each in family)
    for front in both:
        assert front.metric("process_cpu_seconds_total") >= cpu_seconds - 1e-3
        assert front.metric("process_resident_memory_bytes") == pytest.approx(resident, rel=0.1)
        assert front.metric("process_start_time_seconds") == pytest.approx(family[0].create_time(), abs=2)


def test_a_sequence_goes_on_at_another_front(both):
    assert step(both[0], 7, sequence_start=True) == 1
    assert [step(front, 7) for front in (*both, *both)] == [2, 3, 4, 5]
    assert (step(both[0], 7, sequence_end=True), step(both[1], 7)) == (6, 400)


def test_every_front_knows_of_a_load_or_an_unload_once_it_is_answered(both):
    for one, other in (both, both[::-1]):
        assert one.admin("unload", "leaving").status == 200
        assert added(other, "leaving") == 404
        assert other.index()["leaving", "1"] in [("UNLOADING", ""), ("UNAVAILABLE", "unloaded")]
        assert other.admin("load", "leaving").status == 200
        assert added(one, "leaving") == 1
        assert one.admin("load", "absent").refuses("unknown model", 404)


def test_each_front_has_the_canary_and_the_shadow(server, both):
    for front in both:
        assert {added(front, "canary") for _ in range(40)} == {1, 2}
        assert {added(front, "shadow") for _ in range(5)} == {1}

    def offered():
        outcomes = ("disagreed", "skipped")
        return sum(server.metric("jitney_shadow_requests_total", model="shadow", outcome=each) for each in outcomes)

    wait_for(lambda: offered() == 10)


def test_fronts_share_the_budget_for_bodies(server):
    one, other = fronts(server)
    padded = post_bytes("m", post_bytes("m", BODY).partition(b"\r\n\r\n")[2].ljust(60_000))
    one.connection.sock.sendall(padded[:-1])
    wait_for(lambda: other.metric("jitney_body_bytes") == 59_999)
    other.connection.sock.sendall(padded[:-1])
    assert other.connection.sock.recv(12) == b"HTTP/1.1 503"
    for front in (one, other):
        front.connection.close()
    wait_for(lambda: server.metric("jitney_body_bytes") == 0)


@pytest.mark.parametrize(
    "workers", [pytest.param(0, marks=pytest.mark.slow), pytest.param(1, marks=pytest.mark.slow), 2]
)
def test_a_second_server_cannot_share_either_port(server, folder, workers):
    grpc_port = server.grpc.rpartition(":")[2]
    for flags in (("--port", server.port), ("--port", 0, "--grpc-port", grpc_port)):
        result = run_jitney("serve", folder / "m", "--workers", workers, *flags)
        assert (result.returncode, "cannot listen" in result.stderr, "Traceback" in result.stderr) == (1, True, False)


@pytest.mark.parametrize("second", [ports.listen, ports.reserve])
def test_a_port_is_held_before_any_front_listens(second):
    with ports.reserve("127.0.0.1", 0) as holder:
        with pytest.raises(JitneyError, match="cannot listen"):
            second(*holder.getsockname())
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(holder.getsockname())


@pytest.mark.slow
def test_sigterm_drains_every_front_and_flushes_its_spans(models):
    flags = ("--workers", 2, "--drain-seconds", 4, "--access-log")
    with (
        collecting_spans() as (address, spans),
        serving(models / "m", *flags, "--otlp-endpoint", address) as server,
    ):
        # During the drain a reply closes its connection, so each use has its own.
        probing, calling, idle, slow = (fronts(server) for _ in range(4))
        family = members(server)
        for front in slow:
            front.connection.sock.sendall(post_bytes("m", BODY)[:-1])
        for process in (server.process, *family):  # as an init system does
            process.send_signal(signal.SIGTERM)
        for front in probing:
            wait_for(lambda front=front: front.get("/v2/health/ready").status == 503)
        assert [added(front) for front in calling] == [1, 1]
        assert [front.connection.sock.recv(1) for front in idle] == [b""] * 2  # closed after the drain
        for front in slow:
            front.connection.sock.sendall(b"}")
        assert [front.connection.sock.recv(12) for front in slow] == [b"HTTP/1.1 200"] * 2
        assert server.process.wait(30) == 0
        assert (all(map(has_ended, family)), server.logs("process died")) == (True, [])
        assert len([line for line in server.logs() if line.get("status") == 200]) == 4
    assert [span.name for span in spans].count("run") == 4


@pytest.mark.slow
@pytest.mark.parametrize("is_starting", [False, True])
def test_nothing_outlives_a_killed_parent(models, is_starting):
    command = [*JITNEY, "serve", models / "m", "--port=0", "--workers=2", "--device=cpu", "--set=isolate=true"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            parent = psutil.Process(process.pid)
            if is_starting:
                wait_for(lambda: len(parent.children()) == 3)
            else:
                assert any("Serving" in line for line in process.stdout)
            family = parent.children(recursive=True)
            assert len(family) == (3 if is_starting else 4)
            for each in (parent, *family):
                assert "/dev/shm" not in Path(f"/proc/{each.pid}/maps").read_text()
                assert not [file for file in each.open_files() if file.path.startswith("/dev/shm")]
        finally:
            process.kill()
    wait_for(lambda: all(map(has_ended, family)))


@pytest.mark.slow
def test_ctrl_c_while_the_children_start_is_a_clean_stop(models):
    command = [*JITNEY, "serve", models / "m", "--port=0", "--workers=2", "--device=cpu"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        wait_for(lambda: len(psutil.Process(process.pid).children()) == 3)
        os.killpg(process.pid, signal.SIGINT)
        log = process.communicate(timeout=60)[1]
    assert (process.returncode, "Traceback" in log, "process died" in log) == (0, False, False), log


@pytest.mark.parametrize(
    ("usable_cores", "free_bytes", "has_gpu", "expected"),
    [
        (1, 64 * GIB, False, 0),
        (3, 64 * GIB, False, 0),
        (4, 64 * GIB, False, 2),
        (16, 64 * GIB, False, 8),
        (128, 64 * GIB, False, 8),
        (16, 3 * GIB, False, 3),
        (16, GIB // 2, False, 0),
        (1, GIB // 2, True, 1),
        (16, 64 * GIB, True, 8),
    ],
)
def test_auto_follows_the_cores_and_the_memory(usable_cores, free_bytes, has_gpu, expected):
    assert automatic_fronts(usable_cores, free_bytes, has_gpu) == expected


def test_auto_heeds_the_quota_the_threads_and_the_device(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(cores, "free_memory", lambda: 64 * GIB)
    monkeypatch.setattr(cores, "cpu_quota", lambda: 6.5)
    monkeypatch.setattr(cores, "gpu_is_present", lambda: True)
    cases = [{}, {"threads": 2}, {"threads": 2, "device": "auto"}, {"threads": 2, "device": "cuda:1"}, {"workers": 5}]
    assert [count_fronts(Settings(**{"workers": "auto", "device": "cpu"} | each)) for each in cases] == [3, 0, 1, 1, 5]
    monkeypatch.setattr(sys, "platform", "darwin")
    assert count_fronts(Settings(workers="auto")) == 0
    with pytest.raises(JitneyError, match="needs Linux"):
        count_fronts(Settings(workers=1))


@pytest.mark.parametrize("value", ["-1", "257", "1.5", "many"])
def test_a_bad_number_of_workers_gives_one_message(value):
    from jitney.cli.options import read_settings

    with pytest.raises(JitneyError) as caught:
        read_settings({"workers": value})
    expected = f'workers: expected auto or a number from 0 to 256, got "{value}" (from --workers or JITNEY_WORKERS)'
    assert str(caught.value) == expected


@pytest.mark.slow
@pytest.mark.parametrize("problem", ["absent", "broken", "key", "no tracing"])
def test_it_fails_to_start_as_one_process_does(tmp_path, models, problem):
    (tmp_path / "broken.onnx").touch()
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['opentelemetry.sdk'] = None")
    arguments = {
        "absent": [tmp_path / "absent.onnx"],
        "broken": [tmp_path / "broken.onnx"],
        "key": [models / "m", "--api-key-file", tmp_path / "absent"],
        "no tracing": [models / "m", "--otlp-endpoint", "http://127.0.0.1:1"],
    }[problem]
    variables = {"PYTHONPATH": str(tmp_path)} if problem == "no tracing" else {}
    alone, family = (run_jitney("serve", *arguments, "--port", 0, "--workers", each, **variables) for each in (0, 2))
    assert alone.returncode == family.returncode == 1
    assert alone.stderr.splitlines()[-1] == family.stderr.splitlines()[-1]
    assert ("Traceback" in family.stderr, "process died" in family.stderr) == (False, False)
