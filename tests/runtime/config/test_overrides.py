"""`--set KEY=VALUE`."""

import json
import subprocess

import numpy as np
import onnx
import pytest
from fastapi.testclient import TestClient

import jitney
from jitney_runtime import LoadError
from jitney_runtime.config.model_yaml import ModelConfig, parse_yaml
from jitney_runtime.config.spec import read_settings
from jitney_runtime.repository.catalog import Catalog
from tests.support.graphs import graph, mlp, noise, plus, save
from tests.support.outside import tool
from tests.support.servers import body_of, run_jitney, serving, wait_for
from tests.support.traffic import added


def settings_of(folder, *overrides):
    (listing,) = Catalog([folder], folder, overrides=overrides).listings.values()
    if listing.problem:
        raise LoadError(listing.problem)
    return read_settings(listing.wanted[0]).config


def max_rows(app, model="m"):
    return TestClient(app).get(f"/v2/models/{model}/config").json()["max_batch_size"]


@pytest.mark.parametrize(
    ("own", "overrides", "expected"),
    [
        ("threads: 1", ["threads=2", "threads=3", "precision=FP16"], "{threads: 3, precision: fp16}"),
        ("batching: {max_delay_ms: 5}", ["batching.max_rows=8"], "batching: {max_delay_ms: 5, max_rows: 8}"),
        ("batching: {max_delay_ms: 5}", ["batching={max_rows: 8}"], "batching: {max_delay_ms: 5, max_rows: 8}"),
        ("image: {size: 8, mean: 1}", ["image.fit=crop"], "image: {size: 8, mean: 1, fit: crop}"),
        ("device: [cpu, cpu]", ["device=['cpu:1', 'cpu:2']"], "device: ['cpu:1', 'cpu:2']"),
        ("{}", ["task_output=a=b,c", "outputs=x,y"], "{task_output: 'a=b,c', outputs: ['x,y']}"),
        ("padding: {values: {a: 0}}", ["padding.values.input.1=7"], "padding: {values: {a: 0, input.1: 7}}"),
        ("{}", ["padding.side=left", "padding.values.0=1"], "padding: {values: {'0': 1}, side: left}"),
        ("{}", ["sequence.state.past.0.key=present.0.key"], "sequence: {state: {past.0.key: present.0.key}}"),
        ("{}", ["placement./layer.0/*=cpu", "placement={a=b: cpu}"], "placement: {/layer.0/*: cpu, a=b: cpu}"),
        ("padding: {values: {a: 0, b: 0}}", ["padding.values.b=null"], "padding: {values: {a: 0}}"),
        ("padding: {values: {a: 0}}", ["padding.axes.b=null"], "padding: {values: {a: 0}, axes: {b: null}}"),
        ("placement: {a: cpu}", ["placement=null", "placement.b=cpu"], "placement: {b: cpu}"),
        ("threads: 2", ["threads=null", "padding.max_length=null"], "{}"),
        ("precision: fp16", ["precision_tolerance=0.5"], "{precision: fp16, precision_tolerance: 0.5}"),
        ("{precision: fp16, precision_tolerance: 0.5}", ["precision=fp32"], "{}"),
        ("versions: all", ["versions.latest=2"], "versions: {latest: 2}"),
        ("versions: {latest: 2}", ["threads=1"], "{versions: {latest: 2}, threads: 1}"),
    ],
)
def test_overrides_give_what_one_file_would(tmp_path, own, overrides, expected):
    (save(tmp_path / "m", plus(1)) / "model.yaml").write_text(own)
    found, written = settings_of(tmp_path / "m", *overrides), ModelConfig.model_validate(parse_yaml(expected))
    assert found.model_dump(exclude_unset=True) == written.model_dump(exclude_unset=True)


def test_placement_patterns_go_before_the_files_in_the_order_given(tmp_path):
    save(tmp_path / "m", plus(1), {"placement": {"*": "cpu", "b*": "cpu"}})
    found = settings_of(tmp_path / "m", "placement.z*=cpu:1", "placement.b*=cpu:2").placement
    assert list(found.items()) == [("z*", "cpu:1"), ("b*", "cpu:2"), ("*", "cpu")]


def test_overrides_go_over_config_pbtxt_too(tmp_path):
    folder = save(tmp_path / "m", plus(1), {"threads": 2})
    (folder / "config.pbtxt").write_text("max_batch_size: 4 dynamic_batching { max_queue_delay_microseconds: 3000 }")
    config = settings_of(folder, "batching.max_rows=8")
    assert (config.batching.max_rows, config.batching.max_delay_ms, config.threads) == (8, 3, 2)
    assert settings_of(folder, "batching.max_rows=null").batching.max_rows is None


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("precison=fp16", 'did you mean "precision"'),
        ("precison=null", 'did you mean "precision"'),
        ("batching.max_row=8", 'did you mean "max_rows"'),
        ("padding.sied=left", 'did you mean "side"'),
        ("batching.max_rows=0", "greater than 0"),
        ("canary.share=2", "less than or equal to 1"),
        ("precision=fp8", "'fp32', 'fp16' or 'int8'"),
        ("precision.of=fp16", "'fp32', 'fp16' or 'int8'"),
        ("placement.fc.1=tpu", "not a device"),
        ("batching=8", "expected keys and values"),
        ("device=[cpu", "not YAML"),
        ("batching={max_rows: 1, max_rows: 2}", "set twice"),
        ("precision", "KEY=VALUE"),
        ("precision=", "KEY=VALUE"),
        ("=fp16", "KEY=VALUE"),
    ],
)
def test_what_no_model_could_accept_is_refused_before_any_is_looked_for(override, words):
    with pytest.raises(ValueError, match=words):
        jitney.create_app("absent.onnx", device="cpu", set=[override])


