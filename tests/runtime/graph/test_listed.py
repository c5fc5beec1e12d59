"""Weights that a graph lists as inputs run as constants, and a request may still replace them."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support.engines import Watched, loaded, together
from tests.support.graphs import assert_same, graph, noise, solo
from tests.support.task_models import encoder, token_inputs, with_files


def listed(rows="N", width=64):
    inputs = f"float[{rows}, {width}] x, float[{width}, {width}] w, float[{width}] b"
    text = f"({inputs}) => (float[{rows}, {width}] y) {{ h = MatMul(x, w)  y = Add(h, b) }}"
    return graph(text, w=noise(width, width), b=noise(width))


def replaceable(session):
    """What onnxruntime itself takes for no constant."""
    return [each.name for each in session._sess.overridable_initializers]


@pytest.mark.parametrize(
    ("rows", "config"), [("N", {}), (1, {}), ("N", {"runner": "bucketed"}), ("N", {"device": ["cpu", "cpu"]})]
)
def test_a_weight_that_is_sent_is_used_for_that_request_alone(open_engine, rows, config):
    model, x = listed(rows), {"x": noise(1, 64)}
    engine = open_engine(model, config | {"batching": {"max_rows": 4}})
    requests = [x, x | {"w": noise(64, 64, seed=1)}, x, x | {"b": noise(64, seed=1)}, x]
    for inputs, answer in zip(requests, together(engine, requests), strict=True):
        assert_same(answer, solo(model)(inputs))
    assert [spec.optional for spec in engine.description.signature.inputs.values()] == [False, True, True]


def test_they_are_constants_unless_they_are_few(open_engine):
    assert replaceable(open_engine(listed()).batcher.runner.session) == []
    assert sorted(replaceable(open_engine(listed(width=4)).batcher.runner.session)) == ["b", "w"]


@pytest.mark.parametrize("has_cache", [True, False])
def test_large_ones_wait_on_disk_if_they_can(open_engine, tmp_path_factory, has_cache):
    cache, model, x = tmp_path_factory.mktemp("cache") / "folder", listed(width=1500), {"x": noise(1, 1500)}
    if not has_cache:
        cache.write_text("a file")
    engine = open_engine(model, {"batching": {"max_rows": 2}}, cache_folder=cache)
    runner, requests = Watched(engine), [x, x, x | {"b": noise(1500, seed=1)}]
    for inputs, answer in zip(requests, together(engine, requests), strict=True):
        assert_same(answer, solo(model)(inputs))
    assert (str(cache) in Path("/proc/self/maps").read_text(), len(runner.runs)) == (has_cache, 2)
    assert not list(cache.glob("*/*"))


def test_a_task_runs_on_them(tmp_path):
    model = encoder()
    model.graph.initializer.append(onnx.numpy_helper.from_array(noise(8, 4096), "wide"))
    model.graph.node.append(onnx.helper.make_node("MatMul", ["hidden", "wide"], ["last_hidden_state"]))
    del model.graph.output[:]
    model.graph.output.append(onnx.helper.make_tensor_value_info("last_hidden_state", 1, ["N", "S", 4096]))
    model.graph.input.append(onnx.helper.make_tensor_value_info("wide", 1, [8, 4096]))
    mean = solo(model)(token_inputs("a shared taxi"))["last_hidden_state"][0].mean(0)
    (engine,) = loaded(with_files(tmp_path / "m", model)).engines
    (answer,) = together(engine, [token_inputs("a shared taxi")], for_task=True)
    engine.close()
    np.testing.assert_allclose(*answer.values(), [mean], atol=1e-4)
    assert replaceable(engine.batcher.runner.session) == []
