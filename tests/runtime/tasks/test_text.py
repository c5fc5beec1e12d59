import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from jitney_runtime import InvalidRequestError, LoadError
from jitney_runtime.core.datatypes import FP32
from jitney_runtime.core.signature import TensorSpec
from jitney_runtime.core.tasks.texts import TextReader, TextSettings
from tests.support.docs import curl_lines, run_curl
from tests.support.graphs import graph, noise, solo
from tests.support.servers import run_jitney, serving, wait_for
from tests.support.task_models import WORDS, encoder, text_scorer, token_inputs, tokenizer, with_files

TEXTS = ["A shared taxi", "", "what is a jitney, a bird? " * 3, "good"]
MOODS = {"id2label": {"0": "sad", "1": "calm", "2": "glad"}}


def hidden(text):
    return solo(encoder())(token_inputs(text))["hidden"][0]


def unit(vector):
    return vector / np.linalg.norm(vector)


def embedding(text):
    return unit(hidden(text).mean(0))


def logits(classes, *texts):
    return solo(text_scorer(classes))(token_inputs(*texts))["logits"][0]


def vectors(reply):
    return np.array([each["embedding"] for each in reply.json()["data"]])


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    with_files(folder / "all-MiniLM-L6-v2", encoder(), about={"max_position_embeddings": 64})
    with_files(folder / "reranker", text_scorer(1), tokenizer_config={"model_max_length": 16})
    with_files(folder / "sentiment", text_scorer(3), about=MOODS)
    return folder


@pytest.fixture(scope="module")
def server(repository, lane):
    with serving(repository, *lane) as started:
        yield started
        assert not [line for line in started.logs() if line["level"] == "error"]


def embed(server, texts, **fields):
    return server.request("POST", "/v1/embeddings", {"input": texts, **fields})


def test_the_openai_sdk_gets_embeddings(server):
    import openai

    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0)
    for form in ({}, {"encoding_format": "float"}):
        reply = client.embeddings.create(model="Xenova/all-MiniLM-L6-v2", input=TEXTS, **form)
        np.testing.assert_allclose([each.embedding for each in reply.data], [*map(embedding, TEXTS)], atol=1e-5)
        assert [each.index for each in reply.data] == [0, 1, 2, 3]
        assert reply.usage.prompt_tokens == sum(token_inputs(text)["input_ids"].size for text in TEXTS)
    assert "all-MiniLM-L6-v2" in [model.id for model in client.models.list()]
    with pytest.raises(openai.NotFoundError):
        client.embeddings.create(model="text-embedding-3-small", input="a")


def test_every_form_of_input_gives_the_same_vector(server):
    ids = token_inputs(TEXTS[0])["input_ids"][0].tolist()
    found = [vectors(embed(server, given))[0] for given in (TEXTS[0], TEXTS[:1], ids, [ids])]
    found += server.predict("all-MiniLM-L6-v2", TEXTS[:1]).predictions
    found += server.predict("all-MiniLM-L6-v2", {"inputs": {"text": TEXTS[:1]}}).json()["outputs"]
    np.testing.assert_allclose(found, [embedding(TEXTS[0])] * 6, atol=1e-5)
    np.testing.assert_allclose(
        vectors(embed(server, TEXTS[0], dimensions=3)), [unit(embedding(TEXTS[0])[:3])], atol=1e-5
    )


def test_a_model_with_a_task_still_serves_its_tensors(server):
    inputs = token_inputs(TEXTS[0])
    np.testing.assert_allclose(server.infer("all-MiniLM-L6-v2", inputs)["hidden"][0], hidden(TEXTS[0]), atol=1e-5)
    record = {name: array[0].tolist() for name, array in inputs.items()}
    np.testing.assert_allclose(server.predict("all-MiniLM-L6-v2", [record]).predictions[0], hidden(TEXTS[0]), atol=1e-5)


def test_many_callers_with_long_lists_each_get_their_own_vectors(server):
    texts = ["taxi " * count + "bird" for count in range(40)]
    expected, before = np.array([*map(embedding, texts)]), server.stats("all-MiniLM-L6-v2")["execution_count"]
    picks = np.random.default_rng(0).integers(0, 40, (32, 300))
    with ThreadPoolExecutor(32) as clients:
        replies = list(clients.map(lambda pick: embed(server, [texts[index] for index in pick]), picks))
    np.testing.assert_allclose([*map(vectors, replies)], expected[picks], atol=1e-5)
    assert server.stats("all-MiniLM-L6-v2")["execution_count"] - before < picks.size / 2
    wait_for(lambda: server.metric("jitney_queue_bytes", model="all-MiniLM-L6-v2") == 0)


