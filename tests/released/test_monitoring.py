"""The metrics and the log lines."""

import re
from datetime import datetime

import pytest
from prometheus_client.parser import text_string_to_metric_families

from .helpers import ADMIN_KEY, NUMBER, REQUEST, TEXT, assert_kept, bearer, wait_for

PLAIN = {"model": "plain", "version": "1"}
SHADOW = {"model": "shadow", "version": "2"}
FAILURES = ["invalid", "overloaded", "expired", "unavailable", "cancelled", "not_found", "unauthorized", "error"]


def each(labels, name, values):
    return [labels | {name: value} for value in values]


# Each metric's type, and the labels of series that it must have.
METRICS = {
    "jitney_requests_total": (
        "counter",
        [*each(PLAIN, "outcome", ["success", *FAILURES]), {"model": "", "version": "", "outcome": "not_found"}],
    ),
    "jitney_request_duration_seconds": ("histogram", [PLAIN]),
    "jitney_queue_duration_seconds": ("histogram", [PLAIN]),
    "jitney_compute_duration_seconds": ("histogram", [PLAIN]),
    "jitney_batch_size_rows": ("histogram", [PLAIN]),
    "jitney_queue_requests": ("gauge", [PLAIN]),
    "jitney_queue_rows": ("gauge", [PLAIN]),
    "jitney_queue_bytes": ("gauge", [PLAIN]),
    "jitney_running_batches": ("gauge", [PLAIN]),
    "jitney_open_sequences": ("gauge", [{"model": "sequence", "version": "1"}]),
    "jitney_model_state": ("gauge", each(PLAIN, "state", ["loading", "ready", "unavailable"])),
    "jitney_model_loads_total": ("counter", each(PLAIN, "outcome", ["success", "failure"])),
    "jitney_shadow_requests_total": ("counter", each(SHADOW, "outcome", ["agreed", "disagreed", "failed", "skipped"])),
    "jitney_shadow_difference_ratio": ("histogram", [SHADOW]),
    "jitney_body_bytes": ("gauge", [{}]),
    "process_cpu_seconds_total": ("counter", [{}]),
    "process_resident_memory_bytes": ("gauge", [{}]),
    "nv_inference_request_success": ("untyped", [PLAIN]),
    "nv_inference_request_failure": ("untyped", [PLAIN]),
    "nv_inference_count": ("untyped", [PLAIN]),
    "nv_inference_exec_count": ("untyped", [PLAIN]),
    "nv_inference_pending_request_count": ("untyped", [PLAIN]),
    "nv_inference_request_duration_us": ("untyped", [PLAIN]),
    "nv_inference_queue_duration_us": ("untyped", [PLAIN]),
    "nv_inference_compute_input_duration_us": ("untyped", [PLAIN]),
    "nv_inference_compute_infer_duration_us": ("untyped", [PLAIN]),
    "nv_inference_compute_output_duration_us": ("untyped", [PLAIN]),
}


class Scrape:
    def __init__(self, server):
        text = server.http.get("/metrics").text
        self.types = dict(re.findall(r"^# TYPE (\S+) (\S+)$", text, re.MULTILINE))
        self.samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def values(self, name, labels):
        return [each.value for each in self.samples if each.name == name and labels.items() <= each.labels.items()]


@pytest.fixture(scope="module")
def scrape(released_server):
    # A shadow has no series until a request has been offered to it.
    released_server.http.post("/v2/models/shadow/infer", json=REQUEST)
    wait_for(lambda: 'model="shadow",outcome="skipped"' in released_server.http.get("/metrics").text)
    return Scrape(released_server)


@pytest.mark.parametrize("name", METRICS)
def test_types_and_labels(scrape, name):
    kind, series = METRICS[name]
    assert scrape.types.get(name) == kind
    for labels in series:
        assert scrape.values(f"{name}_count" if kind == "histogram" else name, labels), labels


def test_what_is_counted(released_server):
    before = Scrape(released_server)
    three_rows = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [3, 2], "data": [0] * 6}]}
    released_server.http.post("/v2/models/plain/infer", json=three_rows)
    released_server.http.post("/v2/models/plain/infer", json={"inputs": []})
    released_server.http.post("/v2/models/absent/infer", json=REQUEST)
    after = Scrape(released_server)

    def growth(name, labels=PLAIN):
        return sum(after.values(name, labels)) - sum(before.values(name, labels))

    assert growth("jitney_requests_total", PLAIN | {"outcome": "success"}) == 1
    assert growth("jitney_requests_total", PLAIN | {"outcome": "invalid"}) == 1
    assert growth("jitney_requests_total", {"model": "", "outcome": "not_found"}) == 1
    assert growth("jitney_request_duration_seconds_count") == 1
    assert growth("jitney_batch_size_rows_sum") == 3
    assert growth("nv_inference_request_success") == 1
    assert growth("nv_inference_request_failure") == 1
    assert growth("nv_inference_count") == 3
    assert after.values("jitney_model_state", PLAIN | {"state": "ready"}) == [1]


def test_request_lines(released_server):
    path = "/v2/models/plain/infer"
    released_server.http.post(path, json=REQUEST | {"id": "mine"}, headers={"X-Request-Id": "answered"})
    released_server.http.post(path, json={"inputs": []}, headers={"X-Request-Id": "refused"})
    common = {"message": "request", "model": "plain", "seconds": NUMBER}
    answered = released_server.logged(request_id="answered")
    assert_kept(answered, common | {"level": "info", "status": 200, "id": "mine"})
    assert datetime.fromisoformat(answered["time"]).tzinfo is not None
    refused = released_server.logged(request_id="refused")
    assert_kept(refused, common | {"level": "warning", "status": 400, "error": TEXT})


def test_lines_about_the_server_and_its_models(released_server):
    listening = released_server.logged(message="listening")
    assert_kept(listening, {"level": "info", "url": TEXT, "grpc_port": NUMBER})
    assert "plain" in listening["models"]
    ready = released_server.logged(message="model ready", model="plain")
    assert_kept(ready, {"level": "info", "version": "1", "device": "cpu", "batching": "proved"})
    note = released_server.logged(message="model note", model="triton")
    assert_kept(note, {"level": "warning", "version": "1", "note": TEXT})
    for action in ("unload", "load"):
        released_server.http.post(f"/v2/repository/models/bare/{action}", headers=bearer(ADMIN_KEY))
    assert_kept(released_server.logged(message="model unloaded", model="bare"), {"level": "info", "version": "1"})
