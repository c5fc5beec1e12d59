import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import yaml

from jitney_runtime import InvalidRequestError, LoadError, OverloadedError
from jitney_runtime.core.request import Request
from tests.support import graphs
from tests.support.engines import Watched, answer_of, loaded, together
from tests.support.graphs import assert_same, graph, noise, save, solo
from tests.support.outside import ROOT
from tests.support.servers import body_of, post_bytes, run_jitney, serving, wait_for

PLACED = ROOT / "models" / "repository" / "placed"
PAIR = graph("(float[N, 3] a, float[N, 3] b) => (float[N, 3] sum) { sum = Add(a, b) }")
ENSEMBLE = """
name: "ensemble" platform: "ensemble" max_batch_size: 8
input [ { name: "RAW" data_type: TYPE_FP32 dims: [ 4 ] } ]
output [ { name: "OUT", data_type: TYPE_FP32, dims: [ 3 ] } ]
parameters [ { key: "a [" value: { string_value: "b" } } ]  # it's ignored
ensemble_scheduling { step [
  { model_name: "mlp" model_version: -1 input_map { key: "x" value: "copy" } output_map { key: "y" value: "OUT" } },
  { model_name: "echo" model_version: 1 input_map { key: "x" value: "RAW" } output_map { key: "y" value: "copy" } }
] }
"""


def step(model, inputs=None, outputs=None, **rest):
    return {"model": model, "inputs": inputs or {}, "outputs": outputs or {}, **rest}


def write(folder, name, content):
    (folder / name).mkdir()
    if isinstance(content, str):
        (folder / name / "config.pbtxt").write_text("\ufeff" + content, newline="\r\n")
    else:
        (folder / name / "model.yaml").write_text(yaml.safe_dump({"pipeline": content}))


def with_steps(folder):
    models = {"echo": graphs.echo(), "pair": PAIR, "to_ids": graphs.to_ids(), "lookup": graphs.lookup()}
    for name, model in (models | {"busy": graphs.busy(), "busy2": graphs.busy()}).items():
        save(folder / name, model)
    save(folder / "mlp", graphs.mlp(), {"batching": {"max_delay_ms": 10}})
    return folder


@pytest.fixture(scope="module")
def server(tmp_path_factory, lane):
    folder = with_steps(tmp_path_factory.mktemp("pipelines"))
    write(folder, "ensemble", ENSEMBLE)
    (folder / "ensemble" / "2").mkdir()
    write(
        folder, "diamond", [step("pair"), step("mlp", outputs={"y": "a"}), step("ensemble", {"RAW": "x"}, {"OUT": "b"})]
    )
    write(folder, "words", [step("to_ids"), step("lookup", name="table")])
    write(folder, "fork", [step("busy", outputs={"y": "one"}), step("busy2", outputs={"y": "two"})])
    with serving(folder, PLACED, *lane) as started:
        yield started


def under_load(server, model, name, width):
    requests = [noise(1 + seed % 3, width, seed=seed) for seed in range(96)]
    with ThreadPoolExecutor(32) as clients:
        return zip(requests, list(clients.map(lambda x: server.infer(model, {name: x}), requests)), strict=True)


def test_a_pipeline_of_models_and_an_ensemble_batches_each_step_across_callers(server):
    assert server.get("/v2/models/diamond").json()["outputs"] == [{"name": "sum", "datatype": "FP32", "shape": [-1, 3]}]
    assert server.get("/v2/models/ensemble/versions/2/ready").status == 200
    runs, alone = server.stats("mlp")["execution_count"], solo(graphs.mlp())
    for x, answer in under_load(server, "diamond", "x", 4):
        assert_same(answer, {"sum": 2 * alone({"x": x})["y"]})
    assert server.stats("mlp")["execution_count"] - runs < 96
    assert server.stats("diamond")["inference_count"] == 192
    np.testing.assert_allclose(
        server.predict("ensemble", noise(2, 4).tolist()).predictions, alone({"x": noise(2, 4)})["y"], atol=1e-5
    )


