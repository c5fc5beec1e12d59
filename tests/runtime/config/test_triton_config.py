"""Triton's repositories load as they are."""

import asyncio

import numpy as np
import onnx
import pytest
import tritonclient.http as triton
from onnxruntime import ExecutionMode
from tritonclient.grpc import model_config_pb2

from jitney_runtime import ExpiredError, OverloadedError
from jitney_runtime.config.triton_settings import instance_devices
from jitney_runtime.core.messages import messages
from jitney_runtime.core.request import Request
from tests.support.engines import Watched, answer_of, loaded, together
from tests.support.graphs import graph, lookup, noise, plus, save
from tests.support.servers import body_of, serving
from tests.support.traffic import added

USUAL = """name: "m" platform: "onnxruntime_onnx" max_batch_size: 8
input [{ name: "x" data_type: TYPE_FP32 dims: [4] }]  # a comment
output [{ name: "y" data_type: TYPE_FP32 dims: [4] }]
"""
ROW = {"x": noise(1, 4)}


def write(folder, config, model=None, versions=(1,)):
    for version in versions:
        save(folder / str(version), model or plus(version))
    (folder / "config.pbtxt").write_text(config)


@pytest.fixture
def entry_of(tmp_path):
    def load(config, model=None):
        write(tmp_path / "m", config, model)
        return loaded(tmp_path).entry("m")

    return load


def test_the_schema_is_tritons():
    def layout(message):
        return {
            field.name: (field.number, field.type, field.is_repeated, bool(field.containing_oneof))
            + ((layout(field.message_type),) if field.message_type else ())
            + (tuple((each.name, each.number) for each in field.enum_type.values) if field.enum_type else ())
            for field in message.fields
        }

    assert layout(messages.ModelConfig.DESCRIPTOR) == layout(model_config_pb2.ModelConfig.DESCRIPTOR)


def test_a_repository_with_other_backends_serves_the_rest(tmp_path):
    write(tmp_path / "m", USUAL + "version_policy { specific { versions: [1, 3] } }", versions=(1, 2, 3))
    write(tmp_path / "named", 'backend: "onnxruntime" default_model_filename: "net.bin"', plus(7))
    (tmp_path / "named" / "1" / "model.onnx").rename(tmp_path / "named" / "1" / "net.bin")
    write(tmp_path / "labelled", USUAL.replace('"y"', '"y" label_filename: "names.txt"'))
    (tmp_path / "labelled" / "names.txt").write_bytes(b"\xef\xbb\xbfcat\r\n\r\ndog\r\n")
    for name, file in {"python": "model.py", "bare": "model.plan"}.items():
        (tmp_path / name / "1").mkdir(parents=True)
        (tmp_path / name / "1" / file).write_text("other")
    (tmp_path / "python" / "config.pbtxt").write_text('backend: "python"')
    with serving(tmp_path) as server:
        assert [added(server, version=each) for each in (None, 1, 2, 3)] == [3, 1, 404, 3]
        assert added(server, "named") == 7
        index = server.index()
        assert index["python", "1"][0] == index["bare", "1"][0] == "UNAVAILABLE"
        assert "--allow-code" in index["python", "1"][1]
        config = triton.InferenceServerClient(f"127.0.0.1:{server.port}").get_model_config("m")
        assert (config["max_batch_size"], config["input"][0]["dims"]) == (8, [4])
        body = body_of({"x": np.float32([[3, 2, 1, 0]])}, outputs=[{"name": "y", "parameters": {"classification": 4}}])
        assert server.post("labelled", body).outputs["y"].tolist() == [["4.0:0:cat", "3.0:1", "2.0:2:dog", "1.0:3"]]


