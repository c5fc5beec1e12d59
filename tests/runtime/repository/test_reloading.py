"""Models change under a running server."""

import os
import shutil
import time

import numpy as np
import onnx
import psutil
import pytest
import tritonclient.http as triton
from fastapi import FastAPI
from fastapi.testclient import TestClient

import jitney
from tests.support.graphs import graph, plus, save
from tests.support.servers import body_of, serving, wait_for
from tests.support.traffic import added, traffic

WATCH = ("--watch", "--watch-seconds", 0.03)


def with_weights(amount):
    """`plus`, with 4 MB of weights that all count."""
    text = (
        "(float[N, 4] x) => (float[N, 4] y) { z = Mul(x, zero)  h = MatMul(z, up)  g = Add(h, b)  k = MatMul(g, down)"
    )
    weights = {
        "up": np.ones((4, 2**17), "f4"),
        "b": np.ones(2**17, "f4"),
        "down": np.full((2**17, 4), amount / 2**17, "f4"),
    }
    return graph(text + " y = Add(x, k) }", zero=0.0, **weights)


def external(model, folder):
    """The bytes of each file."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, size_threshold=16, location="weights")
    return {name: (folder / name).read_bytes() for name in ("model.onnx", "weights")}


def write_slowly(path, content):
    with path.open("wb") as file:
        for start in range(0, len(content), step := len(content) // 4 + 1):
            file.write(content[start : start + step])
            file.flush()
            time.sleep(0.04)


def failures(server):
    return len(server.logs("reload failed") + server.logs("model unavailable"))


def test_new_changed_and_removed_models_are_picked_up(tmp_path, lane):
    with serving(tmp_path, *WATCH, *lane) as server:
        assert server.get("/v2/health/ready").refuses("no model is loaded", 503)
        save(tmp_path / "m" / "2", plus(2))
        wait_for(lambda: added(server) == 2)
        with traffic(server) as seen:
            save(tmp_path / "m" / "10", plus(10))
            wait_for(lambda: added(server, version=2) == 404)
            (tmp_path / "m" / "10" / "model.onnx").write_bytes(b"corrupt")
            wait_for(lambda: failures(server))
            assert server.index()["m", "10"] == (
                "READY",
                f"the last reload failed: {server.logs('reload failed')[0]['error']}",
            )
            (tmp_path / "m" / "11").mkdir()
            (tmp_path / "m" / "11" / "model.onnx").write_bytes(b"")
            wait_for(lambda: "is empty" in server.index()["m", "11"][1])
            assert (added(server), server.get("/v2/health/ready").status) == (10, 200)
            write_slowly(tmp_path / "m" / "11" / "model.onnx", plus(11).SerializeToString())
            wait_for(lambda: seen[11])
        assert set(seen) <= {2, 10, 11}
        assert server.metric("jitney_model_loads_total", version="11", outcome="failure") == 1
        shutil.rmtree(tmp_path / "m")
        wait_for(lambda: added(server) == 404 and not server.index())
        assert 'model="m"' not in server.get("/metrics").body.decode()


@pytest.mark.slow
def test_fifty_reloads_under_traffic_fail_no_request_and_leak_nothing(tmp_path, lane):
    folder, scratch = tmp_path / "m", tmp_path / "scratch"
    external(with_weights(0), folder / "1")
    # onnxruntime keeps the memory of a version's largest batch, which would otherwise be a matter of luck.
    flags = (*WATCH, *lane, "--set", "batching.max_rows=4")
    with serving(folder, *flags) as server, traffic(server, clients=64) as seen:
        process, version, usage = psutil.Process(server.process.pid), 1, []
        for amount in range(1, 51):
            files, kind = external(with_weights(amount), scratch), amount % 4
            if kind < 2:
                (folder / str(version := version + 1)).mkdir()
            here = folder / str(version)
            if kind == 0:
                scratch.replace(here)
            elif kind == 1:
                for name, content in files.items():
                    write_slowly(here / name, content)
            elif kind == 2:
                with (here / "weights").open("r+b") as file:
                    file.write(files["weights"])
            else:
                before = failures(server)
                os.truncate(here / "weights", 100)
                wait_for(lambda before=before: failures(server) > before)
                (here / "weights").write_bytes(files["weights"])
            wait_for(lambda amount=amount: seen[amount])
            wait_for(lambda: "UNLOADING" not in str(server.index()))
            time.sleep(0.3)  # for the memory to be given back
            series = len(server.get("/metrics").body.splitlines())
            usage.append((process.memory_info().rss, process.num_threads(), process.num_fds(), series))
    assert set(seen) <= set(range(51))
    fifth, last = np.array(usage[4]), np.min(usage[-3:], axis=0)
    print(f"after the fifth {fifth}, at the end {last}, answers {seen.total()}")
    assert (last <= 1.1 * fifth + [0, 2, 0, 0]).all()


def test_overwriting_external_weights_does_not_reach_a_loaded_model(tmp_path):
    external(with_weights(1), tmp_path / "m")
    with serving(tmp_path / "m", "--cache-folder", tmp_path / "cache") as server:
        with (tmp_path / "m" / "weights").open("r+b") as file:
            file.write(external(with_weights(2), tmp_path / "other")["weights"])
        assert added(server) == 1
        os.truncate(tmp_path / "m" / "weights", 0)
        assert added(server) == 1
        assert not list((tmp_path / "cache" / "snapshots").iterdir())


def test_a_swapped_kubernetes_link_is_one_reload(tmp_path):
    volume = tmp_path / "m"
    for amount in (1, 2):
        for name in external(plus(amount), volume / f"..{amount}"):
            os.utime(volume / f"..{amount}" / name, (1, 1))
    (volume / "..data").symlink_to("..1")
    for name in ("model.onnx", "weights"):
        (volume / name).symlink_to(f"..data/{name}")
    with serving(volume, *WATCH) as server:
        (volume / "..new").symlink_to("..2")
        (volume / "..new").replace(volume / "..data")
        wait_for(lambda: added(server) == 2)
        time.sleep(0.3)
        assert (len(server.logs("model ready")), failures(server), list(server.index())) == (2, 0, [("m", "1")])


def test_a_pipeline_follows_its_steps_and_outlives_them(tmp_path):
    save(tmp_path / "step", plus(1))
    (tmp_path / "m").mkdir()
    (tmp_path / "m" / "model.yaml").write_text("pipeline: [{model: step}]")
    with serving(tmp_path, *WATCH) as server, traffic(server) as seen:
        onnx.save(plus(2), tmp_path / "step" / "model.onnx")
        wait_for(lambda: seen[2])
        shutil.rmtree(tmp_path / "step")
        wait_for(lambda: 'unknown model "step"' in server.index()["m", "1"][1])
        assert (added(server), added(server, "step")) == (2, 404)
    assert set(seen) <= {1, 2}


def test_loading_a_step_remakes_its_pipeline_and_a_stray_file_replaces_no_model(tmp_path):
    save(tmp_path / "step", plus(1))
    (tmp_path / "m").mkdir()
    (tmp_path / "m" / "model.yaml").write_text("pipeline: [{model: step}]")
    with serving(tmp_path, "--admin-key", "admin") as server:
        (tmp_path / "m" / "model.yaml").write_text("pipeline: [{model: step}]")
        for folder in (tmp_path, tmp_path / "step"):
            onnx.save(plus(2), folder / "model.onnx")
        assert (server.admin("load", "step").status, added(server)) == (200, 2)


def test_tritons_client_lists_loads_and_unloads(tmp_path):
    models, key = tmp_path / "models", {"Authorization": "Bearer admin"}
    save(models / "m", plus(1))
    save(tmp_path / "outside", plus(9))
    with serving(models, "--admin-key", "admin") as server:
        client = triton.InferenceServerClient(f"127.0.0.1:{server.port}")
        save(models / "new", plus(5))
        onnx.save(plus(2), models / "m" / "model.onnx")
        assert [each["state"] for each in client.get_model_repository_index()] == ["READY", "UNAVAILABLE"]
        client.load_model("new", headers=key)
        assert (added(server), added(server, "new")) == (1, 5)
        client.load_model("m", headers=key)
        client.unload_model("new", headers=key)
        assert (added(server), added(server, "new"), client.is_server_ready()) == (2, 404, True)
        wait_for(lambda: server.index()["new", "1"] == ("UNAVAILABLE", "unloaded"))
        (models / "m" / "model.onnx").write_bytes(b"corrupt")
        assert server.admin("load", "m").refuses("not an ONNX model")
        assert server.admin("load", "m", body={"parameters": {"config": "{}"}}).refuses('"config" is not supported')
        assert server.admin("unload", "m", key="wrong").status == 401
        for name in ("..", "..%2Foutside", str(tmp_path / "outside").replace("/", "%2F")):
            assert server.admin("load", name).status == 404
        assert added(server) == 2


def test_a_mounted_application_watches_too(tmp_path):
    outer = FastAPI()
    outer.mount("/ml", jitney.create_app(save(tmp_path / "m", plus(1)), device="cpu", watch=True, watch_seconds=0.03))
    body = body_of({"x": np.zeros((1, 4), "f4")})
    with TestClient(outer) as client:
        onnx.save(plus(2), tmp_path / "m" / "model.onnx")
        wait_for(lambda: client.post("/ml/v2/models/m/infer", json=body).json()["outputs"][0]["data"][0] == 2)
        assert client.post("/ml/v2/repository/models/m/unload").status_code == 403