def test_an_error_names_its_step(server):
    assert server.post("words", body_of({"x": np.array([[1, 99]], "f4")})).refuses(
        'step "table": input "ids": index 99'
    )
    assert server.post("words", body_of({"x": noise(1, 3)})).refuses("the model takes shape [-1, 2]")
    assert server.infer("words", {"x": np.array([[1, 9]], "f4")})["y"].shape == (1, 2, 3)


def test_independent_steps_run_at_once_and_cancelling_reaches_each(server):
    def gauges(name):
        return [server.metric(f"jitney_{name}", model=model) for model in ("busy", "busy2")]

    first = server.connect().send(post_bytes("fork", body_of({"steps": np.array(1_500_000)})))
    wait_for(lambda: gauges("running_batches") == [1, 1])
    endless = server.connect().send(post_bytes("fork", body_of({"steps": np.array(10**12)})))
    wait_for(lambda: gauges("queue_requests") == [1, 1])
    endless.close()
    assert first.receive().outputs == {"one": 1_500_000, "two": 1_500_000}
    assert server.infer("fork", {"steps": np.array(2)}) == {"one": 2, "two": 2}


def test_the_placed_example_gives_the_uncut_graphs_answers(server):
    alone = solo(PLACED / "model.onnx")
    for x, answer in under_load(server, "placed", "x", 3):
        assert_same(answer, alone({"x": x}))


def test_inspect_shows_the_stages_and_what_crosses():
    (described,) = json.loads(run_jitney("inspect", PLACED, "--json", "--device", "cpu").stdout)["models"]
    assert [each.partition(" on ")[2] for each in described["steps"]] == [
        "cpu: x -> fc1 (proved)",
        "cpu:0: fc1 -> fc2 (proved)",
        "cpu:1: fc1 -> fc3 (proved)",
        "cpu:0: fc2, fc3 -> fc4 (proved)",
        "cpu:1: fc2, fc3 -> fc5 (proved)",
        "cpu:0: fc4, fc5 -> out (proved)",
    ]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ([step("ecko")], 'did you mean "echo"'),
        ([step("echo", version=2)], 'no version "2"'),
        ([step("echo", {"z": "x"})], 'has no input "z"'),
        (
            [step("echo", outputs={"y": "ids"}), step("lookup")],
            'step "lookup" takes ids: INT64 [-1, 2], but the pipeline has',
        ),
        ([step("echo", outputs={"y": "a"}), step("pair")], "FP32 [-1, 3], but the pipeline has a: FP32 [-1, 4]"),
        ([step("echo"), step("mlp")], 'both give "y"'),
        ([step("echo", {"x": "p"}, {"y": "q"}), step("echo", {"x": "q"}, {"y": "p"}, name="back")], "cycle"),
        ([step("made")], "cycle: made -> made"),
        (ENSEMBLE.replace('value: "RAW"', 'value: "ROW"'), 'takes "ROW", which nothing gives'),
        (ENSEMBLE.replace('"RAW" data_type: TYPE_FP32', '"RAW" data_type: TYPE_INT8'), '"RAW" as TYPE_INT8'),
        (ENSEMBLE[:-5], "cannot read"),
        ('backend: "pytorch"', "pytorch"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_pipeline_is_checked_at_load(tmp_path, content, words):
    write(with_steps(tmp_path), "made", content)
    repository = loaded(tmp_path)
    assert words in repository.entry("made").failure
    assert repository.entry("echo").state == "ready"


def named(model):
    for node in model.graph.node:
        node.name = node.output[0]
    return model


@pytest.mark.parametrize("seed", range(8))
def test_any_placement_gives_the_uncut_graphs_answers(open_engine, seed):
    model, random = named(graphs.transformer()), np.random.default_rng(seed)
    chosen = random.choice([node.name for node in model.graph.node], 5, replace=False)
    engine = open_engine(model, {"placement": {str(name): f"cpu:{random.integers(2)}" for name in chosen}})
    requests = [
        {"input_ids": (ids := random.integers(0, 50, (1, n))), "attention_mask": ids * 0 + 1} for n in (3, 3, 7)
    ]
    for inputs, answer in zip(requests, together(engine, requests), strict=True):
        assert_same(answer, solo(model)(inputs))


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"placement": {"fc9*": "cpu:0"}}, "matches no node"),
        ({"placement": {"h": "cpu:0"}, "precision": "fp16"}, "`precision` cannot be used with placement"),
        ({"outputs": ["yy"]}, 'did you mean "y"'),
    ],
)
def test_bad_cuts_are_refused(open_engine, config, words):
    with pytest.raises(LoadError, match=words):
        open_engine(named(graphs.mlp()), config)