@pytest.mark.parametrize("command", ["serve", "inspect", "bench"])
def test_each_command_stops_at_a_wrong_key(tmp_path, command):
    done = run_jitney(command, save(tmp_path / "m", plus(1)), "--set", "precison=fp16")
    assert done.returncode == 1
    assert all(words in done.stderr for words in ('did you mean "precision"', "--set")), done.stderr
    assert "Traceback" not in done.stderr


def test_a_model_that_cannot_take_an_override_says_where_it_came_from(tmp_path):
    with pytest.raises(LoadError, match=r'padding\.values: Field required \(with --set "padding\.side=left"\)'):
        jitney.create_app(save(tmp_path / "m", plus(1)), device="cpu", set=["padding.side=left"])


def test_create_app_takes_a_list_or_a_mapping_over_the_variable(tmp_path, monkeypatch):
    two = graph("(float[N, 4] x) => (float[N, 4] a, float[N, 4] b, float[N, 4] c) { a = Abs(x) b = Neg(x) c = Exp(x) }")
    folder = save(tmp_path / "m", two)
    monkeypatch.setenv("JITNEY_SET", "batching.max_rows=3 'outputs=[a, c]'")
    for settings, rows in [({}, 3), ({"set": ["batching.max_rows=5"]}, 5), ({"set": {"batching": {"max_rows": 7}}}, 7)]:
        app = jitney.create_app(folder, device="cpu", **settings)
        outputs = [each["name"] for each in TestClient(app).get("/v2/models/m").json()["outputs"]]
        assert (max_rows(app), outputs) == (rows, ["a", "c"])


def test_every_model_has_them_through_reloads_and_new_versions(tmp_path):
    save(tmp_path / "m" / "1", plus(1), {"batching": {"max_rows": 2}})
    onnx.save(plus(9), tmp_path / "bare.onnx")
    flags = ("--set", "batching.max_rows=7", "--set=versions=all", "--watch", "--watch-seconds", 0.03)
    with serving(tmp_path, *flags) as server:
        save(tmp_path / "m" / "2", plus(2))
        onnx.save(plus(3), tmp_path / "m" / "1" / "model.onnx")
        wait_for(lambda: (added(server, version=1), added(server, version=2)) == (3, 2))
        for model in ("bare", "m/versions/1", "m/versions/2"):
            assert server.get(f"/v2/models/{model}/config").json()["max_batch_size"] == 7


def test_a_canarys_share_can_be_changed(tmp_path):
    save(tmp_path / "m" / "1", plus(1))
    save(tmp_path / "m" / "2", plus(2))
    (tmp_path / "m" / "model.yaml").write_text("canary: {version: 2, share: 0}")
    with serving(tmp_path, "--set", "canary.share=1") as server:
        assert (added(server), added(server, version=1)) == (2, 1)


def test_a_file_is_not_served_as_a_version_that_it_is_not(tmp_path):
    onnx.save(plus(1), tmp_path / "m.onnx")
    with pytest.raises(LoadError, match=r"ask for version 2, which .*m\.onnx lacks"):
        jitney.create_app(tmp_path / "m.onnx", device="cpu", set=["versions=2"])


def test_a_pipeline_leaves_to_its_steps_what_only_a_graph_can_take(tmp_path):
    save(tmp_path / "step", mlp())
    (tmp_path / "chain").mkdir()
    (tmp_path / "chain" / "model.yaml").write_text("pipeline: [{model: step}]")
    body = body_of({"x": noise(1, 4)})

    def answer(model, *overrides):
        client = TestClient(jitney.create_app(tmp_path, device="cpu", set=overrides))
        return client.post(f"/v2/models/{model}/infer", json=body).json()["outputs"][0]["data"]

    assert answer("chain", "precision=fp16") == answer("step", "precision=fp16") != answer("step")


def test_inspects_curl_line_makes_its_body_with_them(tmp_path):
    tool("curl")
    text = "(float[N, 5000] x, float[N, 1] label) => (float[N, 5000] y, float[N, 1] z) { y = Neg(x) z = Abs(label) }"
    folder = save(tmp_path / "m", graph(text))
    with serving(folder, "--set", "outputs=[y]") as server:
        printed = run_jitney("inspect", folder, "--port", server.port, "--device", "cpu", "--set", "outputs=[y]").stdout
        reply = subprocess.run(printed.splitlines()[-1], shell=True, capture_output=True, check=True).stdout
    assert [(each["name"], np.size(each["data"])) for each in json.loads(reply)["outputs"]] == [("y", 5000)]
