"""Text Embeddings Inference's routes and Cohere's. :predict, which is held to the source libraries, is their judge."""

import cohere
import huggingface_hub
import numpy as np
import openai
import pytest

from tests.support.servers import serving
from tests.support.task_models import token_inputs
from tests.support.text_servers import MOODS, QUERY, TEXTS, save_text_models

KEY = {"Authorization": "Bearer key"}
ROOT = "/v2"  # which is also how one of Cohere's routes begins


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The fast lane leaves all of these routes to FastAPI."""
    folder = save_text_models(tmp_path_factory.mktemp("texts"))
    with serving(folder, "--api-key", "key", "--root-path", ROOT, "--max-instances", 8) as running:
        yield running


def post(server, path, **body):
    return server.request("POST", path, body, KEY)


def answer(server, path, **body):
    response = post(server, path, **body)
    assert response.status == 200, response.body
    return response.json()


def predicted(server, model, rows, **parameters):
    return server.predict(model, {"instances": rows, "parameters": parameters}, KEY).predictions


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def near(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_embed_normalises_unless_told_not_to(server):
    means = np.array([states_of(server, text).mean(0) for text in TEXTS])
    assert abs(np.linalg.norm(means[0]) - 1) > 0.01
    near(answer(server, "/embed", inputs=TEXTS), unit(means))
    near(answer(server, f"{ROOT}/embed", inputs=TEXTS[0], normalize=False), means[:1])
    near(answer(server, "/embed", inputs=TEXTS, dimensions=3), unit(means[:, :3]))
    near(answer(server, "/embed", inputs=token_inputs(TEXTS[0])["input_ids"].tolist()), unit(means[:1]))
    near(predicted(server, "embed", TEXTS, normalize=True), unit(means))


def states_of(server, text):
    columns = {name: array.tolist() for name, array in token_inputs(text).items()}
    return np.array(server.predict("embed", {"inputs": columns}, KEY).json()["outputs"][0])


def test_embed_applies_prompts_and_either_side_of_truncation(server):
    long = "taxi " * 14 + "bird " * 14
    for fields, same in [
        ({"inputs": "a bird", "prompt_name": "query"}, "what is a bird"),
        ({"inputs": long, "truncate": True}, "taxi " * 14),
        ({"inputs": long, "truncate": True, "truncation_direction": "Left"}, "bird " * 14),
    ]:
        expected, text = answer(server, "/embed", inputs=same), fields["inputs"]
        near(answer(server, "/embed", **fields), expected)
        parameters = {name: value for name, value in fields.items() if name != "inputs"}
        near(predicted(server, "embed", [text], normalize=True, **parameters), expected)


def test_predict_gives_every_class_and_takes_two_texts_for_a_pair(server):
    one, pair = predicted(server, "moods", [TEXTS[0], TEXTS[:2]], top_k=len(MOODS))
    one, pair = ([each | {"score": pytest.approx(each["score"], abs=1e-5)} for each in row] for row in (one, pair))
    assert answer(server, "/predict", inputs=TEXTS[0]) == answer(server, "/predict", inputs=TEXTS[:1]) == one
    assert answer(server, "/predict", inputs=TEXTS[:2]) == pair
    assert answer(server, "/predict", inputs=[TEXTS[:1], TEXTS[:2]]) == [one, pair]
    (raw,) = answer(server, "/predict?model=rank", inputs=[QUERY, TEXTS[0]], raw_scores=True)
    near([raw["score"]], predicted(server, "rank", [[QUERY, TEXTS[0]]], raw_scores=True))


def test_tokenize_counts_bytes_and_has_no_limit_of_length(server):
    first, long = answer(server, "/tokenize", model="embed", inputs=["é Taxi", "a " * 40])
    assert first == [
        {"id": 2, "text": "[CLS]", "special": True, "start": None, "stop": None},
        {"id": 1, "text": "é", "special": False, "start": 0, "stop": 2},
        {"id": 6, "text": "Taxi", "special": False, "start": 3, "stop": 7},
        {"id": 3, "text": "[SEP]", "special": True, "start": None, "stop": None},
    ]
    assert len(long) == 42
    (bare,) = answer(server, "/tokenize", model="embed", inputs="a", prompt_name="query", add_special_tokens=False)
    assert [each["text"] for each in bare] == ["what", "is", "a"]


def test_info_and_health(server):
    embed, moods, rank, tags = (
        server.request("GET", f"/info?model={name}", None, KEY).json() for name in ("embed", "moods", "rank", "tags")
    )
    assert embed["model_type"] == {"embedding": {"pooling": "mean"}}
    assert (embed["model_id"], embed["max_input_length"], embed["max_client_batch_size"]) == ("embed", 16, 8)
    assert moods["model_type"]["classifier"]["label2id"] == {name: at for at, name in enumerate(MOODS)}
    assert (len(rank["model_type"]["reranker"]["id2label"]), tags["max_input_length"]) == (1, 12)
    assert server.request("GET", "/info", None, KEY).refuses("set `model` to one of")
    assert (server.get("/health").status, server.get("/info").status) == (200, 401)


def scores_of(server, texts):
    return predicted(server, "rank", [[QUERY, text] for text in texts])


def test_the_cohere_client(server):
    scores, options = scores_of(server, TEXTS), {"api_key": "key", "base_url": server.url + ROOT}
    order = np.argsort(scores)[::-1].tolist()
    found = cohere.ClientV2(**options).rerank(model="rank", query=QUERY, documents=TEXTS, top_n=2, priority=1)
    assert [each.index for each in found.results] == order[:2]
    near([each.relevance_score for each in found.results], sorted(scores, reverse=True)[:2])
    assert (found.meta.api_version.version, found.meta.warnings) == ("2", None)
    documents = [{"text": text, "id": "x"} for text in TEXTS]
    found = cohere.Client(**options).rerank(query=QUERY, documents=documents, return_documents=True)
    assert [(each.document.text, each.document.id) for each in found.results] == [(TEXTS[at], "x") for at in order]
    with pytest.raises(cohere.NotFoundError) as raised:
        cohere.ClientV2(**options).rerank(model="rerank-v3.5", query=QUERY, documents=TEXTS)
    assert "rank" in raised.value.body["message"]


@pytest.mark.parametrize(
    ("fields", "parts"),
    [
        ({"documents": ["a shared taxi is good"], "max_tokens_per_doc": 2}, ["a shared"]),
        ({"documents": [{"a": "taxi", "b": "bird", "text": "bad"}], "rank_fields": ["b", "a"]}, ["bird taxi"]),
        ({"documents": ["taxi " * 9 + "bird " * 9]}, ["taxi " * 9]),
        ({"documents": ["taxi " * 9 + "bird " * 9 + "a"], "max_chunks_per_doc": 9}, ["taxi " * 9, "bird " * 9, "a"]),
        ({"documents": ["bird " * 9 + "taxi " * 9 + "a"], "max_chunks_per_doc": 2}, ["taxi " * 9, "bird " * 9]),
    ],
)
def test_cohere_scores_the_best_part_that_the_request_lets_it_read(server, fields, parts):
    found = answer(server, "/v1/rerank", query=QUERY, **fields)
    near([each["relevance_score"] for each in found["results"]], [max(scores_of(server, parts))])
    assert ("warnings" in found["meta"]) == (len(parts[-1]) > 30)


def test_the_hub_client(server):
    def client(path):
        return huggingface_hub.InferenceClient(server.url + path, token="key")

    vectors = answer(server, "/embed", inputs=TEXTS, prompt_name="query")
    for path in ("/embed", "/?model=embed"):
        near(client(path).feature_extraction(TEXTS, prompt_name="query", truncation_direction="left"), vectors)
    classes = client("/?model=moods").text_classification(TEXTS[0], top_k=2, function_to_apply="none")
    (expected,) = predicted(server, "moods", TEXTS[:1], top_k=2, raw_scores=True)
    near([each.score for each in classes], [each["score"] for each in expected])
    (entity,) = client("/?model=tags").token_classification(TEXTS[1], ignore_labels=["O"])
    assert (entity.entity_group, entity.start, entity.end) == ("CAB", 2, 13)
    assert client("/?model=asks").question_answering(QUERY, TEXTS[1]).answer == "shared taxi"


def test_the_openai_client(server):
    with openai.OpenAI(base_url=f"{server.url}{ROOT}/v1", api_key="key") as client:
        found = client.embeddings.create(model="embed", input=TEXTS)
    near([each.embedding for each in found.data], predicted(server, "embed", TEXTS))


@pytest.mark.parametrize(
    ("path", "body", "words", "status"),
    [
        ("/embed", {"inputs": "a", "prompt_name": "passage"}, "passage", 400),
        ("/embed", {"inputs": "a", "normalise": False}, "normalise", 400),
        ("/embed", {"inputs": "a", "encoding_format": "base64"}, "encoding_format", 400),
        ("/embed", {"inputs": "a " * 20}, "22 tokens", 400),
        ("/embed", {"inputs": []}, "empty", 400),
        ("/embed", {"inputs": ["a"] * 9}, "the limit is 8", 413),
        ("/embed", {"inputs": "a", "model": "rank"}, "its task is rerank", 400),
        ("/embed?model=a", {"inputs": "a", "model": "b"}, "two models", 400),
        ("/predict", {"inputs": TEXTS}, "[[text], [text], ...]", 400),
        ("/predict", {"inputs": [["a"]] * 9}, "the limit is 8", 413),
        ("/tokenize", {"inputs": "a", "model": "absent"}, "absent", 404),
        ("/tokenize", {"inputs": ["a" * 2**19] * 5, "model": "embed"}, "2621440 bytes", 413),
        ("/rerank", {"query": "a"}, "texts", 400),
        ("/v1/rerank", {"query": "a", "documents": [{"title": "a"}]}, "rank_fields", 400),
        ("/v1/rerank", {"query": "a", "documents": ["a " * 200], "max_chunks_per_doc": 9}, "over 8 chunks", 413),
        ("/v2/rerank", {"query": "a", "documents": ["a"], "top_k": 1}, "top_k", 400),
        (
            "/v2/rerank",
            {"query": "a", "documents": ["a"], "relevant_spans": {"mode": "enabled"}},
            "relevant_spans",
            400,
        ),
        ("/v2/rerank", {"query": "a", "documents": ["a"] * 9}, "the limit is 8", 413),
    ],
    ids=lambda value: str(value)[:20],
)
def test_errors_have_each_apis_form(server, path, body, words, status):
    refused, keyless = post(server, ROOT + path, **body), server.request("POST", ROOT + path, body)
    assert refused.refuses(words, status) and keyless.refuses("key", 401)
    for each in (refused, keyless):
        own = {"message": each.error} if path.startswith("/v") else {"error_type": "Validation"}
        assert each.json() == {"error": each.error, **own}


def test_rerank_under_the_root_is_not_taken_for_coheres(server):
    assert len(answer(server, f"{ROOT}/rerank", query=QUERY, texts=TEXTS)) == len(TEXTS)


def test_calls_are_counted_for_their_model(server):
    before = server.metric("jitney_requests_total", model="rank", outcome="success")
    answer(server, "/v1/rerank", query=QUERY, documents=TEXTS)
    answer(server, "/tokenize?model=rank", inputs=QUERY)
    assert server.metric("jitney_requests_total", model="rank", outcome="success") == before + 2