def test_a_file_saved_on_windows_reads_like_a_clean_one(entry_of):
    assert entry_of("\ufeff\r\n" + USUAL.replace("\n", "\r\n")).engine.description.limits.max_rows == 8


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (USUAL.replace("TYPE_FP32", "99999999999"), "cannot read"),
        (USUAL + "max_batch_sise: 4", "max_batch_sise"),
        (USUAL.replace("dims: [4] }]  #", "dims: [5] }]  #"), "shape [-1, 5], and the model [-1, 4]"),
        (USUAL.replace("FP32", "INT32", 1), "TYPE_INT32, the model as FLOAT"),
        (USUAL.replace('"x"', '"X"'), 'did you mean "x"'),
        (USUAL.replace('"x"', '"x" allow_ragged_batch: true'), "input.allow_ragged_batch"),
        (USUAL + "model_transaction_policy { decoupled: true }", "decoupled"),
        (USUAL + 'sequence_batching { control_input { name: "START" } }', "sequence_batching.control_input"),
        (USUAL + "version_policy { specific { versions: 5 } }", "version 5"),
        (USUAL.replace('"y"', '"y" label_filename: "../x"'), "outside the model's folder"),
        (USUAL + 'parameters { key: "intra_op_thread_count" value { string_value: "two" } }', "should be a number"),
    ],
    ids=lambda value: value[-25:],
)
def test_a_wrong_or_unsupported_field_is_named(entry_of, config, words):
    assert words in entry_of(config).failure


def test_a_tuning_field_that_we_lack_is_a_warning(entry_of):
    extra = 'response_cache { enable: true } parameters { key: "odd" value { string_value: "1" } }'
    assert entry_of(USUAL + extra).engine.description.notes == [
        "config.pbtxt: response_cache has no effect",
        'config.pbtxt: the parameter "odd" has no effect',
    ]


def test_reshape_is_between_the_caller_and_the_model(entry_of):
    model = graph("(float[N, 2, 2] x) => (float[N] y) { y = ReduceSum<keepdims = 0>(x, axes) }", axes=[1, 2])
    engine = entry_of(
        """max_batch_size: 4 input { name: "x" data_type: TYPE_FP32 dims: 4 reshape { shape: [2, 2] } }
        output { name: "y" data_type: TYPE_FP32 dims: 1 reshape {} }""",
        model,
    ).engine
    answers = together(engine, [{"x": np.float32([[1, 2, 3, 4]])}, {"x": np.ones((2, 4), "f4")}])
    assert [each["y"].tolist() for each in answers] == [[[10]], [[4], [4]]]
    assert engine.snapshot().stats.batch_rows.count == 1


def test_batches_have_the_preferred_size_and_do_not_wait_for_more(entry_of):
    engine = entry_of(
        USUAL + "dynamic_batching { preferred_batch_size: [2, 4] max_queue_delay_microseconds: 50000 }"
    ).engine
    runner = Watched(engine)
    together(engine, [ROW] * 7)
    assert (runner.shapes("x"), engine.description.limits.max_delay) == ([(4, 4), (2, 4), (1, 4)], 0.05)


def test_the_queue_policy_and_priorities_take_effect(entry_of):
    policy = "default_queue_policy { default_timeout_microseconds: 300000 max_queue_size: 3 }"
    config = f"dynamic_batching {{ priority_levels: 2 default_priority_level: 1 {policy} }}"
    engine = entry_of(USUAL + config).engine
    runner = Watched(engine, gate_open=False)

    async def fill():
        first = asyncio.ensure_future(answer_of(engine, ROW))
        await runner.started()
        waiting = asyncio.gather(
            *[answer_of(engine, ROW, priority=each) for each in (0, 2, 9, 1, 1, 2)], return_exceptions=True
        )
        await asyncio.sleep(0.01)
        priorities = sorted(job.priority for job in engine.batcher.policy.waiting())
        results = await waiting
        runner.gate.set()
        await first
        return priorities, [type(each) for each in results]

    assert asyncio.run(fill()) == ([1, 1, 1, 2, 2], [ExpiredError] * 4 + [OverloadedError, ExpiredError])


