import io
import subprocess

import numpy as np
import pytest
from PIL import Image

from jitney.convert.environments import find_uv
from tests.service.convert.checks import (
    convert,
    converted_and_served,
    refusal,
    saved_answers,
    serving_same_answers,
    verdict,
)

pytestmark = [pytest.mark.convert, pytest.mark.timeout(900)]


@pytest.fixture
def saved(made):
    return made("keras", "keras")


def test_a_classifier_that_rescales_pictures_gets_their_raw_levels(saved, tmp_path):
    source = tmp_path / "My Model.KERAS"
    source.symlink_to(saved / "pictures.keras")
    convert(source, tmp_path / "pictures")
    inputs, (scores,) = saved_answers(saved, "pictures")
    file = io.BytesIO()
    Image.fromarray(inputs["picture"][0].astype(np.uint8)).save(file, "PNG")
    with serving_same_answers(tmp_path / "pictures", inputs, [scores]) as server:
        (classes,) = server.predict("pictures", file.getvalue()).predictions
    assert [each["score"] for each in classes] == pytest.approx(sorted(scores[0], reverse=True), abs=1e-4)


def test_an_h5_lstm_takes_any_length(saved, tmp_path):
    with converted_and_served(saved, "lstm.h5", tmp_path) as server:
        assert server.infer("lstm", {"words": np.ones((1, 70), np.int32)})["scores"].shape == (1, 2)
        assert verdict(server) == "proved"


def test_inputs_and_outputs_keep_their_names(saved, tmp_path):
    with converted_and_served(saved, "two-heads.keras", tmp_path) as server:
        assert list(server.infer("two-heads", saved_answers(saved, "two-heads")[0])) == ["demand", "price"]


def test_a_file_from_keras_2(made, tmp_path):
    # Without its dependencies, which are a second TensorFlow.
    install = [find_uv(), "pip", "install", "--no-deps", "--target", tmp_path / "keras2", "tf-keras==2.22.0"]
    subprocess.run(install, check=True)
    saved = made("keras2", "keras", PYTHONPATH=str(tmp_path / "keras2"))
    before = (saved / "old.h5").read_bytes()
    with converted_and_served(saved, "old.h5", tmp_path):
        assert (saved / "old.h5").read_bytes() == before


def test_a_lambda_is_never_run(saved, tmp_path):
    assert "a Keras file's code is never run" in refusal(saved / "lambda.keras", tmp_path)
