"""Tiny text models in every form that their libraries save, with those libraries' answers from the raw texts."""

import json
import shutil
import warnings

import torch
import transformers
from reference import FOLDER
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer.modules import (
    Dense,
    Dropout,
    LayerNorm,
    Normalize,
    Pooling,
    Transformer,
)
from tokenizers import pre_tokenizers

warnings.simplefilter("ignore")
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
torch.manual_seed(0)
torch.set_num_threads(1)

TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
TINY |= {"initializer_range": 0.4, "max_position_embeddings": 40, "vocab_size": 264}
WORDS = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "[MASK]",
    "a",
    "A",
    "good",
    "Good",
    "bad",
    "ride",
    "slow",
    "query",
    ":",
    "é",
    "e",
]
TEXTS = ["A Good ride", "é [SEP] slow", "bad", "good ride a slow bad ride : " * 9 + "query a"]
PAIRS = [["a Good ride", text] for text in TEXTS]
PROMPTS = {"prompts": {"query": "query : ", "other": "a slow bad "}, "default_prompt_name": "other"}
SERVED, BASES, ANSWERS = FOLDER / "served", FOLDER / "bases", {}


class Flat(torch.nn.Module):
    def __init__(self, model, inputs, outputs):
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs

    def forward(self, *tensors):
        given = dict(zip(self.inputs, tensors, strict=True))
        if "past_key_values.0.key" in given:
            given["past_key_values"] = transformers.DynamicCache()
            given["past_key_values"].update(given.pop("past_key_values.0.key"), given.pop("past_key_values.0.value"), 0)
        found = self.model(**given)
        return tuple(found[name] for name in self.outputs)


def base(name, model, tokenizer, outputs, inputs=("input_ids", "attention_mask"), exported=None):
    model.eval().save_pretrained(BASES / name)
    tokenizer.save_pretrained(BASES / name)
    ids, has_cache = torch.tensor([[2, 7, 8, 3], [2, 9, 9, 3]]), "past_key_values.0.key" in inputs
    given = {"input_ids": ids, "attention_mask": torch.ones(2, 7 if has_cache else 4, dtype=torch.long)}
    given |= {"token_type_ids": ids * 0, "position_ids": torch.arange(2, 6).repeat(2, 1)}
    axes = {each: {0: "batch", 1: "length"} if each in given else {0: "batch", 2: "past"} for each in inputs}
    axes["attention_mask"] = {0: "batch", 1: "past + length" if has_cache else "length"}
    example = tuple(given.get(each, torch.ones(2, 2, 3, 8)) for each in inputs)
    flat = Flat(exported or model, inputs, outputs).eval()
    names = {"input_names": list(inputs), "output_names": outputs, "dynamic_axes": axes}
    torch.onnx.export(flat, example, BASES / name / "model.onnx", dynamo=False, opset_version=18, **names)
    return model


def edit(folder, files):
    """Each value is merged into its file, or with None removes it."""
    for name, fields in files.items():
        path = folder / name
        if fields is None:
            path.unlink()
        else:
            path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | fields))


def variant(name, of, saved=None, files=None):
    folder = shutil.copytree(BASES / of, SERVED / name)
    if saved is not None:
        saved.save_pretrained(str(folder), create_model_card=False)
    edit(folder, files or {})
    return folder


def judge_embedder(folder, **options):
    model = SentenceTransformer(str(folder), device="cpu")
    ANSWERS[folder.name] = [
        {"route": "embed", "fields": fields, "inputs": TEXTS}
        | {"answers": [model.encode(text, **fields, **options).tolist() for text in TEXTS]}
        for fields in ({}, *({"prompt_name": name} for name in ("query", "document") if model.prompts["query"]))
    ]


def embedder(name, *steps, of="bert", files=None, **settings):
    model = SentenceTransformer(modules=[Transformer(str(BASES / of)), *steps], device="cpu", **settings)
    judge_embedder(folder := variant(name, of, model, files))
    return folder


def reranker(name, saved=None, files=None, of="scorer"):
    model = CrossEncoder(str(variant(name, of, saved, files)), device="cpu")
    ANSWERS[name] = [
        {"route": "rerank", "fields": fields, "inputs": PAIRS, "answers": model.predict(PAIRS, **fields).tolist()}
        for fields in ({}, *({"prompt_name": name} for name in model.prompts))
    ]


def classifier(name, of, files):
    classify = transformers.pipeline("text-classification", str(variant(name, of, None, files)), device="cpu")
    inputs = [*TEXTS, *({"text": first, "text_pair": second} for first, second in PAIRS)]
    answers = [
        classify([each], top_k=None, truncation=True, max_length=classify.tokenizer.model_max_length)[0]
        for each in inputs
    ]
    ANSWERS[name] = [{"route": "classify", "fields": {}, "inputs": [*TEXTS, *PAIRS], "answers": answers}]


WITH_TYPES = ("input_ids", "attention_mask", "token_type_ids")
WITH_PLACES = ("input_ids", "attention_mask", "position_ids")
words = transformers.BertTokenizer(
    {word: at for at, word in enumerate(WORDS)}, do_lower_case=False, model_max_length=32
)
letters = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
bytes_ = transformers.RobertaTokenizer({each: at for at, each in enumerate(letters)}, [], model_max_length=38)
bert = transformers.BertModel(transformers.BertConfig(**TINY))
base("bert", bert, words, ["last_hidden_state", "pooler_output"], WITH_TYPES)
base(
    "roberta", transformers.RobertaModel(transformers.RobertaConfig(**TINY)), bytes_, ["last_hidden_state"], WITH_PLACES
)
for name, count in (("scorer", 1), ("classes", 3)):
    model = transformers.BertForSequenceClassification(transformers.BertConfig(num_labels=count, **TINY))
    base(name, model, words, ["logits"], WITH_TYPES)

