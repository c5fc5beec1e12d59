"""MiniLM from the hub, through OpenAI's SDK, against sentence-transformers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest

from tests.support.servers import serving

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500)]

NAME = "all-MiniLM-L6-v2"
CLIENTS = 64


def connect(server):
    return openai.OpenAI(base_url=server.url + "/v1", api_key="unused", max_retries=0)


def embed(client, texts, **options):
    return np.array([each.embedding for each in client.embeddings.create(model=NAME, input=texts, **options).data])


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("hub")


@pytest.fixture(scope="module")
def server(lane, cache):
    with serving(f"hf://Xenova/{NAME}", *lane, HF_HUB_CACHE=str(cache)) as started:
        yield started


@pytest.fixture
def client(server):
    with connect(server) as connected:
        yield connected


def test_only_what_is_needed_is_downloaded(server, cache):
    names = {path.name for path in cache.glob("*/snapshots/**/*")}
    assert {name for name in names if name.endswith(".onnx")} == {"model.onnx"}
    assert not names & {"README.md", "vocab.txt"}


def test_the_model_is_listed_by_its_repositorys_name(client):
    assert [model.id for model in client.models.list()] == [NAME]


def test_each_text_alone(client, reference):
    assert_close([embed(client, text)[0] for text in reference["texts"]], reference["embeddings"])


@pytest.mark.parametrize(("given", "encoding"), [("texts", "base64"), ("texts", "float"), ("token_ids", "float")])
def test_all_texts_in_one_request(client, reference, given, encoding):
    # The SDK decodes base64 only when it chose that itself.
    options = {"encoding_format": "float"} if encoding == "float" else {}
    assert_close(embed(client, reference[given], **options), reference["embeddings"])


def test_usage_counts_tokens_without_padding(client, reference):
    usage = client.embeddings.create(model=NAME, input=reference["texts"]).usage
    assert usage.prompt_tokens == usage.total_tokens == sum(map(len, reference["token_ids"]))


def test_each_text_under_load(server, client, reference):
    texts = reference["texts"] * 6
    runs_before = server.stats(NAME)["execution_count"]
    with ThreadPoolExecutor(CLIENTS) as clients:
        found = list(clients.map(lambda text: embed(client, text)[0], texts))
    assert_close(found, reference["embeddings"] * 6)
    assert server.stats(NAME)["execution_count"] - runs_before < len(texts)


def test_a_named_quantised_file_gives_a_text_the_same_embedding_in_any_company(lane, reference):
    source = f"hf://Xenova/{NAME}@main/onnx/model_quantized.onnx"
    with serving(source, *lane) as server, connect(server) as client:
        alone = np.array([embed(client, text)[0] for text in reference["texts"]])
        assert_close(embed(client, reference["texts"]), alone)
    # Near the full model's answers, but too far to have come from it.
    assert (alone * reference["embeddings"]).sum(axis=1).min() > 0.9
    assert np.abs(alone - reference["embeddings"]).max() > 1e-3
