"""External weights: where they may be, and what a large model costs."""

import gc
import os
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest

from jitney_runtime import LoadError, load_model
from jitney_runtime.graph.files import Graph
from tests.support.graphs import graph, noise, plus
from tests.support.servers import run_jitney, serving


def stored_at(tensor, location, offset=0, length=None):
    onnx.external_data_helper.set_external_data(tensor, location, offset, length)
    tensor.ClearField("raw_data")


@pytest.mark.parametrize("way", ["relative", "absolute", "link", "missing"])
def test_weights_outside_the_models_folder_are_refused(tmp_path, way):
    (tmp_path / "secret").write_bytes(bytes(16))
    (tmp_path / "m").mkdir()
    (tmp_path / "m" / "link").symlink_to(tmp_path / "secret")
    model = plus(1)
    stored_at(model.graph.initializer[0], {"relative": "../secret", "absolute": str(tmp_path / "secret")}.get(way, way))
    (tmp_path / "m" / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(LoadError, match="is missing" if way == "missing" else "outside the model's folder"):
        load_model(tmp_path / "m", device="cpu")


def test_a_copy_left_by_a_crash_is_removed(tmp_path, monkeypatch):
    monkeypatch.setenv("JITNEY_CACHE_FOLDER", str(tmp_path / "cache"))
    (left := tmp_path / "cache" / "snapshots" / "left").mkdir(parents=True)
    (left / "weights").write_bytes(b"old")
    onnx.save(plus(1), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    load_model(tmp_path / "m.onnx", device="cpu").close()
    assert not list(left.parent.iterdir())


def test_a_trial_that_fails_keeps_no_graph_in_memory_until_a_collection(open_engine):
    def graphs_alive():
        return sum(isinstance(each, Graph) for each in gc.get_objects())

    # Most lengths, the first to be tried among them, do not fit the weights.
    model = graph("(float[N, L] x) => (float[N, 3] y) { f = Flatten(x)  y = MatMul(f, w) }", w=noise(224, 3))
    gc.collect()
    gc.disable()
    try:
        before = graphs_alive()
        assert open_engine(model).description.example["x"].shape == (1, 224)
        assert graphs_alive() == before
    finally:
        gc.enable()


@pytest.mark.parametrize("given", ["", "model.pkl"])
def test_serve_names_the_convert_line_and_never_opens_a_pickle(tmp_path, given):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "opened"),)

    (tmp_path / "model.pkl").write_bytes(pickle.dumps(Trap()))
    result = run_jitney("serve", tmp_path / given, "--port", 0)
    assert (result.returncode, "jitney convert" in result.stderr, (tmp_path / "opened").exists()) == (1, True, False)


@pytest.mark.slow
# A fixed batch is compared with the graph that takes any, so for a while both are loaded.
@pytest.mark.parametrize(("rows", "copies_at_the_peak"), [("N", 1), (1, 2)])
def test_a_model_over_2_gb_is_audited_and_served_within_its_memory(tmp_path, rows, copies_at_the_peak):
    side, layers = 8192, 9
    nodes = " ".join(f"m{at} = MatMul(h{at}, w{at})  h{at + 1} = Tanh(m{at})" for at in range(layers))
    model = graph(f"(float[{rows}, {side}] h0) => (float[{rows}, {side}] h{layers}) {{ {nodes} }}")
    expected = x = noise(2, side)
    with (tmp_path / "weights").open("wb") as file:
        for at in range(layers):
            weights = (np.random.default_rng(at).random((side, side), "f4") - 0.5) * (3 / side**0.5)
            tensor = model.graph.initializer.add(name=f"w{at}", data_type=1, dims=weights.shape, raw_data=b"-")
            stored_at(tensor, "weights", file.tell(), weights.nbytes)
            weights.tofile(file)
            expected = np.tanh(expected @ weights)
    (tmp_path / "big.onnx").write_bytes(model.SerializeToString())
    size = (tmp_path / "weights").stat().st_size
    try:
        with serving(tmp_path / "big.onnx") as server:
            np.testing.assert_allclose(server.infer("big", {"h0": x}, binary=True)[f"h{layers}"], expected, atol=1e-4)
            status = Path(f"/proc/{server.process.pid}/status").read_text()
            peak, now = (1024 * int(status.partition(key)[2].split()[0]) / size for key in ("VmHWM:", "VmRSS:"))
            print(f"memory is {now:.2f} x {size / 1e9:.2f} GB, and was {peak:.2f} x at its peak")
            assert (size > 2**31, server.logs("model ready")[0]["batching"]) == (True, "proved")
            assert peak < copies_at_the_peak + 0.4
            assert now < 1.3
    finally:
        (tmp_path / "weights").unlink()
