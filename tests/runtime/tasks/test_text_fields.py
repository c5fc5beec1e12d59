"""Each field of a text model's files, or of a request, is applied or refused by name."""

import json
import pickle
from functools import partial

import numpy as np
import pytest

from jitney.convert import ConvertError
from jitney.convert.task_comparison import compare_task
from tests.runtime.tasks.test_text import embedding, hidden, modules, unit, vectors
from tests.support.graphs import graph, noise
from tests.support.servers import run_jitney, serving
from tests.support.task_models import encoder, tokenizer, with_files

TABLE = noise(50, 8)
TAXI = TABLE[[2, 4, 6, 3]]  # the tokens of "a taxi"
PROMPTS = {"prompts": {"query": "what is ", "passage": "good "}, "default_prompt_name": "passage"}


def lookup():
    return graph("(int64[N, S] input_ids) => (float[N, S, 8] y) { y = Gather(table, input_ids) }", table=TABLE)


def pooled(*outputs):
    """Its vector is the largest of its tokens'."""
    declared = ", ".join(f"float[N, {'S, ' if name == 'tokens' else ''}8] {name}" for name in outputs)
    nodes = f"tokens = Gather(table, input_ids)  {outputs[0]} = ReduceMax<keepdims = 0>(tokens, axes)"
    return graph(f"(int64[N, S] input_ids) => ({declared}) {{ {nodes} }}", table=TABLE, axes=[1])


def sure_scorer(*others):
    """It scores "a" 19, "taxi" 40 and "bird" 31."""
    scores = np.zeros((50, 1), "f4")
    scores[[4, 6, 7], 0] = 19, 40, 31
    nodes = "each = Gather(table, input_ids)  logits = ReduceMax<keepdims = 0>(each, axes)"
    outputs = ", ".join(["float[N, 1] logits", *(f"float[N, S, 1] {name}" for name in others)])
    return graph(f"(int64[N, S] input_ids) => ({outputs}) {{ {nodes} }}", table=scores, axes=[1])


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fields")
    saved = tokenizer()
    saved.add_tokens(["[unused0]"])
    with_files(folder / "plain", encoder(), tokenizer_config={"model_max_length": 6, "novel": 1})
    saved.save(str(folder / "plain" / "tokenizer.json"))
    with_files(folder / "prompted", encoder(), config_sentence_transformers=PROMPTS, modules=modules())
    raw = {"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"}
    with_files(folder / "sure", sure_scorer(), about=raw)
    stated = {"model_type": "CrossEncoder", "activation_fn": "torch.nn.modules.activation.Sigmoid"}
    with_files(folder / "crossed", sure_scorer("each"), config_sentence_transformers=stated)
    with_files(folder / "cased", lookup())
    (folder / "cased" / "1_pooling").mkdir()
    (folder / "cased" / "1_pooling" / "Config.json").write_text('{"pooling_mode": "max"}', "utf-8-sig")
    with_files(folder / "lstm", lookup(), {"task": "embed"}, modules=modules("LSTM"))
    return folder


@pytest.fixture(scope="module")
def server(repository):
    with serving(repository) as started:
        yield started


def embed(server, given, headers=None, **fields):
    return server.request("POST", "/v1/embeddings", {"input": given, **fields}, headers)


def test_a_requests_fields_are_applied(server):
    def same(expected, text="a taxi", **fields):
        np.testing.assert_allclose(vectors(embed(server, text, **fields)), [expected], atol=1e-5)

    same(hidden("good a taxi").mean(0), model="prompted")
    same(hidden("what is a taxi").mean(0), model="prompted", prompt_name="query")
    same(embedding("good a taxi"), model="prompted", normalize=True)
    same(hidden("a taxi").mean(0), model="plain", normalize=False, user="me", precision="float32", input_type="query")
    same(embedding("is a shared taxi"), "what is a shared taxi", truncate=True, truncation_direction="Left")
    same(embedding("is a shared taxi"), "what is a shared taxi", truncate=True, truncation_direction="left\n")


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"prompt_name": "qery", "model": "prompted"}, 'no prompt "qery"; did you mean "query"'),
        ({"prompt_name": "query", "model": "plain"}, 'no prompt "query"'),
        ({"prompt_name": "query", "model": "prompted", "input": [2, 3]}, "cannot apply to token ids"),
        ({"input_type": "query", "model": "prompted"}, "input_type"),
        ({"truncation_direction": "up"}, "truncation_direction"),
        ({"truncate_dim": 2}, "use dimensions"),
        ({"add_special_tokens": False}, "add_special_tokens"),
    ],
)
def test_a_requests_fields_are_refused_by_name(server, fields, words):
    assert embed(server, "a", **fields).refuses(words)


