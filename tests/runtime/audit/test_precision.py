import json

import numpy as np
import pytest

from jitney_runtime import LoadError, load_model
from tests.support import graphs
from tests.support.engines import Watched, together
from tests.support.graphs import graph, noise, save, solo
from tests.support.servers import run_jitney, serving
from tests.support.task_models import encoder, token_inputs, with_files

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
WIDE = graph(
    "(float[N, 128] x) => (float[N, 16] y) { h = Gemm<transB = 1>(x, w, b)  r = Relu(h)  y = MatMul(r, v) }",
    w=noise(256, 128) / 11,
    b=noise(256),
    v=noise(256, 16) / 16,
)


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def with_samples(folder, samples):
    (folder / "samples").mkdir()
    for number, inputs in enumerate(samples):
        np.savez(folder / "samples" / f"{number}.npz", **inputs)
    return folder


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("precision", "most"), [("fp16", 0.005), ("int8", 0.03)])
def test_a_converted_model_takes_and_gives_fp32_and_still_batches(open_engine, device, precision, most):
    engine = open_engine(WIDE, {"precision": precision}, device)
    runner, requests = Watched(engine), [{"x": noise(1, 128, seed=seed)} for seed in range(3)]
    answers = together(engine, [*requests, {"x": noise(1, 128) * 500}])
    assert (engine.description.verdict, len(runner.runs)) == ("proved", 1)
    for inputs, answer in zip(requests, answers, strict=False):
        assert answer["y"].dtype == np.float32
        assert 1e-5 < relative_error(answer["y"], solo(WIDE)(inputs)["y"]) < most
    assert 1e-5 < engine.description.precision.error < most


@pytest.mark.parametrize("device", DEVICES)
def test_convolutions_are_calibrated_on_the_owners_samples(tmp_path, lane, device):
    model, samples = graphs.resnet(), [{"x": noise(2, 3, 6, 6, seed=seed)} for seed in range(6)]
    folder = with_samples(save(tmp_path / "m", model, {"precision": "int8"}), samples)
    with serving(folder, *lane, device=device) as server:
        assert all(words in " ".join(server.stdout.split()) for words in ("calibrated on 6", "proved", "the speed of"))
        assert 1e-4 < relative_error(server.infer("m", samples[0])["y"], solo(model)(samples[0])["y"]) < 0.05


def test_sensitive_ops_stay_in_fp32(open_engine):
    model = graph(
        "(float[N, 64] x) => (float[N, 1] y)"
        "{ big = Mul(x, k)  p = Pow(big, two)  s = ReduceMean(p, at1)  y = Sqrt(s) }",
        k=1000.0,
        two=2.0,
        at1=[1],
    )
    (answer,) = together(open_engine(model, {"precision": "fp16"}), [{"x": np.ones((1, 64), "f4")}])
    assert answer["y"].item() == pytest.approx(1000, rel=1e-3)


def test_the_owners_samples_expose_an_error_that_made_up_ones_do_not(tmp_path):
    folder = save(
        tmp_path / "m",
        graph("(float[N, 2] x) => (float[N, 2] y) { m = Mul(x, k)  y = Tan(m) }", k=1.0004),
        {"precision": "fp16"},
    )
    described = json.loads(run_jitney("inspect", folder, "--json", "--device", "cpu").stdout)["models"][0]["precision"]
    assert (described["error"] < 0.002, described["checked_on"], described["speed_up"] > 0) == (
        True,
        "8 made-up samples",
        True,
    )
    with pytest.raises(LoadError, match=r'fp16 is refused: output "y" is off by \d+\.\d+% on 1 of your samples'):
        load_model(with_samples(folder, [{"x": np.array([[3001, 5007]], "f4")}]), device="cpu")


@pytest.mark.parametrize(
    ("model", "config", "words"),
    [
        (WIDE, {"precision": "int8", "precision_tolerance": 1e-5}, "int8 is refused: .* off by"),
        (graphs.echo(), {"precision": "int8"}, "no weights"),
        (
            graph("(float[N, 2] x) => (float[N, 2] y) { d = Sub(x, k)  y = Log(d) }", k=9.0),
            {"precision": "fp16"},
            "no number",
        ),
        (WIDE, {"precision_tolerance": 0.1}, "needs a precision"),
    ],
)
def test_refusals(open_engine, model, config, words):
    with pytest.raises(LoadError, match=words):
        open_engine(model, config)


def test_a_sample_that_is_no_request_is_named(tmp_path):
    folder = with_samples(save(tmp_path / "m", WIDE, {"precision": "fp16"}), [{"x": np.ones((1, 128))}])
    with pytest.raises(LoadError, match=r"0\.npz.*takes FP32, got FP64"):
        load_model(folder, device="cpu")


def test_a_task_runs_on_the_converted_graph(tmp_path, lane):
    mean = solo(encoder())(token_inputs("a shared taxi"))["hidden"][0].mean(0)
    with serving(with_files(tmp_path / "m", encoder(rows=1), {"precision": "fp16"}), *lane) as server:
        assert (
            1e-5
            < relative_error(server.predict("m", ["a shared taxi"]).predictions[0], mean / np.linalg.norm(mean))
            < 0.01
        )


@pytest.mark.parametrize("device", DEVICES)
def test_tf32_is_off_unless_asked_for_and_is_reported(open_engine, device):
    plain, asked = (open_engine(WIDE, config, device) for config in (None, {"tf32": True}))
    assert (plain.description.tf32, asked.description.tf32, bool(asked.description.notes)) == (
        False,
        device == "cuda",
        device == "cpu",
    )
    assert asked.description.tolerance == (1e-2 if device == "cuda" else 1e-4)


@pytest.mark.parametrize(
    "nodes",
    [
        "rate = Constant<value_float = 0.731>()  angle = Mul(x, rate)  y = Cos(angle)",
        "i = Cast<to = 7>(x)  row = Gather(table, i)  y = Relu(row)",
    ],
)
def test_positions_and_ids_past_2048_stay_exact_in_fp16(open_engine, nodes):
    model, inputs = (
        graph(f"(float[N, 2] x) => (float[N, 2] y) {{ {nodes} }}", table=abs(noise(5000))),
        {"x": np.array([[4099, 4097]], "f4")},
    )
    (answer,) = together(open_engine(model, {"precision": "fp16"}), [inputs])
    np.testing.assert_allclose(answer["y"], solo(model)(inputs)["y"], atol=5e-3)


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_a_scaler_and_weights_listed_as_inputs_are_converted(open_engine, precision):
    nodes = "s = ai.onnx.ml.Scaler<offset = [0.5], scale = [2.0]>(x)  y = MatMul(s, w)"
    model = graph(f"(float[N, 128] x, float[128, 8] w) => (float[N, 8] y) {{ {nodes} }}", w=noise(128, 8))
    engine = open_engine(model, {"precision": precision})
    assert (list(engine.description.signature.inputs), engine.description.precision.error > 1e-5) == (["x"], True)
