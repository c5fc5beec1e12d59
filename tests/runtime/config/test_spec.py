"""A spec holds each setting once, and remembers where it came from."""

from dataclasses import replace

import pydantic
import pytest

from jitney_runtime import LoadError
from jitney_runtime.config.options import Options
from jitney_runtime.config.spec import resolve
from jitney_runtime.loading.load import load
from jitney_runtime.repository.catalog import find_sources
from tests.support import graphs

TRITON = """max_batch_size: 8
dynamic_batching {
  max_queue_delay_microseconds: 2000 preferred_batch_size: [8, 4] default_queue_policy { max_queue_size: 5 }
}
parameters { key: "intra_op_thread_count" value { string_value: "3" } }
"""


@pytest.fixture
def source_of(tmp_path):
    def make(config=None, triton=None, overrides=()):
        folder = graphs.save(tmp_path / "m", graphs.mlp(), config)
        if triton:
            (folder / "config.pbtxt").write_text(triton)
        return replace(find_sources([folder])[0], overrides=tuple(overrides))

    return make


def resolved(source, models=1, **options):
    return resolve(source, Options(**{"device": "cpu"} | options), lambda: 0, models)


def test_each_source_goes_over_the_last_key_by_key(source_of):
    config = {"batching": {"max_rows": 4, "enabled": False}, "precision": "fp16", "tf32": True}
    spec = resolved(source_of(config, TRITON, ["batching.enabled=true", "precision=int8"]))
    values = {
        "threads": spec.threads,
        "batching.max_delay_ms": spec.batching.max_delay_ms,
        "batching.max_rows": spec.batching.max_rows,
        "tf32": spec.tf32,
        "batching.enabled": spec.batching.enabled,
        "precision": spec.precision,
        "runner": spec.runner,
    }
    assert {key: (value, spec.origin(key), spec.is_set(key)) for key, value in values.items()} == {
        "threads": (3, "config.pbtxt", True),
        "batching.max_delay_ms": (2, "config.pbtxt", True),
        "batching.max_rows": (4, "model.yaml", True),
        "tf32": (True, "model.yaml", True),
        "batching.enabled": (True, "--set", True),
        "precision": ("int8", "--set", True),
        "runner": ("auto", "the default", False),
    }


def test_flags_hold_where_no_file_speaks(source_of):
    spec = resolved(source_of(triton=TRITON), device="cpu:1", max_queue_requests=100, max_queue_rows=200)
    assert (spec.queue.max_requests, spec.queue.max_rows) == (5, 200)
    assert (spec.device, spec.is_set("device"), spec.preferred_rows) == (["cpu:1"], False, (4, 8))


def test_a_device_in_model_yaml_goes_over_tritons_instances(source_of):
    source = source_of({"device": "cpu:1"}, "instance_group { count: 2 kind: KIND_CPU }")
    assert resolved(source).device == ["cpu:1"]


@pytest.mark.parametrize(("models", "share"), [(0, 8), (1, 8), (3, 2), (20, 1)])
def test_the_models_share_the_threads(source_of, models, share):
    assert resolved(source_of(), models, threads=8).thread_share == share


def test_a_spec_cannot_be_changed(source_of):
    with pytest.raises(pydantic.ValidationError, match="frozen"):
        resolved(source_of()).precision = "fp16"


@pytest.mark.parametrize(
    ("given", "origin"),
    [
        ({"config": {"batching": {"enabled": False}}}, "model.yaml"),
        ({"overrides": ["batching.enabled=false"]}, "--set"),
    ],
)
def test_a_verdict_names_the_origin(source_of, given, origin):
    assert origin in load(source_of(**given), Options(device="cpu")).description.reason


@pytest.mark.parametrize(
    ("given", "origin"),
    [({"config": {"activation": "softmax"}}, "model.yaml"), ({"overrides": ["activation=softmax"]}, "--set")],
)
def test_an_error_names_the_origin(source_of, given, origin):
    with pytest.raises(LoadError, match=f"`activation` in {origin} has no effect"):
        load(source_of(**given), Options(device="cpu"))