def test_long_text_is_an_error_unless_truncation_is_asked_for(server):
    assert embed(server, ["a", "taxi " * 63]).refuses("item 1 has 65 tokens, and the model takes 64")
    assert embed(server, "taxi " * 10**6).refuses("5000000 characters")
    assert embed(server, [6] * 65).refuses("65 tokens")
    for text in ("taxi " * 63, "taxi " * 10**6):
        np.testing.assert_allclose(vectors(embed(server, text, truncate=True)), [embedding("taxi " * 62)], atol=1e-5)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({}, "input"),
        ({"input": []}, "empty list"),
        ({"input": [[]]}, "no tokens"),
        ({"input": None}, "expected a list"),
        ({"input": ["a", 3]}, "item 1: expected a text"),
        ({"input": [[1], [50]]}, 'item 1: input "input_ids": index 50 is out of range'),
        ({"input": [1, -1]}, "from 0"),
        ({"input": "a", "dimensions": 9}, "have 8"),
        ({"input": "a", "encoding_format": "hex"}, "encoding_format"),
        ({"input": "a", "model": "reranker"}, "its task is rerank"),
    ],
)
def test_bad_embedding_requests(server, body, words):
    assert server.request("POST", "/v1/embeddings", body).refuses(words)
    assert server.metric("jitney_queue_requests", model="all-MiniLM-L6-v2") == 0


def test_rerank(server):
    texts, ask = (
        ["a bird", "a shared taxi", "bad"],
        lambda **body: server.request("POST", "/rerank", {"query": "jitney", **body}),
    )
    raw = np.array([logits(1, "jitney", text)[0] for text in texts])
    order = np.argsort(-raw).tolist()
    scored = [{"index": index, "score": pytest.approx(1 / (1 + np.exp(-raw[index])), abs=1e-5)} for index in order]
    assert ask(texts=texts).json() == scored
    assert ask(texts=texts, raw_scores=True, return_text=True).json() == [
        {"index": index, "score": pytest.approx(raw[index], abs=1e-4), "text": texts[index]} for index in order
    ]
    assert server.predict("reranker", [["jitney", texts[order[0]]]]).predictions == [scored[0]["score"]]
    assert ask(texts=[]).json() == []
    assert ask(texts=["a " * 13]).refuses("17 tokens")
    assert ask(texts=["a " * 13], truncate=True).json() == ask(texts=["a " * 12]).json()


def test_classify_text(server):
    found = server.predict("sentiment", TEXTS).predictions
    for text, classes in zip(TEXTS, found, strict=True):
        scores = np.exp(logits(3, text)) / np.exp(logits(3, text)).sum()
        best = [
            (MOODS["id2label"][str(index)], pytest.approx(scores[index], abs=1e-5)) for index in np.argsort(-scores)
        ]
        assert [(each["label"], each["score"]) for each in classes] == best
    (top,) = server.predict("sentiment", {"instances": TEXTS[:1], "parameters": {"top_k": 1}}).predictions
    assert [each["label"] for each in top] == [found[0][0]["label"]]


@pytest.mark.parametrize("page", ["embed", "rerank", "classify-text"])
def test_the_manuals_and_inspects_curl_lines_work(server, page):
    lines = curl_lines(f"docs/tasks/{page}.md")
    assert lines
    for line in lines:
        assert (b"embedding" if page == "embed" else b"score") in run_curl(line, server.port)


def test_inspect_shows_the_task_and_a_curl_line_that_works(server, repository):
    described = json.loads(run_jitney("inspect", repository, "--json", "--port", server.port, "--device", "cpu").stdout)
    assert [each["task"]["name"] for each in described["models"]] == ["embed", "rerank", "classify-text"]
    assert not any(b"error" in run_curl(each["curl"], server.port) for each in described["models"])


def modules(*steps):
    return [{"type": f"sentence_transformers.models.{step}"} for step in ("Transformer", "Pooling", *steps)]


