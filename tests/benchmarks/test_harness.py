"""The harness's own logic, against small servers made here."""

import math
import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest

from benchmarks import __main__ as harness
from benchmarks import processes, report, results_file, servers, tail_latency, workers, workloads, wrk
from benchmarks.bare import Bare
from benchmarks.comparison import Plan, load, turns
from benchmarks.peers.json_model import JsonModel
from benchmarks.results import ClosedLoop, Figure, Result, ratio
from benchmarks.works import Work
from jitney.bench.tally import Tally
from jitney_runtime.core.errors import JitneyError
from tests.service.bench.stand_ins import EchoStatus, stand_in
from tests.support.outside import ROOT, tool


def test_models_and_requests_are_seeded(tmp_path: Path) -> None:
    first = workloads.small_mlp(tmp_path)
    weights = first.model.read_bytes()
    second = workloads.small_mlp(tmp_path)
    assert (second.model.read_bytes(), second.bodies) == (weights, first.bodies)


def test_sentence_lengths_are_log_normal_around_14() -> None:
    logs = np.log([request["input_ids"].shape[1] for request in workloads.sentences()])
    assert np.exp(logs.mean()) == pytest.approx(14, abs=1)
    assert logs.std() == pytest.approx(0.6, abs=0.05)


def test_the_check_passes_batched_answers_and_catches_swapped_ones(tmp_path: Path) -> None:
    workload = workloads.small_mlp(tmp_path)
    answers = JsonModel(str(workload.model)).answer([body.data for body in workload.bodies])
    replies = [httpx.Response(200, content=answer) for answer in answers]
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
    figures = {"jitney": ours, "mosec": Figure("req/s", [100])}
    report.print_work("work", Result(figures, ratio(figures, "jitney", "mosec", ">=", 0.9), {"took": "1 s"}))
    assert f"| {verdict} " in capsys.readouterr().out


def test_no_verdict_without_the_peer() -> None:
    assert ratio({"jitney": Figure("req/s", [1])}, "jitney", "mosec", ">=", 1) == []


def test_a_busy_generator_voids_the_verdict() -> None:
    figures = {"jitney": Figure("req/s", [200]), "mosec": Figure("req/s")}
    figures["mosec"].add(100, ClosedLoop(100, 100, 1, 0, 0, busy_share=0.99))
    assert ratio(figures, "jitney", "mosec", ">=", 1)[0].verdict.startswith("void: the generator was the limit")


@pytest.mark.parametrize(("unit", "winner"), [("req/s", "mosec"), ("ms", "triton")])
def test_every_peer_that_wins_is_named(unit: str, winner: str) -> None:
    runs = {"jitney": 2, "mosec": 3, "triton": 1, "bare": 9}
    assert Result({name: Figure(unit, [run]) for name, run in runs.items()}, []).winning_peers == [winner]


def test_shedding_load_does_not_improve_p99() -> None:
    assert tail_latency.p99_ms(Tally(1, latencies=[0.001] * 100)) == 1
    assert tail_latency.p99_ms(Tally(1, latencies=[0.001] * 98, unanswered=2)) == math.inf


