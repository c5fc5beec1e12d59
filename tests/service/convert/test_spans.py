"""Entities and answers, from text to result, against Transformers' pipelines."""

import json
import subprocess

import pytest

from jitney.convert.environments import find_python
from tests.service.convert.checks import convert
from tests.service.convert.conftest import MAKERS
from tests.support.servers import serving

pytestmark = [pytest.mark.convert, pytest.mark.timeout(900)]


def close_to(found):
    if isinstance(found, list):
        return [close_to(each) for each in found]
    return found | {"score": pytest.approx(found["score"], abs=1e-4)}


def check_calls(folder):
    calls = json.loads((folder / "answers.json").read_text())
    assert calls
    with serving(folder / "models") as server:
        for model, row, parameters, expected in calls:
            (found,) = server.predict(model, {"instances": [row], "parameters": parameters}).predictions
            assert found == close_to(expected), (model, row, parameters)


def test_each_kind_of_tokenizer_gives_the_pipelines_answers(uv_settings, tmp_path):
    python = find_python("transformers", ["transformers==4.57.6"])
    subprocess.run([python, MAKERS / "make_spans.py", tmp_path], check=True)
    check_calls(tmp_path)


def test_a_converted_tagger_gives_the_answers_of_transformers_5(made, tmp_path):
    saved = made("transformers", "transformers")
    assert "from raw input to final answer" in convert(saved / "tagger", tmp_path / "tagger").stdout
    with serving(tmp_path / "tagger") as server:
        (found,) = server.predict("tagger", ["A very slow, bad ride"]).predictions
    assert found == close_to(json.loads((saved / "entities.json").read_text()))