def test_outputs_prunes_the_training_cost_and_its_label(tmp_path, lane):
    model = graph(
        """(float[N, 4] x, int64[N] label) => (float[N, 4] y, float cost) {
            h = Tanh(x)  y = Softmax(h)  cost = SoftmaxCrossEntropyLoss(h, label)
        }"""
    )
    with serving(save(tmp_path / "m", model, {"outputs": ["y", "h"]}), *lane) as server:
        assert "proved" in server.stdout
        answer, x = server.infer("m", {"x": noise(2, 4)}), noise(2, 4)
        assert_same(answer, {"y": solo(model)({"x": x, "label": np.zeros(2, "i8")})["y"], "h": np.tanh(x)})


def test_nodes_in_any_order_are_traced_in_the_right_one(open_engine):
    model = graphs.mlp()
    nodes = [onnx.NodeProto.FromString(node.SerializeToString()) for node in reversed(model.graph.node)]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    assert open_engine(model).description.verdict == "proved"


def test_placement_keeps_unread_inputs_and_ignores_stale_inner_sizes(open_engine):
    model = named(
        graph("(float[N, T] x, int64[N] unread) => (float[N, T] y) <float[1, 5] a> { a = Neg(x)  y = Relu(a) }")
    )
    inputs = {"x": noise(2, 3), "unread": np.zeros(2, "i8")}
    (answer,) = together(open_engine(model, {"placement": {"a": "cpu:0", "y": "cpu:1"}}), [inputs])
    assert_same(answer, {"y": np.maximum(-inputs["x"], 0)})


def test_a_burst_does_not_overfill_a_later_steps_queue(tmp_path):
    save(tmp_path / "spread", graph("(float[N, 1] x) => (float[N, 256] h) { h = Tile(x, k) }", k=[1, 256]))
    save(tmp_path / "slow", graph("(float[N, 256] h) => (float[N, 256] y) { y = Neg(h) }"))
    write(tmp_path, "both", [step("spread"), step("slow")])
    repository = loaded(tmp_path, max_queue_bytes=10 * 1024)
    slow, results = repository.entry("slow").engine, []
    runner = Watched(slow, gate_open=False)

    async def burst():
        for _ in range(100):
            repository.entry("both").engine.submit(
                [Request([{"x": noise(1, 1)}])], lambda _, ended: results.extend(ended)
            )
        await runner.started()
        runner.gate.set()
        while len(results) < 100:
            await asyncio.sleep(0.01)

    asyncio.run(burst())
    assert 10 <= sum(isinstance(each, list) for each in results) < 50
    assert {type(each) for each in results} == {list, OverloadedError}


def test_a_step_that_fails_takes_the_others_out_of_their_queues(tmp_path):
    save(tmp_path / "to_ids", graphs.to_ids())
    save(tmp_path / "lookup", graphs.lookup())
    save(tmp_path / "held", graphs.echo("FP32", "[N, 2]"))
    write(tmp_path, "fork", [step("to_ids"), step("lookup"), step("held", outputs={"y": "copy"})])
    repository = loaded(tmp_path)
    held = repository.entry("held").engine
    runner = Watched(held, gate_open=False)

    async def scenario():
        running = asyncio.ensure_future(answer_of(held, {"x": noise(1, 2)}))
        await runner.started()
        with pytest.raises(InvalidRequestError, match='step "lookup"'):
            await answer_of(repository.entry("fork").engine, {"x": np.array([[1, 99]], "f4")})
        waiting = held.snapshot().queued_requests
        runner.gate.set()
        await running
        return waiting

    assert asyncio.run(scenario()) == 0
