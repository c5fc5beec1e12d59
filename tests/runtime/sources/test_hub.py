"""hf:// addresses, through the real client and a stand-in hub on loopback."""

import json

import numpy as np
import pytest
from huggingface_hub import constants

from jitney_runtime import LoadError
from jitney_runtime.loading.named_files import named_files
from jitney_runtime.sources import hub
from tests.support.graphs import plus, solo
from tests.support.peers import SILENT, stand_in_hub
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
    environment, fetched, *_ = stand_in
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


@pytest.fixture
def download(stand_in, monkeypatch):
    """In this process, where the library has read its variables already."""
    url = stand_in.environment["HF_ENDPOINT"]
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", stand_in.environment["HF_HUB_CACHE"])
    monkeypatch.setattr(hub, "PROMPT_SECONDS", 1)
    stand_in.files.clear()
    return lambda file="": hub.download(f"hf://org/tiny{file}", named_files)


def held(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(("home", "file"), [("a/", "model.onnx"), ("a[1]/", "onnx/model.onnx"), ("", "net.onnx")])
def test_a_file_comes_with_its_own_folders_side_files_and_what_they_name(stand_in, download, home, file):
    wanted = dict.fromkeys(["config.json", "1_Pooling/config.json", "Labels.txt", "names/y.txt", "warmup/x"], b"{}")
    wanted |= dict.fromkeys(
        ["p[1]/config.json", "d/e/model.safetensors", "processor_config.json", "sentence_xlnet_config.json"], b"{}"
    )
    wanted |= {"modules.json": b'[{"type": "a.Pooling", "path": "p[1]"}, {"type": "a.Dense", "path": "d/e"}]'}
    wanted |= {file: plus(1).SerializeToString(), "config.pbtxt": b'output { label_filename: "names/y.txt" }'}
    stand_in.files.update({"labels.txt": b"the root's"} if home else {})
    stand_in.files.update({home + name: data for name, data in (wanted | {"other.onnx": b"x"}).items()})
    folder, path = download(f"/{home}{file}")
    assert (held(folder), path, "labels.txt" in stand_in.fetched) == (wanted, folder / file, False)


@pytest.mark.parametrize("fault", ["off", 500, 429, SILENT])
def test_a_warm_cache_serves_whatever_the_hub_does(stand_in, download, monkeypatch, fault):
    stand_in.files.update({"net.onnx": plus(1).SerializeToString(), "labels.txt": b"a"})
    warm = download()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", fault == "off")
    stand_in.faults[""] = fault
    assert download() == warm


def test_a_cache_from_a_release_that_fetched_fewer_files_serves_offline(stand_in, download, monkeypatch):
    stand_in.files.update({"net.onnx": plus(1).SerializeToString(), "chat_template.jinja": b"a"})
    warm = download()
    (warm[0] / "chat_template.jinja").unlink()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert download() == warm


def test_a_new_commit_replaces_the_cached_one_only_once_it_is_whole(stand_in, download):
    stand_in.files.update({"model.onnx": plus(1).SerializeToString(), "labels.txt": b"old"})
    warm = download()
    stand_in.files.update({"model.onnx": plus(2).SerializeToString(), "labels.txt": b"new"})
    stand_in.faults["labels.txt"] = 403
    assert download() == warm
    stand_in.faults.clear()
    assert held(download()[0]) == stand_in.files
    stand_in.faults[""] = 500
    assert held(download()[0]) == stand_in.files


def test_half_a_download_is_never_served(stand_in, download):
    stand_in.files.update({"model.onnx": plus(1).SerializeToString(), "1_Pooling/config.json": b"{}"})
    for fault in ("1_Pooling", ""):
        stand_in.faults[fault] = 403
        with pytest.raises(LoadError, match="cannot download"):
            download()