for mode in ("cls", "max", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"):
    embedder(mode, Pooling(16, mode))
embedder("without-prompt", Pooling(16, Pooling.POOLING_MODES[::-1], include_prompt=False), **PROMPTS)
embedder("prompts", Pooling(16), Normalize(), truncate_dim=5, **PROMPTS)
steps = [Dense(16, 12), Normalize(), Dropout(), Dense(12, 12, False, None, use_residual=True), LayerNorm(12)]
embedder("dense", Pooling(16), *steps, Dense(12, 6, True, torch.nn.GELU(), use_residual=True), Normalize())
kinds = ["Sigmoid", "ReLU", "LeakyReLU", "ELU", "CELU", "SELU", "Softplus", "Softsign", "Softmax", "LogSoftmax", "SiLU"]
kinds += ["Mish", "LogSigmoid", "ReLU6", "Hardtanh", "Hardsigmoid", "Hardswish"]
embedder(
    "activations", Pooling(16), *(Dense(16, 16, True, getattr(torch.nn, each)(), use_residual=True) for each in kinds)
)
(FOLDER / "activations.json").write_text(
    json.dumps({each: getattr(torch.nn, each)()(torch.arange(-7.0, 8)).tolist() for each in (*kinds, "GELU", "Tanh")})
)

old = {"word_embedding_dimension": 16, "pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True}
folder = embedder("old-files", Pooling(16), of="roberta")
(folder / "1_Pooling").rename(folder / "pool")
(folder / "pool" / "config.json").write_text(json.dumps(old))
(folder / "modules.json").write_text((folder / "modules.json").read_text().replace("1_Pooling", "pool"))
edit(
    folder,
    {"sentence_bert_config.json": None, "sentence_roberta_config.json": {"max_seq_length": 20, "do_lower_case": True}},
)
judge_embedder(folder)
for name, call in {
    "call-limit": {"max_length": 9, "add_special_tokens": False, "split_special_tokens": True},
    "left-padding": {"max_length": 12, "padding": "max_length", "padding_side": "left"},
}.items():
    embedder(name, Pooling(16), files={"sentence_bert_config.json": {"processing_kwargs": {"text": call}}})
edited = {"do_lower_case": True, "strip_accents": False, "truncation_side": "left"}
embedder("tokenizer-config", Pooling(16), files={"tokenizer_config.json": edited})
embedder("prefix-space", Pooling(16), of="roberta", files={"tokenizer_config.json": {"add_prefix_space": True}})
pooler = {"modality_config": {"text": {"method": "forward", "method_output_name": "pooler_output"}}}
embedder(
    "pooler", Dense(16, 4), files={"sentence_bert_config.json": pooler | {"module_output_name": "sentence_embedding"}}
)

llama = transformers.LlamaForCausalLM(transformers.LlamaConfig(attn_implementation="eager", use_cache=False, **TINY))
cache = (*WITH_PLACES, "past_key_values.0.key", "past_key_values.0.value")
for name, inputs in (("decoder", WITH_PLACES), ("decoder-with-cache", cache)):
    base(name, llama, bytes_, ["last_hidden_state"], inputs, llama.model)
    judge_embedder(variant(name, name), normalize_embeddings=True)

clip = transformers.CLIPTextModelWithProjection(transformers.CLIPTextConfig(projection_dim=6, eos_token_id=3, **TINY))
for name, model, outputs in (
    ("clip", clip, ["text_embeds", "last_hidden_state"]),
    ("clip-alone", clip, ["text_embeds"]),
    ("pooler-alone", bert, ["pooler_output"]),
):
    base(name, model, words, outputs)
    variant(name, name)
    given = [words(text, truncation=True, return_tensors="pt", return_token_type_ids=False) for text in TEXTS]
    answers = [model(**each)[outputs[0]][0].tolist() for each in given]
    ANSWERS[name] = [{"route": "embed", "fields": {}, "inputs": TEXTS, "answers": answers}]

reranker("reranker")
reranker(
    "reranker-prompts", CrossEncoder(str(BASES / "scorer"), max_length=14, activation_fn=torch.nn.Tanh(), **PROMPTS)
)
reranker(
    "reranker-3", None, {"config.json": {"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"}}
)
reranker(
    "reranker-4",
    None,
    {"config.json": {"sentence_transformers": {"activation_fn": "torch.nn.modules.activation.Softplus"}}},
)
call = {"processing_kwargs": {"text": {"truncation": "only_second", "max_length": 8}}}
reranker("reranker-second", CrossEncoder(str(BASES / "scorer")), {"sentence_bert_config.json": call})
steps = [Transformer(str(BASES / "bert")), Pooling(16, "cls"), Dense(16, 1, True, None, module_output_name="scores")]
reranker("reranker-steps", CrossEncoder(modules=steps), of="bert")

for problem in ("regression", "multi_label_classification"):
    classifier(problem, "classes", {"config.json": {"problem_type": problem}})
classifier(
    "no-types", "classes", {"tokenizer_config.json": {"model_input_names": ["input_ids", "attention_mask"]} | edited}
)

# As older releases saved it, for convert.
source = shutil.copytree(SERVED / "dense", FOLDER / "pickled", ignore=shutil.ignore_patterns("*.onnx"))
edit(source, {"config_sentence_transformers.json": PROMPTS})
SentenceTransformer(str(source))[2].save(str(source / "2_Dense"), safe_serialization=False)
(source / "2_Dense" / "model.safetensors").unlink()

(FOLDER / "answers.json").write_text(json.dumps(ANSWERS))
