"""hf:// addresses, through the real client and a stand-in hub on loopback."""

import json

import numpy as np
import pytest

from jitney_runtime import LoadError
from jitney_runtime.sources import hub
from tests.support.graphs import solo
from tests.support.peers import stand_in_hub
from tests.support.servers import run_jitney, serving
from tests.support.task_models import encoder, token_inputs


@pytest.mark.parametrize(
    ("address", "parts"),
    [
        ("hf://org/name-v1.5", ("org/name-v1.5", None, None)),
        ("hf://org/name/", ("org/name", None, None)),
        ("hf://org/name@v2/onnx/small.onnx", ("org/name", "v2", "onnx/small.onnx")),
        ("hf://org/name@refs/pr/3", ("org/name", "refs/pr/3", None)),
    ],
)
def test_addresses(address, parts):
    assert hub.parse(address) == hub.Address(*parts)


@pytest.mark.parametrize("address", ["hf://name", "hf://org/name/weights.bin", "hf://org/name/../x.onnx", "hf://../x"])
def test_bad_addresses(address):
    with pytest.raises(LoadError, match="hf://ORG/NAME"):
        hub.parse(address)


@pytest.fixture
def stand_in(tmp_path):
    with stand_in_hub(tmp_path) as started:
        yield started


def test_only_what_is_needed_is_downloaded_once_and_then_works_offline(stand_in):
    environment, fetched = stand_in
    mean = solo(encoder())(token_inputs("a taxi"))["hidden"][0].mean(0)
    for offline in ("0", "1"):
        with serving("hf://org/tiny", **environment, HF_HUB_OFFLINE=offline) as server:
            np.testing.assert_allclose(
                server.predict("tiny", ["a taxi"]).predictions, [mean / np.linalg.norm(mean)], atol=1e-5
            )
        assert sorted(fetched) == ["onnx/model.onnx", "onnx/model.onnx_data", "tokenizer.json"]


def test_a_downloaded_model_takes_settings_from_the_command_line(stand_in):
    first = solo(encoder())(token_inputs("a taxi"))["hidden"][0, 0]
    with serving("hf://org/tiny", "--set", "text.pooling=first", "--set=text.normalize=false", **stand_in[0]) as server:
        np.testing.assert_allclose(server.predict("tiny", ["a taxi"]).predictions, [first], atol=1e-5)


@pytest.mark.parametrize(
    ("address", "words"), [("hf://org/absent", "cannot download"), ("hf://org/tiny/other.onnx", "model_fp16.onnx")]
)
def test_a_wrong_address_says_what_is_there(stand_in, address, words):
    done = run_jitney("inspect", address, "--json", "--device", "cpu", **stand_in[0])
    assert (done.returncode, words in json.loads(done.stdout)["models"][0]["error"]) == (1, True)
