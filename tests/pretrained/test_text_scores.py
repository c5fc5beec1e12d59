"""A cross-encoder and a sentiment classifier, against Transformers' pipelines."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.servers import serving

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500)]


@pytest.fixture(scope="module")
def server(prepared, lane):
    with serving(prepared / "reranker", prepared / "sst2", *lane) as started:
        yield started


def post(server, path, **body):
    response = server.request("POST", path, body)
    assert response.status == 200, response.body
    return response.json()


def classify(server, texts):
    return post(server, "/v1/models/sst2:predict", instances=texts)["predictions"]


def assert_sentiments(predictions, expected):
    for classes, scores in zip(predictions, expected, strict=True):
        assert [each["label"] for each in classes] == list(scores)
        assert [each["score"] for each in classes] == pytest.approx(list(scores.values()), abs=1e-4)


def rerank(server, reference, **options):
    """The scores, in the texts' order."""
    ranked = post(server, "/rerank", query=reference["query"], texts=reference["texts"], **options)
    assert ranked == sorted(ranked, key=lambda each: -each["score"])
    return [each["score"] for each in sorted(ranked, key=lambda each: each["index"])]


def test_raw_rerank_scores_are_the_logits(server, reference):
    np.testing.assert_allclose(rerank(server, reference, raw_scores=True), reference["rerank_logits"], atol=1e-4)


def test_rerank_scores_are_the_logits_too_since_its_config_names_no_activation(server, reference):
    np.testing.assert_allclose(rerank(server, reference), reference["rerank_logits"], atol=1e-4)


def test_coheres_scores_are_the_logits_sigmoids(server, reference):
    ranked = post(server, "/v2/rerank", query=reference["query"], documents=reference["texts"])["results"]
    scores = [each["relevance_score"] for each in sorted(ranked, key=lambda each: each["index"])]
    # Relative, since most are near zero.
    sigmoids = 1 / (1 + np.exp(-np.array(reference["rerank_logits"])))
    np.testing.assert_allclose(scores, sigmoids, rtol=1e-4)


def test_sentiments_in_one_request(server, reference):
    assert_sentiments(classify(server, reference["texts"]), reference["sentiments"])


def test_sentiments_from_concurrent_callers(server, reference):
    with ThreadPoolExecutor(len(reference["texts"])) as clients:
        predictions = list(clients.map(lambda text: classify(server, [text])[0], reference["texts"]))
    assert_sentiments(predictions, reference["sentiments"])