def test_results_outlast_a_failure_an_interruption_and_a_later_run(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    def measured(plan: Plan) -> Result:
        return Result({"jitney": Figure("ms", [plan.rounds]), "triton": Figure("ms", [math.inf])}, [])

    works = {"first": measured, "broken": lambda _: 1 / 0, "second": measured, "cut": lambda _: sys.exit("interrupted")}
    monkeypatch.setattr(harness, "WORKS", {name: Work(run) for name, run in works.items()})
    saved, picture = tmp_path / "results.json", tmp_path / "results.svg"
    with pytest.raises(SystemExit):
        harness.run_all(list(works), Plan(["jitney"], 1, 1, 1), saved, picture)
    output = capsys.readouterr()
    assert ("| second " in output.out, "ZeroDivisionError" in output.err) == (True, True)
    assert "does not keep up" in picture.read_text()

    assert harness.run_all(["broken", "second"], Plan(["jitney"], 1, 2, 1), saved, None) == ["broken"]
    medians = {
        work: [each.median for each in result.figures.values()] for work, result in results_file.read(saved).items()
    }
    assert medians == {"first": [1, math.inf], "second": [2, math.inf]}


@pytest.mark.parametrize("text", ["notes", '{"name": "something else"}'])
def test_another_kind_of_file_is_not_overwritten(text: str, tmp_path: Path) -> None:
    (path := tmp_path / "results.json").write_text(text)
    with pytest.raises(JitneyError, match="name a new file"):
        harness.run_all(["small-mlp"], Plan(["jitney"], 1, 1, 1), path, None)
    assert path.read_text() == text


@pytest.mark.slow
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_a_comparison_runs_from_the_command_line(tmp_path: Path) -> None:
    tool("wrk")
    flags = f"--works one-client --servers jitney fastapi --seconds 1 --rounds 1 --json {tmp_path / 'results.json'}"
    subprocess.run(
        [sys.executable, "-m", "benchmarks", *flags.split(), "--baseline", servers.JITNEY], cwd=ROOT, check=True
    )
    result = results_file.read(tmp_path / "results.json")["one-client"]
    assert [target.name for target in result.targets] == ["jitney / baseline"]
    assert {name: (len(each.runs), each.errors) for name, each in result.figures.items()} == {
        "jitney": (1, ""),
        "baseline": (1, ""),
        "fastapi": (1, ""),
    }


def test_wrk_counts_only_200s() -> None:
    tool("wrk")
    with stand_in(EchoStatus) as port:
        failing = wrk.run(f"http://127.0.0.1:{port}/", [b"503", b"302", b"0"], clients=1, seconds=1)
    assert failing.per_second == 0
    assert failing.non_200 > 0
    assert failing.socket_errors > 0


def test_grpc_answers_are_checked_and_only_successes_count(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    tool("h2load")
    monkeypatch.setattr(servers, "BUILD", tmp_path)
    good = replace(workloads.small_mlp(tmp_path), protocol="grpc")
    bad = replace(good, requests=[{"x": np.zeros((1, 3), np.float32)}])
    answers = [Bare(good).answer(request) for request in good.requests[:2]]
    with servers.jitney(good.model, grpc=True) as server:
        server.check(good, answers)
        with pytest.raises(servers.ServerError, match="is off"):
            server.check(good, answers[::-1])
        served, refused = load(server, good, clients=2, seconds=1), load(server, bad, clients=2, seconds=1)
    assert (served.non_200, served.socket_errors, refused.completed) == (0, 0, 0)
    assert served.completed > 0
    assert refused.non_200 > 0


def test_children_are_pinned_and_do_not_outlive_an_error(tmp_path: Path) -> None:
    command = ["sh", "-c", "sleep 600 & wait"]
    with suppress(InterruptedError), processes.running(command, processes.ONE_CORE, tmp_path / "log") as shell:
        while len(family := processes.family(shell.pid)) < 2:
            time.sleep(0.01)
        cores = [os.sched_getaffinity(process.pid) for process in family]
        raise InterruptedError
    assert cores == [{processes.SERVER_CORE}] * 2
    _, alive = psutil.wait_procs(family, timeout=2)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


def test_a_child_is_found_by_its_last_word(tmp_path: Path) -> None:
    command = ["sh", "-c", "sleep 600 & sleep 601 & wait", "600"]
    with processes.running(command, processes.ONE_CORE, tmp_path / "log") as shell:
        while [process.name() for process in processes.family(shell.pid)].count("sleep") < 2:
            time.sleep(0.01)
        assert workers.child(shell.pid, "600").cmdline() == ["sleep", "600"]
        with pytest.raises(servers.ServerError, match='"engine", and has 0'):
            workers.child(shell.pid, "engine")


def test_a_server_that_dies_is_reported_with_its_log(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(servers, "BUILD", tmp_path)
    dying = servers.serving("broken", ["sh", "-c", "echo no such model"], servers.free_port(), "/")
    with pytest.raises(servers.ServerError, match="no such model"), dying:
        pass
