"""From the raw text to the answer, with Sentence Transformers and Transformers as the judges."""

import json

import numpy as np
import pytest

from jitney_runtime.core.tasks.heads import activate
from tests.service.convert.checks import convert
from tests.support.servers import serving

pytestmark = [pytest.mark.convert, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def saved(made):
    return made("text", "transformers")


def ask(server, model, route, fields, inputs, **_):
    fields = {"truncate": True, **fields}
    if route == "embed":
        reply = server.request("POST", "/v1/embeddings", {"model": model, "input": inputs, **fields})
        assert reply.status == 200, reply.error
        return [each["embedding"] for each in reply.json()["data"]]
    if route == "rerank":
        body = {"model": model, "query": inputs[0][0], "texts": [text for _, text in inputs], **fields}
        return [
            each["score"]
            for each in sorted(server.request("POST", "/rerank", body).json(), key=lambda each: each["index"])
        ]
    return in_order(server.predict(model, {"instances": inputs, "parameters": fields}).predictions)


def in_order(rows):
    return [[each["score"] for each in sorted(row, key=lambda each: each["label"])] for row in rows]


def test_every_model_gives_its_librarys_answers(saved, subtests):
    with serving(saved / "served") as server:
        for model, calls in json.loads((saved / "answers.json").read_text()).items():
            with subtests.test(model):
                for call in calls:
                    expected = in_order(call["answers"]) if call["route"] == "classify" else call["answers"]
                    allowed = 1e-4 * np.abs(expected).max()
                    np.testing.assert_allclose(ask(server, model, **call), expected, rtol=0, atol=allowed)
                    assert np.ptp(expected, axis=0).max() > 20 * allowed
        assert "unknown in" not in server.stdout


def test_activations_of_scores_are_torchs(saved):
    for name, expected in json.loads((saved / "activations.json").read_text()).items():
        np.testing.assert_allclose(activate(np.arange(-7.0, 8), name.lower()), expected, atol=1e-5, err_msg=name)


def test_convert_brings_every_step_and_compares_from_raw_text(saved, tmp_path):
    assert "matches Sentence Transformers to" in convert(saved / "pickled", tmp_path / "m").stdout
    assert (tmp_path / "m" / "2_Dense" / "model.safetensors").is_file()
