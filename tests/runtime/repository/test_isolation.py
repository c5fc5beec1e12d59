"""`isolate: true`, with and without workers."""

import signal

import onnx
import pytest

from tests.support import graphs
from tests.support.family import (
    CRASHING,
    SEQUENCE,
    assert_none_fell,
    counter,
    counters,
    has_ended,
    is_ready,
    load_on,
    members,
    step,
)
from tests.support.graphs import save, solo
from tests.support.servers import serving, wait_for
from tests.support.task_models import WORDS, encoder, token_inputs, with_files
from tests.support.traffic import added

pytestmark = pytest.mark.slow

APART = {"isolate": True}


@pytest.fixture(scope="module", params=[0, 2], ids="{} workers".format)
def server(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("isolated")
    save(folder / "m", graphs.plus(1), APART)
    save(folder / "other", graphs.plus(10))
    save(folder / "counter", counter(), SEQUENCE | APART)
    with_files(folder / "text", encoder(), APART | {"text": {"pooling": "mean", "normalize": False}})
    (folder / "both").mkdir()
    (folder / "both" / "model.yaml").write_text(
        "pipeline: [{model: m, outputs: {y: a}}, {model: other, inputs: {x: a}}]"
    )
    with serving(folder, "--workers", request.param, "--admin-key", "admin", **CRASHING) as started:
        started.folder = folder
        assert len(members(started, "isolated")) == 3
        yield started


def reloaded(server, model):
    """Its new process, once the old one has gone."""
    before = members(server, "isolated")
    (server.folder / model / "model.onnx").touch()
    assert server.admin("load", model).status == 200
    wait_for(lambda: len(members(server, "isolated")) == len(before))
    (new,) = set(members(server, "isolated")) - set(before)
    return new


def test_a_task_and_its_statistics(server):
    sentence = " ".join(WORDS[4:8])
    response = server.request("POST", "/v1/embeddings", {"model": "text", "input": [sentence] * 3})
    expected = solo(encoder())(token_inputs(sentence))["hidden"][0].mean(axis=0)
    assert [each["embedding"] for each in response.json()["data"]] == [pytest.approx(expected, abs=1e-4)] * 3
    stats = server.stats("text")
    assert (stats["inference_count"], stats["inference_stats"]["success"]["count"]) == (3, 1)


def test_a_sequence_finishes_in_the_old_process_after_a_reload(server):
    assert (step(server, 1, sequence_start=True), step(server, 1)) == (1, 2)
    before = members(server, "isolated")
    onnx.save(counter(), server.folder / "counter" / "model.onnx")
    assert server.admin("load", "counter").status == 200
    assert len(members(server, "isolated")) == 4
    assert (step(server, 2, sequence_start=True, sequence_end=True), step(server, 1, sequence_end=True)) == (1, 3)
    wait_for(lambda: any(map(has_ended, before)))


def test_a_reload_loses_no_request(server):
    with load_on(server) as seen:
        for amount in (2, 1):
            onnx.save(graphs.plus(amount), server.folder / "m" / "model.onnx")
            assert server.admin("load", "m").status == 200
            assert (added(server), added(server, "both")) == (amount, amount + 10)
    assert seen.keys() == {1, 2}
    wait_for(lambda: len(members(server, "isolated")) == 3)
    assert server.logs("process died") == []


def test_a_crash_costs_only_its_callers_and_its_pipelines_and_liveness_fails_only_while_it_cannot_return(server):
    process = reloaded(server, "m")
    with load_on(server) as own, load_on(server, "both") as piped, load_on(server, "other") as others:
        before = counters(server)
        (crash := server.folder / "m" / "crash").touch()
        process.send_signal(signal.SIGSEGV)
        wait_for(lambda: not is_ready(server, "m"))
        assert (is_ready(server, "both"), is_ready(server), server.get("/v2/health/live").status) == (False, True, 200)
    assert (own.keys() | piped.keys() <= {1, 11, 500, 503}, others.keys()) == (True, {10})
    wait_for(lambda: server.get("/v2/health/live").status == 503, 60)
    assert [(line["cause"], line["models"]) for line in server.logs("process died")] == [("SIGSEGV", ["m"])] * 4
    crash.unlink()
    wait_for(lambda: added(server, "both") == 11)
    assert (added(server), is_ready(server), server.get("/v2/health/live").status) == (1, True, 200)
    assert_none_fell(before, counters(server))
