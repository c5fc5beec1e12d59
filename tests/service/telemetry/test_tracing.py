import re
import signal

import numpy as np
import pytest
import tritonclient.grpc as triton

from tests.support.peers import collecting_spans
from tests.support.servers import body_of, serving

BODY = body_of({"x": np.zeros((3, 4), "f4")})


@pytest.fixture
def collector():
    with collecting_spans() as started:
        yield started


def parent(digit, sampled="01"):
    return {"traceparent": f"00-{digit * 32}-{'f' * 16}-{sampled}"}


def test_spans_join_the_callers_trace(models, lane, collector):
    address, spans = collector
    with serving(models / "m", "--otlp-endpoint", address, "--grpc-port", 0, "--drain-seconds", 0, *lane) as server:
        assert server.post("m", BODY, parent("1")).status == server.post("m", BODY, parent("2", "00")).status == 200
        assert server.post("m", b"{", parent("3")).status == 400
        x = triton.InferInput("x", [1, 4], "FP32").set_data_from_numpy(np.zeros((1, 4), "f4"))
        triton.InferenceServerClient(server.grpc).infer("m", [x], headers=parent("4"))
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(30) == 0
    traces = {digit: {span.name: span for span in spans if span.trace_id.hex() == digit * 32} for digit in "1234"}
    assert (traces["2"], set(traces["3"]), traces["3"]["infer"].status.message) == ({}, {"infer", "decode"}, "invalid")
    for trace in (traces["1"], traces["4"]):
        root, parts = trace["infer"], [trace[name] for name in ("decode", "queue", "run", "encode")]
        assert (root.parent_span_id.hex(), {each.parent_span_id for each in parts}) == ("f" * 16, {root.span_id})
        times = [time for each in parts for time in (each.start_time_unix_nano, each.end_time_unix_nano)]
        times = [root.start_time_unix_nano, *times, root.end_time_unix_nano]
        assert times == sorted(times)


def test_server_timing_comes_on_request_and_tritons_metrics_behind_a_flag(models, lane):
    with serving(models / "m", models / "busy", "--triton-metrics", *lane) as server:
        assert "Server-Timing" not in server.post("m", BODY).headers
        header = server.post("busy", body_of({"steps": np.array(100_000)}), {"X-Server-Timing": "1"}).headers[
            "Server-Timing"
        ]
        times = {name: float(duration) for name, duration in re.findall(r"(\w+);dur=([\d.]+)", header)}
        assert list(times) == ["decode", "queue", "run", "encode", "total"]
        assert (
            server.metric("nv_inference_compute_infer_duration_us", model="busy") / 1000
            <= times["run"]
            < times["total"]
        )
        server.post("m", b"{")
        names = ("request_success", "request_failure", "count", "exec_count", "pending_request_count")
        assert [server.metric(f"nv_inference_{name}", model="m", version="1") for name in names] == [1, 1, 3, 1, 0]