def test_scores_that_tie_after_the_sigmoid_are_ranked_as_before_it(server):
    body = {"query": "good", "texts": ["a", "taxi", "bird"], "model": "crossed"}
    assert [each["index"] for each in server.request("POST", "/rerank", body).json()] == [1, 2, 0]
    assert [each["index"] for each in server.request("POST", "/rerank", body | {"top_n": 2}).json()] == [1, 2]
    assert server.request("POST", "/rerank", body | {"top_k": 2}).refuses("use top_n")


def test_files_that_choose_no_activation_give_logits_but_not_on_coheres_route(server):
    # No model is named: the one that also gives its tokens' vectors is passed over.
    ranked = server.request("POST", "/rerank", {"query": "good", "texts": ["bad", "a"]}).json()
    assert ranked == [{"index": 1, "score": 19}, {"index": 0, "score": 0}]
    ranked = server.request("POST", "/v2/rerank", {"query": "good", "documents": ["bad", "a"]}).json()["results"]
    assert [each["relevance_score"] for each in ranked] == pytest.approx([1, 0.5])


def test_a_steps_file_is_read_in_any_case_and_with_a_byte_order_mark(server):
    np.testing.assert_allclose(vectors(embed(server, "a taxi", model="cased")), [unit(TAXI.max(0))], atol=1e-5)


def test_another_servers_field_passes_where_it_asks_for_what_is_done(server):
    assert embed(server, "a", model="plain", normalize_embeddings=True, normalized=True).status == 200
    assert embed(server, "a", model="plain", normalized=False).refuses("use normalize")
    assert embed(server, "a", model="prompted", normalize_embeddings=True).refuses("use normalize")


def test_ids_from_openais_tokenizer_are_refused_and_doubtful_ones_logged_once(server):
    import openai

    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0)
    for ids in ([1820, 8415, 7731, 389, 279, 5634, 13], [4, 13], [4, 14], [2**40]):
        with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
            client.embeddings.create(model="plain", input=[ids])
    client.embeddings.create(model="plain", input=[2, 4, 3])
    assert "special tokens" not in server.stderr
    client.embeddings.create(model="plain", input=[4, 6])
    assert vectors(embed(server, [4, 13])).shape == (1, 8)
    assert 1 <= server.stderr.count("special tokens") <= 2  # once in each process


def test_a_refused_field_leaves_the_tensors_and_the_calls_that_name_no_model(server):
    assert embed(server, "a", model="lstm").refuses('modules.json has type: "sentence_transformers.models.LSTM"')
    assert server.predict("lstm", ["a"]).refuses("LSTM")
    np.testing.assert_allclose(server.infer("lstm", {"input_ids": np.array([[4]])})["y"], TABLE[None, [4]])
    assert embed(server, "a").json()["model"] == "plain"


def test_inspect_shows_unknown_fields_and_a_limit_that_is_only_the_tokenizers(repository):
    (described,) = json.loads(run_jitney("inspect", repository / "plain", "--json", "--device", "cpu").stdout)["models"]
    assert described["unknown_fields"] == {"tokenizer_config.json": ["novel"]}
    assert "only the tokenizer's" in described["task"]["details"][1]


DECODER = {"architectures": ["LlamaForCausalLM"]}


