import time

import numpy as np

from tests.support.graphs import busy, graph, plus, save
from tests.support.servers import body_of, post_bytes, serving, wait_for
from tests.support.traffic import added, traffic


def two_versions(folder, settings, first=None, second=None):
    save(folder / "1", first or plus(1))
    save(folder / "2", second or plus(2))
    (folder / "model.yaml").write_text(settings)


def shadowed(server, model, outcome):
    has_any = f'jitney_shadow_requests_total{{model="{model}"' in server.get("/metrics").body.decode()
    return has_any and server.metric("jitney_shadow_requests_total", model=model, outcome=outcome)


def test_a_canary_gets_its_share_and_a_typing_mistake_does_not_promote_it(tmp_path, lane):
    two_versions(tmp_path / "m", "canary: {version: 2, share: 0.2}")
    with serving(tmp_path, "--watch", "--watch-seconds", 0.03, *lane) as server:
        assert server.get("/v2/models/m").json()["versions"] == ["1", "2"]
        (tmp_path / "m" / "model.yaml").write_text("canry: {version: 2, share: 0.2}")
        wait_for(lambda: 'did you mean "canary"' in server.index()["m", "2"][1])
        with traffic(server, clients=32) as seen:
            wait_for(lambda: seen.total() > 2000)
        assert set(seen) == {1, 2}
        assert 0.15 < seen[2] / seen.total() < 0.25
        assert server.metric("jitney_requests_total", version="2", outcome="success") == seen[2]
        assert {(added(server, version=1), added(server, version=2)) for _ in range(20)} == {(1, 2)}
        (tmp_path / "m" / "model.yaml").unlink()
        wait_for(lambda: added(server, version=1) == 404)
        assert added(server) == 2


def test_a_broken_canary_gets_no_traffic(tmp_path):
    two_versions(tmp_path / "m", "canary: {version: 2, share: 1}")
    (tmp_path / "m" / "2" / "model.onnx").write_bytes(b"corrupt")
    with serving(tmp_path) as server:
        assert (added(server), added(server, version=2), server.get("/v2/health/ready").status) == (1, 503, 200)


def test_a_shadow_is_compared_and_never_answers(tmp_path, lane):
    for name, second in {"same": plus(1), "apart": plus(1.25), "unfit": plus(1, size=3)}.items():
        two_versions(tmp_path / name, "shadow: {version: 2}", second=second)
    with serving(tmp_path, *lane) as server:
        for name, outcome in {"same": "agreed", "apart": "disagreed", "unfit": "failed"}.items():
            assert added(server, name) == 1
            assert wait_for(lambda name=name, outcome=outcome: shadowed(server, name, outcome)) == 1
        assert server.metric("jitney_shadow_difference_ratio_sum", model="apart") == 0.25


def test_a_shadow_is_skipped_while_requests_wait(tmp_path):
    two_versions(tmp_path / "m", "shadow: {version: 2}", busy(), busy())
    with serving(tmp_path) as server:
        request = post_bytes("m", body_of({"steps": np.array(200_000)}))
        connections = [server.connect().send(request) for _ in range(6)]
        assert [each.receive().status for each in connections] == [200] * 6
        time.sleep(0.1)
        assert shadowed(server, "m", "skipped") >= 4


def test_a_stuck_shadow_fails_no_probe(tmp_path):
    # A body with no nodes never looks for the stop.
    loop = 'y = Loop(steps, "", zero) <body = step (int64 i, bool go, float sum) => (bool go, float sum) {}>'
    stuck = graph(f"(int64 steps) => (float y) {{ {loop} }}", zero=0.0)
    two_versions(
        tmp_path / "m", "shadow: {version: 2}", graph("(int64 steps) => (float y) { y = Cast<to = 1>(steps) }"), stuck
    )
    with serving(tmp_path, "--max-run-seconds", 0.5) as server:
        assert server.infer("m", {"steps": np.array(2**30)})["y"] == 2**30
        wait_for(lambda: shadowed(server, "m", "failed"))
        assert server.get("/v2/health/live").status == server.get("/v2/health/ready").status == 200


def test_a_versions_own_files_take_the_place_of_the_models(tmp_path):
    two_versions(tmp_path / "m", "versions: all")
    (tmp_path / "m" / "labels.txt").write_text("a\nb\nc\nd")
    (tmp_path / "m" / "2" / "labels.txt").write_text("e\nf\ng\nh")
    body = body_of({"x": np.float32([[9, 0, 0, 0]])}, outputs=[{"name": "y", "parameters": {"classification": 1}}])
    with serving(tmp_path / "m") as server:
        found = [server.request("POST", f"/v2/models/m/versions/{each}/infer", body).outputs["y"] for each in (1, 2)]
        assert [each.item() for each in found] == ["10.0:0:a", "11.0:0:e"]
        assert [each["version"] for each in server.get("/v2/models/m/stats").json()["model_stats"]] == ["1", "2"]


def test_a_replica_that_starts_with_a_broken_newest_version_serves_the_newest_that_loads(tmp_path):
    settings = {
        "m": "",
        "two": "versions: {latest: 2}",
        "trial": "canary: {version: 2, share: 0}",
        "all": "versions: all",
    }
    for name, text in settings.items():
        two_versions(tmp_path / name, text)
        for version in ("3", "4"):
            (save(tmp_path / name / version, plus(0)) / "model.onnx").write_bytes(b"corrupt")
    with serving(tmp_path, "--watch", "--watch-seconds", 0.03) as server:
        assert ([added(server, name) for name in settings], server.get("/v2/health/ready").status) == (
            [2, 2, 1, 2],
            200,
        )
        index = server.index()
        assert (index["m", "1"][1], "not an ONNX model" in index["m", "4"][1]) == ("not loaded", True)
        assert server.metric("jitney_model_loads_total", model="m", version="4", outcome="failure") == 1
        two_versions(tmp_path / "pinned", "versions: 2")
        (tmp_path / "pinned" / "2" / "model.onnx").write_bytes(b"corrupt")
        (tmp_path / "m" / "4" / "model.onnx").write_bytes(plus(4).SerializeToString())
        wait_for(lambda: added(server) == 4 and added(server, version=2) == 404)
        wait_for(lambda: "not an ONNX model" in server.index()["pinned", "2"][1])
        assert added(server, "pinned") == 503
