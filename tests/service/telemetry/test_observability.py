import subprocess
import time

import pytest

from tests.support.graphs import noise
from tests.support.outside import tool
from tests.support.servers import body_of, serving, wait_for


def test_metrics_count_outcomes_times_and_rows(server):
    series = [
        ("requests_total", {"outcome": "success"}, 2),
        ("requests_total", {"outcome": "invalid"}, 1),
        ("request_duration_seconds_count", {}, 2),
        ("queue_duration_seconds_count", {}, 2),
        ("compute_duration_seconds_bucket", {"le": "+Inf"}, 2),
        ("batch_size_rows_sum", {}, 4),
        ("batch_size_rows_bucket", {"le": "2.0"}, 1),
        ("batch_size_rows_bucket", {"le": "4.0"}, 2),
    ]

    def read():
        return [server.metric(f"jitney_{name}", model="mlp", version="1", **labels) for name, labels, _ in series]

    before = read()
    for rows in (1, 3):
        server.infer("mlp", {"x": noise(rows, 4)})
    server.post("mlp", {})
    assert [now - then for now, then in zip(read(), before, strict=True)] == [rise for *_, rise in series]
    assert [server.metric("jitney_model_state", model="mlp", state=state) for state in ("ready", "loading")] == [1, 0]


def test_what_a_caller_types_never_becomes_a_label(server):
    before = server.metric("jitney_requests_total", model="", outcome="not_found")
    server.post("made-up", {})
    server.request("POST", "/v2/models/mlp/versions/made-up/infer", {})
    assert b"made-up" not in server.get("/metrics").body
    assert server.metric("jitney_requests_total", model="", outcome="not_found") == before + 1


@pytest.mark.slow
def test_promtool_finds_nothing_wrong(server):
    checked = subprocess.run(
        [tool("promtool"), "check", "metrics"], input=server.get("/metrics").body, capture_output=True
    )
    assert (checked.returncode, checked.stderr) == (0, b"")


def test_a_failure_is_logged_under_the_id_in_its_reply(server):
    time.sleep(1)  # other tests' failures may have used up this second's lines
    response = server.post("lookup", {"inputs": [{"name": 'x"\n{', "shape": [], "datatype": "FP32", "data": 1}]})
    request_id = response.headers["X-Request-Id"]
    (line,) = wait_for(lambda: [line for line in server.logs("request") if line["request_id"] == request_id])
    assert (line["model"], line["status"], line["error"]) == ("lookup", 400, response.error)


@pytest.mark.parametrize(("given", "is_kept"), [("trace-7", True), ("x" * 129, False), ("caf\xe9", False)])
def test_a_callers_request_id_is_kept_if_it_is_plain(server, given, is_kept):
    ids = [
        server.post("echo", body_of({"x": noise(1, 4)}), {"X-Request-ID": given}).headers["X-Request-Id"] for _ in "ab"
    ]
    assert (ids == [given, given]) if is_kept else (len({*ids, given}) == 3)


def test_the_access_log_has_every_request(repository, lane):
    with serving(repository / "echo", "--access-log", *lane) as server:
        server.post("echo", body_of({"x": noise(1, 4)}, id="mine"), {"X-Request-Id": "r1"})
        (line,) = wait_for(lambda: server.logs("request"))
        assert (line["request_id"], line["id"], line["status"], line["level"]) == ("r1", "mine", 200, "info")
