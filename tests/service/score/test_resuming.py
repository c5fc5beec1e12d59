"""Runs that are killed or stopped, and servers that fail."""

import json
import random
import signal
import threading
import time

import pytest

from jitney.score import client, scoring, witness
from jitney_runtime.core.errors import JitneyError
from tests.support.scoring import FORMATS, forked, predict, read, write_lines
from tests.support.servers import wait_for

ROWS = 600
EXPECTED = [{"id": row} | ({"prediction": [row + 1, 1]} if row % 250 != 3 else {"error": "bad"}) for row in range(ROWS)]


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr(scoring, "SAVE_SECONDS", 0)
    monkeypatch.setattr(scoring, "MOST_ROWS", 16)
    monkeypatch.setattr(client, "AWAY_SECONDS", 0.25)
    rows = [{"id": each["id"], "x": [each["id"], 0] if "prediction" in each else []} for each in EXPECTED]
    return write_lines(tmp_path / "in.jsonl", rows)


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.jsonl"


def found(output):
    return [row | {"error": "bad"} if "error" in row else row for row in read(output)]


def saved_rows(output):
    state = output.with_name(f"{output.name}.unfinished") / "state.json"
    return json.loads(state.read_bytes())["done"][0] if state.exists() else 0


def from_row(row, output, fault):
    """Once some rows are saved."""
    return lambda body: wait_for(lambda: saved_rows(output)) and fault() if b"[%d," % row in body else None


def stop_midway(proxy, source, output):
    proxy.fault = from_row(400, output, lambda: "drop")
    with pytest.raises(JitneyError, match="no answer from"):
        predict(f"{proxy.url}/v2/models/plus1", source, output, "id")
    proxy.fault = lambda body: None
    assert 0 < saved_rows(output) <= 400 and not output.exists()


@pytest.mark.parametrize("suffix", FORMATS)
def test_sigkill_at_any_moment_loses_and_doubles_nothing(scorer, source, tmp_path, suffix):
    url, rng = f"{scorer.url}/v2/models/plus1", random.Random(suffix)
    predict(url, source, whole := tmp_path / f"whole{suffix}", "id")
    endings = [("os.link", 0), ("os.remove", rng.randrange(2)), ("os.remove", 3), ("os.rmdir", 0)]
    for number, (event, count) in enumerate(endings):
        output = tmp_path / f"{number}{suffix}"
        faults = [{"die_at": rng.randrange(40)} for _ in range(3)] if number < 2 else []
        for fault in [*faults, {"die_before": event, "die_at": count}]:
            if not output.exists():
                (process := forked(url, source, output, "id", **fault)).join()
                assert process.exitcode in (-signal.SIGKILL, 3)
            assert not output.exists() or read(output) == read(whole)
        try:
            assert predict(url, source, output, "id")[::2] == (ROWS, 3)
        except JitneyError as error:
            assert "already exists" in str(error)  # all was done, and its state removed
        assert read(output) == read(whole)
        assert not list(tmp_path.glob("*.unfinished"))


def test_a_server_that_goes_away_leaves_work_that_goes_on(scorer, proxy, source, output, capsys):
    stop_midway(proxy, source, output)
    saved = saved_rows(output)
    assert f"{saved} rows are saved" in capsys.readouterr().err
    with (output.with_suffix(".jsonl.unfinished") / "rows.part").open("ab") as rows:
        rows.write(b'{"id":40')  # as a write that was cut short
    proxy.bodies.clear()
    source.write_bytes(source.read_bytes())  # a copy is the same input
    assert predict(f"{proxy.url}/v1/models/plus1:predict", source, output, "id").bad_rows == 3
    assert found(output) == EXPECTED
    said = capsys.readouterr()
    assert f"{ROWS} rows, 3 bad" in said.out and "first error is in row 4" in said.err
    again = {
        row["x"][0]
        for body in proxy.bodies
        if len(sent := json.loads(body)["instances"]) > 1
        for row in sent
        if row["x"]
    }
    assert min(again) >= saved


def test_it_does_not_go_on_with_anything_else(proxy, source, output):
    stop_midway(proxy, source, output)
    url, original, saved = f"{proxy.url}/v2/models/plus1", source.read_bytes(), saved_rows(output)

    def refuses(words, *arguments):
        with pytest.raises(JitneyError, match=f"{words}.*to start again"):
            predict(*arguments)
        assert saved_rows(output) == saved

    refuses("--keep has changed", url, source, output)
    refuses("the model has changed", url.replace("plus1", "plus2"), source, output, "id")
    source.write_bytes(original.replace(b"[599,", b"[598,"))
    refuses("the input has changed", url, source, output, "id")
    source.write_bytes(original)
    proxy.rename = lambda path: path.replace("plus1", "plus2")
    refuses("another answer", url, source, output, "id")


