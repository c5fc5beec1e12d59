import codecs
import io
import shutil

import numpy as np
import pytest
from PIL import Image

from tests.service.convert.checks import convert, converted_and_served, refusal, saved_answers, serving_same_answers
from tests.support.servers import serving

pytestmark = [pytest.mark.convert, pytest.mark.timeout(900)]


@pytest.fixture
def saved(made):
    return made("transformers", "transformers")


def test_a_text_classifier_saved_on_windows_keeps_its_tokenizer_and_labels(saved, tmp_path):
    source = shutil.copytree(saved / "sentiment", tmp_path / "source")
    for file in source.glob("*.json"):
        file.write_bytes(codecs.BOM_UTF8 + file.read_bytes().replace(b"\n", b"\r\n"))
    assert "matches Transformers to" in convert(source, tmp_path / "sentiment").stdout
    inputs, (logits,) = saved_answers(saved, "sentiment")
    with serving_same_answers(tmp_path / "sentiment", inputs, [logits]) as server:
        (classes,) = server.predict("sentiment", ["A good ride"], query="?raw_scores=true").predictions
    expected = dict(zip(["bad", "good"], logits[0], strict=True))
    assert {each["label"]: each["score"] for each in classes} == pytest.approx(expected, abs=1e-4)


def test_a_picture_classifier_keeps_its_preprocessing_and_labels(saved, tmp_path):
    file = io.BytesIO()
    Image.new("RGB", (50, 40), "white").save(file, "PNG")
    with converted_and_served(saved, "vehicles", tmp_path) as server:
        (classes,) = server.predict("vehicles", file.getvalue(), query="?raw_scores=true").predictions
        (logits,) = server.infer("vehicles", {"pixel_values": np.full((1, 3, 32, 32), 0.5, np.float32)})["logits"]
    expected = dict(zip(["bus", "cab", "van"], logits, strict=True))
    assert {each["label"]: each["score"] for each in classes} == pytest.approx(expected, abs=1e-4)


def test_missing_weights_are_not_made_up(saved, tmp_path):
    assert "lack weights that BertForSequenceClassification needs" in refusal(saved / "headless", tmp_path)


def test_an_embedder_from_the_hub_matches_its_published_export(uv_settings, tmp_path):
    assert (
        "matches Sentence Transformers"
        in convert("hf://sentence-transformers/all-MiniLM-L6-v2", tmp_path / "ours").stdout
    )
    texts = ["A jitney is a shared taxi.", "Ça va?", "It leaves when a driver is free, with whoever is waiting. " * 9]
    with serving(tmp_path / "ours", "hf://Xenova/all-MiniLM-L6-v2") as server:
        ours, theirs = (server.predict(name, texts).predictions for name in ("ours", "all-MiniLM-L6-v2"))
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_transformers_4_can_still_be_asked_for(uv_settings, tmp_path):
    done = convert("hf://sentence-transformers/all-MiniLM-L6-v2", tmp_path / "ours", "--with", "transformers==4.57.6")
    assert "matches Sentence Transformers" in done.stdout