@pytest.mark.parametrize("levels", [0, 2])
def test_a_queue_of_one_takes_requests_of_any_size_one_after_another(entry_of, levels):
    config = f"dynamic_batching {{ priority_levels: {levels} default_queue_policy {{ max_queue_size: 1 }} }}"
    engine = entry_of(USUAL + config).engine
    for rows in (1, 20, 20, 1):
        first, second = together(engine, [{"x": noise(rows, 4)}] * 2)
        assert ((first["y"] == noise(rows, 4) + 1).all(), type(second)) == (True, OverloadedError)


def test_session_parameters_take_effect(entry_of):
    parameters = {"intra_op_thread_count": 3, "execution_mode": 1}
    written = "".join(
        f'parameters {{ key: "{key}" value {{ string_value: "{each}" }} }}' for key, each in parameters.items()
    )
    options = entry_of(USUAL + written).engine.batcher.runner.session.get_session_options()
    assert (options.intra_op_num_threads, options.execution_mode) == (3, ExecutionMode.ORT_PARALLEL)


def test_an_instance_count_is_for_each_gpu(entry_of):
    assert entry_of(USUAL + "instance_group { count: 2 kind: KIND_CPU }").engine.description.device == "cpu, cpu"
    config = model_config_pb2.ModelConfig(instance_group=[{"count": 2, "kind": "KIND_GPU", "gpus": [0, 2]}])
    assert sorted(instance_devices(config, "cuda:0", lambda: 3, [])) == ["cuda:0", "cuda:0", "cuda:2", "cuda:2"]


@pytest.mark.parametrize(
    ("data", "works"), [("zero_data: true", 1), ("random_data: true", 1), ('input_data_file: "ids"', 0)]
)
def test_warm_up_requests_are_run(tmp_path, data, works):
    sample = f'inputs {{ key: "ids" value {{ data_type: TYPE_INT64 dims: 2 {data} }} }}'
    write(tmp_path / "m", f'max_batch_size: 4 model_warmup {{ name: "w" batch_size: 2 {sample} }}', lookup())
    (tmp_path / "m" / "warmup").mkdir()
    np.int64([1, 99]).tofile(tmp_path / "m" / "warmup" / "ids")
    entry = loaded(tmp_path).entry("m")
    assert 'warmed up with "w"' in str(entry.engine.description.notes) if works else "99" in entry.failure


def test_implicit_state_is_kept(entry_of):
    model = graph("(float[N, 1] x, float[N, 1] s) => (float[N, 1] y, float[N, 1] t) { y = Add(s, x)  t = Identity(y) }")
    engine = entry_of(
        """max_batch_size: 4 input { name: "x" data_type: TYPE_FP32 dims: 1 }
        output { name: "y" data_type: TYPE_FP32 dims: 1 }
        sequence_batching { state { input_name: "s" output_name: "t" data_type: TYPE_FP32 dims: 1 } }""",
        model,
    ).engine
    steps = [Request([{"x": np.ones((1, 1), "f4")}], sequence_id=1, sequence_start=not at) for at in range(3)]
    assert [each["y"].item() for each in together(engine, steps)] == [1, 2, 3]


def test_model_yaml_wins_and_a_folder_may_hold_the_weights(tmp_path):
    (inner := tmp_path / "m" / "1" / "model.onnx").mkdir(parents=True)
    onnx.save(plus(1), inner / "model.onnx", save_as_external_data=True, size_threshold=0)
    (tmp_path / "m" / "config.pbtxt").write_text(USUAL)
    (tmp_path / "m" / "model.yaml").write_text("batching: {max_rows: 3}")
    assert loaded(tmp_path).entry("m").engine.description.limits.max_rows == 3
    (tmp_path / "m" / "model.yaml").write_text("batching: {max_delay_ms: 1}")
    assert loaded(tmp_path).entry("m").engine.description.limits.max_rows == 8
