"""Any child may die."""

import signal
import sys
import time

import numpy as np
import pytest

from tests.support import graphs
from tests.support.family import (
    CRASHING,
    ENDLESS,
    SEQUENCE,
    assert_none_fell,
    counter,
    counters,
    fronts,
    has_ended,
    is_ready,
    load_on,
    members,
    step,
)
from tests.support.graphs import save
from tests.support.servers import body_of, post_bytes, run_jitney, serving, wait_for
from tests.support.traffic import added

SIGNALS = [signal.SIGSEGV, pytest.param(signal.SIGKILL, marks=pytest.mark.slow)]
QUICK = body_of({"steps": np.array(3)})


def deaths(server):
    return [(line["role"], line["cause"], line.get("models")) for line in server.logs("process died")]


def liveness(server):
    return server.get("/v2/health/live")


def hold_busy(server, count=2):
    """Connections whose requests are running and waiting."""
    held = [server.connect().send(ENDLESS) for _ in range(count)]
    wait_for(lambda: server.metric("jitney_running_batches", model="busy") == 1)
    wait_for(lambda: server.metric("jitney_queue_requests", model="busy") == count - 1)
    return held


@pytest.fixture
def folder(tmp_path):
    save(tmp_path / "m", graphs.plus(1))
    save(tmp_path / "busy", graphs.busy())
    return tmp_path


@pytest.mark.parametrize("number", SIGNALS)
def test_a_front_dies_and_leaves_nothing_held(folder, number):
    (keys := folder / ".keys").write_text("admin")
    with serving(folder, "--workers", 2, "--admin-key-file", keys, "--max-run-seconds", 3) as server:
        keys.unlink()
        with load_on(server) as seen:
            for front in (pinned := fronts(server) + fronts(server))[:2]:
                front.connection.sock.sendall(ENDLESS)
            for front in pinned[2:]:
                front.connection.sock.sendall(post_bytes("m", b" " * 1000)[:-1])
            wait_for(lambda: server.metric("jitney_body_bytes") == 2 * 999)
            before = counters(server)
            for count, victim in enumerate(members(server, "front"), 1):
                victim.send_signal(number)
                wait_for(lambda count=count: len(deaths(server)) == count)
                fronts(server)
            answered = seen[1]
            wait_for(lambda: seen[1] > answered)
        assert seen.keys() <= {1, "cut"}
        assert deaths(server) == [("front", number.name, None)] * 2
        assert_none_fell(before, counters(server))
        assert server.metric("jitney_process_deaths_total", role="front") == 2
        assert server.metric("jitney_body_bytes") == server.metric("jitney_queue_requests", model="busy") == 0
        # A lease or a ticket would keep these unloading for good.
        assert [server.admin("unload", name).status for name in ("m", "busy")] == [200, 200]
        wait_for(lambda: set(server.index().values()) == {("UNAVAILABLE", "unloaded")})


@pytest.mark.slow
def test_connections_wait_for_the_only_front(folder):
    with serving(folder / "m", "--workers", 1) as server:
        members(server, "front")[0].kill()
        wait_for(lambda: deaths(server))
        assert added(server) == 1