def test_a_model_that_is_replaced_midway_stops_the_run(proxy, source, output):
    url = f"{proxy.url}/v2/models/plus1"
    proxy.fault = from_row(400, output, lambda: setattr(proxy, "rename", lambda path: path.replace("us1", "us2")))
    with pytest.raises(JitneyError, match="the model has changed"):
        predict(url, source, output, "id")
    proxy.fault, proxy.rename = lambda body: None, lambda path: path
    predict(url, source, output, "id")
    assert found(output) == EXPECTED


def test_an_input_that_changes_midway_stops_the_run(proxy, source, output):
    proxy.fault = from_row(400, output, source.touch)
    with pytest.raises(JitneyError, match="changed while"):
        predict(f"{proxy.url}/v2/models/plus1", source, output, "id")


@pytest.mark.parametrize(("status", "words"), [(401, "--api-key"), (404, "no longer has"), (502, "unavailable")])
def test_no_row_is_blamed_for_the_server(proxy, source, output, status, words):
    proxy.fault = from_row(400, output, lambda: (status, {}))
    with pytest.raises(JitneyError, match=words):
        predict(f"{proxy.url}/v2/models/plus1", source, output, "id")
    proxy.fault = lambda body: None
    predict(f"{proxy.url}/v2/models/plus1", source, output, "id")
    assert found(output) == EXPECTED


def test_a_model_that_fails_on_everything_blames_no_row(proxy, source, output):
    proxy.fault = from_row(400, output, lambda: setattr(proxy, "fault", lambda body: (500, {})))
    with pytest.raises(JitneyError, match="answered before"):
        predict(f"{proxy.url}/v2/models/plus1", source, output, "id")
    proxy.fault = lambda body: None
    predict(f"{proxy.url}/v2/models/plus1", source, output, "id")
    assert found(output) == EXPECTED


def test_passing_faults_are_waited_out(proxy, source, output):
    faults, times = [(503, {"Retry-After": "1"}), "drop", (429, {}), (500, {})], []

    def fault(body):
        if b"[400," in body:
            times.append(time.monotonic())
            return faults.pop(0) if faults else None
        return (413, {}) if len(body) > 200 else None

    proxy.fault = fault
    predict(f"{proxy.url}/v2/models/plus1", source, output, "id")
    assert found(output) == EXPECTED and times[1] - times[0] >= 1


def test_requests_are_in_flight_together(proxy, source, output):
    held = []

    def hold_the_first_four(body):
        if body.count(b"[") > 2:
            held.append(body)
            wait_for(lambda: len(held) >= 4)

    proxy.fault = hold_the_first_four
    predict(f"{proxy.url}/v2/models/plus1", source, output, "id")
    assert found(output) == EXPECTED


def test_a_second_run_is_refused_while_the_first_goes_on(proxy, source, output):
    url, refused = f"{proxy.url}/v2/models/plus1", threading.Event()
    proxy.fault = lambda body: refused.wait(60) and None
    first = forked(url, source, output, "id")
    try:
        wait_for(lambda: proxy.bodies)
        with pytest.raises(JitneyError, match="another `jitney predict`"):
            predict(url, source, output, "id")
    finally:
        refused.set()
        first.join()
    assert (first.exitcode, found(output)) == (3, EXPECTED)


def test_a_full_disk_loses_nothing(scorer, source, output):
    url = f"{scorer.url}/v2/models/plus1"
    (process := forked(url, source, output, "id", most_bytes=15_000)).join()
    assert (process.exitcode, output.exists()) == (1, False)
    predict(url, source, output, "id")
    assert found(output) == EXPECTED


def test_a_wrong_url_says_so(scorer, source, output, tmp_path):
    for path, words in {
        "/v2/models/nope": "status 404",
        "": "name one as",
        "/v2/models/plus1/versions/7": "404",
    }.items():
        with pytest.raises(JitneyError, match=words):
            predict(scorer.url + path, source, output)
    assert list(tmp_path.iterdir()) == [source]


def test_an_answer_that_only_its_batch_moved_is_no_new_model(proxy, source, output):
    """As in INT8. The first row is answered otherwise for as long as it takes one check to give up."""
    moved, this_request = [], threading.local()

    def fault(body):
        is_witness = body == b'{"instances":[{"x":[0, 0]}]}' and saved_rows(output)
        this_request.is_moved = is_witness and len(moved) < witness.TRIES and not moved.append(body)

    proxy.fault = fault
    proxy.rename = lambda path: path.replace("us1", "us2") if getattr(this_request, "is_moved", False) else path
    predict(f"{proxy.url}/v2/models/plus1", source, output, "id")
    assert (len(moved), found(output)) == (witness.TRIES, EXPECTED)
