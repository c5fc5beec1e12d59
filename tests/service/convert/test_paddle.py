import io
import re
import shutil

import numpy as np
import pytest
from PIL import Image

from tests.service.convert.checks import (
    convert,
    converted_and_served,
    refusal,
    saved_answers,
    serving_same_answers,
    verdict,
)
from tests.support.outside import ROOT, data
from tests.support.servers import serving

pytestmark = [pytest.mark.convert, pytest.mark.timeout(900)]

NETWORKS = {
    "resnet50": "ResNet-50",
    "vgg16": "VGG-16",
    "googlenet": "GoogLeNet",
    "alexnet": "AlexNet",
    "mnist": "LeNet",
    "stacked-lstm": "Stacked LSTM",
    "seq2seq": "Encoder-decoder",
}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_benchmark_network_matches_and_batches_as_the_manual_says(made, tmp_path, name):
    (stated,) = re.findall(
        rf"^\| {NETWORKS[name]}\b.*\| (\w+) \|[^|]*\|$", (ROOT / "docs/convert.md").read_text(), re.M
    )
    with converted_and_served(made("paddle3", "paddle-3"), name, tmp_path) as server:
        assert verdict(server) == stated


def test_a_classifier_keeps_its_labels_and_preprocessing(made, tmp_path):
    saved = made("paddle3", "paddle-3")
    convert(saved / "colours" / "inference.pdiparams", tmp_path / "colours")
    inputs, (scores,) = saved_answers(saved, "colours")
    file = io.BytesIO()
    Image.new("RGB", (30, 20), (255, 0, 51)).save(file, "PNG")
    with serving_same_answers(tmp_path / "colours", inputs, [scores]) as server:
        (classes,) = server.predict("colours", file.getvalue(), query="?raw_scores=true").predictions
    expected = dict(zip(["warm", "cold"], scores[0], strict=True))
    assert {each["label"]: each["score"] for each in classes} == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("layout", ["file-a-weight", "joined-weights"])
def test_the_old_folder_format(made, tmp_path, layout):
    with converted_and_served(made("paddle2", "paddle-2"), layout, tmp_path) as server:
        assert verdict(server) == "proved"


def test_a_paddle_2_model_with_suffixes_in_upper_case(made, tmp_path):
    saved = made("paddle2", "paddle-2")
    for file in (saved / "two-files").iterdir():
        shutil.copy(file, tmp_path / f"my net.v2{file.suffix.upper()}")
    convert(tmp_path / "my net.v2.PDMODEL", tmp_path / "net")
    with serving_same_answers(tmp_path / "net", *saved_answers(saved, "two-files")) as server:
        assert verdict(server) == "proved"


def test_a_missing_weight_is_named(made, tmp_path):
    source = shutil.copytree(made("paddle2", "paddle-2") / "file-a-weight", tmp_path / "source")
    (source / "fc_1.b_0").unlink()
    assert "weights are missing: fc_1.b_0" in refusal(source, tmp_path)


def test_a_trained_model_in_the_old_format(uv_settings, tmp_path):
    convert(data("paddle_fit_a_line"), tmp_path / "houses")
    with serving(tmp_path / "houses") as server:
        prices = server.predict("houses", [[0] * 13, [1] * 13]).predictions
    np.testing.assert_allclose(prices, [[22.738298], [9.476164]], rtol=1e-5)