@pytest.mark.parametrize(
    ("model", "config", "files", "expected"),
    [
        (pooled("text_embeds", "tokens"), None, {}, TAXI.max(0)),
        (pooled("pooler_output"), None, {}, TAXI.max(0)),
        (pooled("pooler_output", "tokens"), None, {}, unit(TAXI.mean(0))),
        (lookup(), None, {"about": DECODER}, unit(TAXI[-1])),
        (lookup(), None, {"about": {"architectures": ["Qwen2Model"]}}, unit(TAXI[-1])),
        (lookup(), None, {"about": {"model_type": "gpt_neox"}}, unit(TAXI[-1])),
        (lookup(), None, {"about": {"architectures": ["LlamaBiModel"], "model_type": "llama"}}, unit(TAXI.mean(0))),
        (lookup(), None, {"about": {"model_type": "gemma3", "use_bidirectional_attention": True}}, unit(TAXI.mean(0))),
        (lookup(), None, {"about": DECODER | {"is_causal": False}}, unit(TAXI.mean(0))),
        (
            lookup(),
            None,
            {"modules": modules("Normalize"), "config_sentence_transformers": {"truncate_dim": 3}},
            unit(TAXI.mean(0))[:3],
        ),
        (
            lookup(),
            {"text": {"pooling": "max", "prompt_name": "", "dimensions": 2, "max_length": 9}},
            {
                "pooling": {"pooling_mode": "novel"},
                "config_sentence_transformers": PROMPTS | {"truncate_dim": 3},
                "sentence_bert_config": {"max_seq_length": "short"},
            },
            unit(TAXI.max(0)[:2]),
        ),
        (lookup(), {"text": {"pooling": "last"}}, {"tokenizer_config": {"chat_template": "{{ a }}"}}, unit(TAXI[-1])),
    ],
)
def test_the_vector_is_the_one_that_the_files_mean(open_model, model, config, files, expected):
    reply = open_model(model, config, **files).post("/v1/embeddings", json={"input": "a taxi"})
    np.testing.assert_allclose(vectors(reply), [expected], atol=1e-5)


@pytest.mark.parametrize(
    ("task", "files", "words"),
    [
        ("embed", {"modules": modules("Dense")}, "2_Dense/model.safetensors is missing"),
        ("embed", {"modules": [{"type": "sentence_transformers.models.Pooling", "path": "../p"}]}, "path"),
        ("embed", {"modules": [{"type": "sentence_transformers.models.Pooling", "path": "p"}]}, "no config.json"),
        ("embed", {"pooling": {"pooling_mode": "novel"}}, "pooling_mode"),
        ("embed", {"config_sentence_transformers": {"model_type": "SparseEncoder"}}, "model_type"),
        ("embed", {"config_sentence_transformers": {"truncate_dim": "3"}}, "truncate_dim"),
        ("embed", {"tokenizer_config": {"chat_template": "{{ a }}"}}, "chat_template"),
        ("rerank", {"sentence_bert_config": {"modality_config": {"message": {}}}}, "modality_config.message"),
        ("rerank", {"config_sentence_transformers": {"activation_fn": "mine.Sigmoid"}}, "activation_fn"),
        ("classify-text", {"modules": 3}, "modules.json"),
    ],
)
def test_a_refusal_never_fails_the_load(load_engine, task, files, words):
    model = lookup() if task == "embed" else sure_scorer()
    description = load_engine(model, {"task": task}, **files).description
    assert (description.task, description.refused_task, words in description.why_no_task) == (None, task, True)


def test_a_graph_that_cannot_leave_a_prompt_out_of_its_pooling_refuses_only_prompts(open_model):
    files = {"pooling": {"include_prompt": False}, "config_sentence_transformers": {"prompts": {"query": "what "}}}
    ask = partial(open_model(pooled("sentence_embedding"), **files).post, "/v1/embeddings")
    np.testing.assert_allclose(vectors(ask(json={"input": "a taxi"})), [TAXI.max(0)])
    assert "include_prompt" in ask(json={"input": "a taxi", "prompt_name": "query"}).json()["error"]


def test_convert_refuses_a_model_whose_answer_is_not_its_librarys(load_engine, tmp_path):
    def compared(vector, **said):
        case = {"input": "a taxi", "options": {}, "answer": vector.tolist()}
        (tmp_path / "answers.json").write_text(json.dumps({"library": "Its library", "cases": [case], **said}))
        return compare_task(engine, tmp_path / "answers.json")

    engine = load_engine(lookup())
    assert "matches Its library" in compared(unit(TAXI.mean(0)))[0]
    for wrong in (unit(TAXI[0]), TAXI.mean(0), unit(TAXI.mean(0))[:3]):
        with pytest.raises(ConvertError, match=r'on "a taxi", differs from Its library .* mean token pooling'):
            compared(wrong, takes_the_mean=True)
    engine = load_engine(lookup(), about={"architectures": ["GPT2Model"]})
    assert "and jitney its last" in compared(unit(TAXI.mean(0)), takes_the_mean=True)[0]


def test_a_reader_is_the_same_in_another_process(load_engine):
    reader = load_engine(
        lookup(), tokenizer_config={"sep_token": "[SEP]", "split_special_tokens": True}
    ).description.task.reader
    assert pickle.loads(pickle.dumps(reader)).tokenize(["[SEP]"], None)[0].ids == [2, 1, 1, 1, 3]