@pytest.mark.parametrize("number", SIGNALS)
def test_the_engine_dies_and_the_model_that_was_running_comes_back_apart(folder, number):
    save(folder / "unloaded", graphs.plus(1))
    save(folder / "counter", counter(), SEQUENCE)
    with serving(folder, "--workers", 2, "--admin-key", "admin") as server:
        assert (server.admin("unload", "unloaded").status, step(server, 1, sequence_start=True)) == (200, 1)
        with load_on(server) as seen:
            held, before = hold_busy(server), counters(server)
            members(server, "engine")[0].send_signal(number)
            assert [each.receive().status for each in held] == [500, 500]
            assert (is_ready(server), liveness(server).status) == (False, 200)
            assert_none_fell(before, before := counters(server))
            wait_for(lambda: liveness(server).status != 200 or is_ready(server))
        assert {1, 503} <= seen.keys() <= {1, 500, 503}
        ((role, cause, blamed),) = deaths(server)
        assert (role, cause, "busy" in blamed, liveness(server).status) == ("engine", number.name, True, 200)
        assert_none_fell(before, before := counters(server))
        wait_for(lambda: is_ready(server))
        assert (added(server, "unloaded"), step(server, 1)) == (404, 400)
        apart = members(server, "isolated")
        assert len(apart) == len(blamed)

        # Its next crash costs only its own callers. Models load in the order of their names.
        with load_on(server) as seen:
            held = hold_busy(server)
            apart[0].send_signal(number)
            assert [each.receive().status for each in held] == [500, 500]
            assert (is_ready(server), liveness(server).status) == (True, 200)
            wait_for(lambda: server.post("busy", QUICK).status == 200)
        assert (seen.keys(), deaths(server)[1:]) == ({1}, [("isolated", number.name, ["busy"])])
        assert_none_fell(before, counters(server))
        assert [server.metric("jitney_process_deaths_total", role=role) for role in ("engine", "isolated")] == [1, 1]
        assert server.metric("jitney_running_batches", model="busy") == 0


@pytest.mark.slow
def test_a_model_that_crashes_while_loading_costs_only_itself(folder):
    (folder / "busy" / "crash").touch()
    with serving(folder, "--workers", 1, **CRASHING) as server:
        assert deaths(server) == [("engine", "SIGSEGV", ["busy"]), ("isolated", "SIGSEGV", ["busy"])]
        assert server.post("busy", QUICK).refuses("died while loading it, of SIGSEGV", 503)
        assert (added(server), is_ready(server), liveness(server).status) == (1, False, 200)


@pytest.mark.slow
def test_liveness_fails_while_the_model_that_ended_the_engine_does_not_load_again(folder):
    with serving(folder, "--workers", 1, "--admin-key", "admin", **CRASHING) as server:
        hold_busy(server, 1)
        (folder / "busy" / "crash").touch()
        members(server, "engine")[0].kill()
        wait_for(lambda: liveness(server).status == 503)
        assert (liveness(server).refuses('"busy" did not load again', 503), added(server)) == (True, 1)
        (folder / "busy" / "crash").unlink()
        assert server.admin("load", "busy").status == 200
        wait_for(lambda: liveness(server).status == 200)


@pytest.mark.slow
def test_liveness_fails_only_while_restarting_the_engine_does_not_help(folder):
    with serving(folder / "m", "--workers", 1) as server:
        (folder / "m").rename(folder / "away")
        members(server, "engine")[0].kill()
        wait_for(lambda: deaths(server))
        assert (liveness(server).status, added(server)) == (200, 503)
        assert server.request("POST", "/v2/repository/index").refuses("being restarted", 503)
        wait_for(lambda: liveness(server).status == 503, 60)
        assert (len(deaths(server)), "does not exist" in server.logs("process cannot start")[0]["error"]) == (4, True)
        (folder / "away").rename(folder / "m")
        wait_for(lambda: liveness(server).status == 200)
        assert added(server) == 1


@pytest.mark.slow
def test_an_engine_that_stops_answering_is_replaced(folder):
    code = "from jitney.server.family import posts; posts.SILENCE_SECONDS = 6; from jitney.cli import main; main()"
    with serving(folder / "m", "--workers", 1, "--max-run-seconds", 1, command=[sys.executable, "-c", code]) as server:
        time.sleep(0.2)  # the table is printed just before the parent hears that the models have loaded
        (engine,) = members(server, "engine")
        engine.suspend()
        assert (added(server), server.logs("process stuck")[0]["role"]) == (500, "engine")
        wait_for(lambda: has_ended(engine) and added(server) == 1)


@pytest.mark.slow
def test_an_engine_that_can_never_start_ends_the_server(folder, tmp_path_factory):
    (site := tmp_path_factory.mktemp("site") / "sitecustomize.py").write_text(
        "import sys\nif sys.orig_argv[-1] == 'engine': sys.modules['onnxruntime'] = None"
    )
    result = run_jitney("serve", folder, "--port", 0, "--workers", 1, PYTHONPATH=str(site.parent))
    assert (result.returncode, "the engine could not start" in result.stderr) == (1, True)
