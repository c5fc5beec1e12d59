"""The harness's own logic, against small servers made here."""

import json
import os
import shutil
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest

from benchmarks import open_loop, processes, report, servers, workloads, wrk
from benchmarks.bare import Bare
from benchmarks.comparison import Plan, turns
from benchmarks.peers.json_model import JsonModel
from benchmarks.results import Figure, against


class EchoStatus(BaseHTTPRequestHandler):
    """Answers with the status in the body, and hangs up on 0."""

    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        status = int(self.rfile.read(int(self.headers["Content-Length"])))
        self.close_connection = not status
        if status:
            self.wfile.write(b"HTTP/1.1 %d Echo\r\nContent-Length: 2\r\n\r\n{}" % status)


@pytest.fixture
def port() -> Iterator[int]:
    with ThreadingHTTPServer(("127.0.0.1", 0), EchoStatus) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server.server_port
        server.shutdown()


def test_models_and_requests_are_seeded(tmp_path: Path) -> None:
    first = workloads.small_mlp(tmp_path)
    weights = first.model.read_bytes()
    second = workloads.small_mlp(tmp_path)
    assert (second.model.read_bytes(), second.bodies()) == (weights, first.bodies())


def test_sentence_lengths_are_log_normal_around_14() -> None:
    logs = np.log([request["input_ids"].shape[1] for request in workloads.sentences()])
    assert np.exp(logs.mean()) == pytest.approx(14, abs=1)
    assert logs.std() == pytest.approx(0.6, abs=0.05)


def test_the_check_passes_batched_answers_and_catches_swapped_ones(tmp_path: Path) -> None:
    workload = workloads.small_mlp(tmp_path)
    replies = [httpx.Response(200, content=body) for body in JsonModel(str(workload.model)).answer(workload.bodies())]
    first, second = map(Bare(workload).answer, workload.requests[:2])
    assert servers.difference(replies[0], first) == servers.difference(replies[1], second) == ""
    assert 'output "y" is off' in servers.difference(replies[0], second)
    assert "of shape [10]" in servers.difference(replies[0], {"y": first["y"][0]})
    assert "status 503" in servers.difference(httpx.Response(503), first)


def test_rounds_alternate() -> None:
    assert "".join(turns(["a", "b", "c"], rounds=3)) == "abccbaabc"


@pytest.mark.parametrize(
    ("ours", "verdict"),
    [
        (Figure("req/s", [1, 90, 91]), "met"),
        (Figure("req/s", [88, 89, 900]), "missed"),
        (Figure("req/s", [900], non_200=1), "void: requests failed"),
    ],
)
def test_verdicts_use_medians_of_clean_runs(ours: Figure, verdict: str, capsys: pytest.CaptureFixture[str]) -> None:
    results = {"work": against({"jitney": ours, "mosec": Figure("req/s", [100])}, "mosec", ">=", 0.9)}
    saved = json.loads(report.to_json(Plan(["jitney", "mosec"], 1, 1, 1), results))
    assert [target["verdict"] for target in saved["works"]["work"]["targets"]] == [verdict]
    report.print_tables(results)
    assert f"| {verdict} " in capsys.readouterr().out


def test_no_verdict_without_the_peer() -> None:
    assert against({"jitney": Figure("req/s", [1])}, "mosec", ">=", 1).targets == []


@pytest.mark.skipif(not shutil.which("wrk"), reason="wrk is not installed")
def test_wrk_counts_only_200s(port: int) -> None:
    failing = wrk.run(f"http://127.0.0.1:{port}/", [b"503", b"302", b"0"], clients=1, seconds=1)
    assert failing.per_second == 0
    assert failing.non_200 > 0
    assert failing.socket_errors > 0


def test_open_loop_counts_each_outcome_apart(port: int) -> None:
    run = open_loop.run(port, "/", [b"200", b"503", b"200", b"400", b"0"], schedule=[0, 0, 0, 0.01, 0.02])
    assert (len(run.latencies), run.refused, run.other_statuses, run.socket_errors, run.unsent) == (2, 1, 1, 1, 0)


def test_open_loop_counts_latency_from_the_plan_and_admits_being_late(port: int) -> None:
    run = open_loop.run(port, "/", [b"200"], schedule=[-100])
    assert run.latencies[0] >= 100
    assert "late" in run.generator_limit()


def test_open_loop_gives_up_on_a_silent_server(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(open_loop, "DRAIN_SECONDS", 0)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        run = open_loop.run(silent.getsockname()[1], "/", [b"200"], schedule=[0] * 5, max_connections=2)
    assert run.socket_errors == 2
    assert run.generator_limit() == "3 requests found no free connection"


def test_the_backlog_is_not_throughput() -> None:
    assert open_loop.OpenLoop(completed_at=[0.5, 1.9, 2.1]).completed_per_second(2) == 1


def test_children_are_pinned_and_do_not_outlive_an_error(tmp_path: Path) -> None:
    command = ["sh", "-c", "sleep 600 & wait"]
    with suppress(InterruptedError), processes.running(command, processes.SERVER_CORE, tmp_path / "log") as shell:
        while len(family := processes.family(shell.pid)) < 2:
            time.sleep(0.01)
        cores = [os.sched_getaffinity(process.pid) for process in family]
        raise InterruptedError
    assert cores == [{processes.SERVER_CORE}] * 2
    _, alive = psutil.wait_procs(family, timeout=2)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


def test_a_server_that_dies_is_reported_with_its_log(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(servers, "BUILD", tmp_path)
    dying = servers.serving("broken", ["sh", "-c", "echo no such model"], servers.free_port(), "/")
    with pytest.raises(servers.ServerError, match="no such model"), dying:
        pass
