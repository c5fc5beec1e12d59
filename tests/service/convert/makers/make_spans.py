"""Taggers and question answerers of each kind of tokenizer, with the answers of Transformers 4's pipelines.

Version 5 has none for questions. `answers.json` lists each call's model, row, parameters and answer.
"""

import json
import sys
import warnings
from pathlib import Path

import tokenizers
import torch
import transformers
from tokenizers import decoders, normalizers, pre_tokenizers, processors, trainers

FOLDER = Path(sys.argv[1])
SHORT = "Wolfgang Müller drove Zoë's jitney from New York to Atlantic City, N.J."
ODD = "  Ünknown 東京 🚕 cabs,\ttwo  spaces\nand [SEP] or </s> in a line "
LONG = " ".join([SHORT, "It leaves when a driver is free, with whoever is waiting.", ODD, "Atlantic fares fell."] * 2)
LABELS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC", "S-NO-UN"]
TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
TINY |= {"initializer_range": 0.5, "max_position_embeddings": 90, "id2label": dict(enumerate(LABELS))}
CORPUS = [SHORT, "It leaves when a driver is free, with whoever is waiting. Who drove it?"]
SPECIALS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]


def word_pieces():
    made = tokenizers.Tokenizer(tokenizers.models.WordPiece(unk_token="[UNK]"))
    made.normalizer, made.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    letters = "abcdefghijklmnopqrstuvwxyz"
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{each}" for each in letters), *".,'?"]
    pieces += ["wolf", "##gang", "new", "york", "drive", "##ney", "city", "atlant", "##ing", "who", "is"]
    made.model = tokenizers.models.WordPiece({each: at for at, each in enumerate(pieces)}, unk_token="[UNK]")
    made.post_processor, made.decoder = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2)), decoders.WordPiece()
    return made


def byte_pairs():
    made = tokenizers.Tokenizer(tokenizers.models.BPE())
    made.pre_tokenizer, made.decoder = pre_tokenizers.ByteLevel(add_prefix_space=True), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    made.train_from_iterator(
        CORPUS, trainers.BpeTrainer(vocab_size=310, special_tokens=SPECIALS, initial_alphabet=alphabet)
    )
    made.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=True)
    return made


def unigrams():
    words = sorted({f"▁{word[:4]}" for line in CORPUS for word in line.split()})
    pieces = [*SPECIALS, "▁", *words, *sorted(set("".join(CORPUS)) - {" "})]
    made = tokenizers.Tokenizer(tokenizers.models.Unigram([(each, -1.0) for each in pieces], 3))
    made.pre_tokenizer, made.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    made.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", "<s> $A </s> </s> $B </s>", [("<s>", 0), ("</s>", 2)]
    )
    return made


def tagger_calls():
    for strategy in ("none", "simple", "first", "average", "max"):
        yield SHORT, {"aggregation_strategy": strategy}
        yield ODD, {"aggregation_strategy": strategy, "ignore_labels": []}
        yield LONG, {"aggregation_strategy": strategy, **({"truncate": True} if strategy == "none" else {"stride": 9})}
    yield LONG, {"aggregation_strategy": "simple", "stride": 0, "ignore_labels": ["PER", "O"]}
    yield SHORT.split(), {"aggregation_strategy": "first", "is_split_into_words": True, "delimiter": " | "}
    yield "", {"aggregation_strategy": "simple"}


def question_calls():
    for context in (SHORT, ODD, LONG):
        row = {"question": "Who drove?", "context": context}
        yield row, {}
        yield row, {"top_k": 4, "handle_impossible_answer": True, "max_question_len": 1}
        yield row, {"top_k": 3, "align_to_words": False, "max_answer_len": 2}
        yield row, {"top_k": 2, "max_seq_len": 32, "doc_stride": 5, "max_answer_len": 100}


def export(model, tokenizer, folder, outputs):
    inputs = dict(tokenizer(["a b c", "a"], padding=True, return_tensors="pt"))
    inputs = {name: inputs[name] for name in ("input_ids", "attention_mask", "token_type_ids") if name in inputs}
    model.config.architectures = [type(model).__name__]
    model.config.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    axes = {name: {0: "batch", 1: "length"} for name in (*inputs, *outputs)}
    options = {"input_names": list(inputs), "output_names": outputs, "dynamic_axes": axes, "dynamo": False}
    torch.onnx.export(model, (), folder / "model.onnx", kwargs=inputs, **options)


warnings.simplefilter("ignore")
torch.manual_seed(0)
torch.set_num_threads(1)
families = {
    "bert": ("Bert", word_pieces, {}),
    "left": ("Bert", word_pieces, {"padding_side": "left", "truncation_side": "left"}),
    "roberta": ("Roberta", byte_pairs, {"add_prefix_space": True}),
    "xlm": ("XLMRoberta", unigrams, {}),
}
calls = []
for name, (family, make, options) in families.items():
    tokenizer = getattr(transformers, f"{family}TokenizerFast")(tokenizer_object=make(), model_max_length=80, **options)
    config = getattr(transformers, f"{family}Config")(vocab_size=len(tokenizer), attn_implementation="eager", **TINY)

    model = getattr(transformers, f"{family}ForQuestionAnswering")(
        type(config)(**config.to_dict() | {"id2label": None})
    )
    export(model.eval(), tokenizer, FOLDER / "models" / f"{name}-answer", ["start_logits", "end_logits"])
    pipeline = transformers.pipeline("question-answering", model, tokenizer=tokenizer)
    calls += [(f"{name}-answer", row, given, pipeline(**row, **given)) for row, given in question_calls()]

    # The pipeline pads its windows, which on the left moves BERT's positions.
    tokenizer.padding_side = "right"
    model = getattr(transformers, f"{family}ForTokenClassification")(config)
    export(model.eval(), tokenizer, FOLDER / "models" / f"{name}-entities", ["logits"])
    pipeline = transformers.pipeline("token-classification", model, tokenizer=tokenizer)
    for row, given in tagger_calls():
        (found,) = pipeline([row], **{key: value for key, value in given.items() if key != "truncate"})
        calls.append((f"{name}-entities", row, given, found))
(FOLDER / "answers.json").write_text(json.dumps(calls, default=lambda value: value.item()))