@pytest.mark.parametrize(
    ("config", "files", "expected"),
    [
        (None, {}, lambda states: unit(states.mean(0))),
        (
            None,
            {"pooling": {"pooling_mode_cls_token": True}, "modules": modules("Normalize")},
            lambda states: unit(states[0]),
        ),
        (
            None,
            {"pooling": {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False}, "modules": modules()},
            lambda states: states.mean(0),
        ),
        (None, {"pooling": {"pooling_mode": "lasttoken"}}, lambda states: unit(states[-1])),
        (
            {"text": {"pooling": "first", "normalize": False}},
            {"pooling": {"pooling_mode": "max"}},
            lambda states: states[0],
        ),
    ],
)
def test_pooling_follows_the_models_files(open_model, device, config, files, expected):
    reply = open_model(encoder(), config, device=device, **files).post("/v1/embeddings", json={"input": TEXTS})
    np.testing.assert_allclose(vectors(reply), [expected(hidden(text)) for text in TEXTS], atol=1e-4)


def test_a_graph_fixed_at_one_row_and_one_length_embeds_any_text_that_fits(open_model):
    reply = open_model(encoder(rows=1, length=32)).post("/v1/embeddings", json={"input": TEXTS})
    np.testing.assert_allclose(vectors(reply), [*map(embedding, TEXTS)], atol=1e-5)


def test_each_text_runs_alone_on_a_model_that_mixes_rows(open_model):
    model = graph(
        "(int32[N, S] input_ids) => (float[N, S, 4] y)"
        "{ w = Gather(table, input_ids)  m = ReduceMax(w)  y = Add(w, m) }",
        table=noise(13, 4),
    )
    client = open_model(model)
    together = vectors(client.post("/v1/embeddings", json={"input": ["good", "bad"]}))
    alone = [
        solo(model)({"input_ids": token_inputs(text)["input_ids"].astype("i4")})["y"][0].mean(0)
        for text in ("good", "bad")
    ]
    np.testing.assert_allclose(together, [*map(unit, alone)], atol=1e-5)


@pytest.mark.parametrize(
    ("model", "task", "files", "words"),
    [
        (text_scorer(2), "classify-text", {"about": MOODS}, "3 labels, and the model has 2 classes"),
    ],
)
def test_a_task_that_cannot_be_honoured_is_a_note_if_guessed_and_an_error_if_asked_for(
    load_engine, model, task, files, words
):
    engine = load_engine(model, **files)
    assert (engine.description.task, words in engine.description.notes[0]) == (None, True)
    with pytest.raises(LoadError, match=words):
        load_engine(model, {"task": task}, **files)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"image": {"size": 8}}, "`image` in model.yaml has no effect"),
        ({"task": "none", "text": {"truncate": True}}, "`text` in model.yaml has no effect"),
        ({"task_output": "hiden"}, 'did you mean "hidden"'),
        ({"task": "detect"}, "it needs a model whose only input"),
        ({"text": {"max_length": 65}}, "config.json allows 64"),
    ],
)
def test_no_task_setting_is_ignored(load_engine, config, words):
    with pytest.raises(LoadError, match=words):
        load_engine(encoder(), config, about={"max_position_embeddings": 64})


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("strategy", ["longest_first", "only_first", "only_second"])
def test_pairs_are_cut_as_the_tokenizer_would_cut_them(side, strategy):
    reference, words = tokenizer(), WORDS[4:] * 2
    for limit in (10, 11):
        reader = TextReader(
            tokenizer(), [TensorSpec("input_ids", FP32, (-1, -1))], TextSettings(limit, True, side, strategy)
        )
        reference.enable_truncation(limit, strategy=strategy, direction=side)
        for first, second in itertools.product(range(12), repeat=2):
            pair = (" ".join(words[:first]), " ".join(words[3 : 3 + second]))
            try:
                expected = reference.encode(*pair)
            except Exception:
                with pytest.raises(InvalidRequestError, match=strategy):
                    reader.tokenize([pair], None)
                continue
            (found,) = reader.tokenize([pair], None)
            assert (found.ids, found.types) == (expected.ids, expected.type_ids), pair


def test_a_long_pair_is_cut_without_keeping_the_rest(server):
    body = {"query": "a " * 800, "texts": ["bad " * 400] * 200, "truncate": True}
    assert len(server.request("POST", "/rerank", body).json()) == 200


def test_callers_are_told_why_a_guessed_task_is_missing(open_model):
    client = open_model(
        encoder(), config_sentence_transformers={"default_prompt_name": "nope"}, about={"architectures": 5}
    )
    for path, body in (
        ("/v1/models/m:predict", {"instances": ["a"]}),
        ("/v1/embeddings", {"model": "m", "input": "a"}),
    ):
        assert 'default_prompt_name: "nope"' in client.post(path, json=body).json()["error"]
