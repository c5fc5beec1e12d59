"""The text tasks: embed, rerank and classify-text."""

from typing import Any

import numpy as np
from onnx import TensorProto

import jitney_ops
from jitney_runtime.config.model_yaml import TextConfig
from jitney_runtime.core.errors import LoadError, quote, quote_all
from jitney_runtime.core.signature import TensorSpec
from jitney_runtime.core.tasks.heads import Embedder, Reranker
from jitney_runtime.core.tasks.texts import INPUT_NAMES, TextReader
from jitney_runtime.graph.editor import Editor
from jitney_runtime.tasks.context import Context, Draft
from jitney_runtime.tasks.scores import find_activation, open_classifier

DEFAULT_MAX_LENGTH = 512
# Transformers writes about 1e30 where a tokenizer has no limit.
LONGEST_REAL_LIMIT = 10**7
_POOLING_MODES = {"mean": "mean", "mean_tokens": "mean", "cls": "first", "cls_token": "first", "lasttoken": "last"}


def guess(context: Context) -> str | None:
    if _hidden_states(context) or "sentence_embedding" in context.signature.outputs:
        return "embed"
    scores = context.float_outputs(2)
    if len(scores) != 1:
        return None
    is_one_score = (scores[0].shape or ())[-1] == 1 or len(context.settings("config.json").get("id2label") or ()) == 1
    return "rerank" if is_one_score else "classify-text"


def open_classify(context: Context) -> Draft:
    reader, details = open_reader(context, context.signature.required)
    head = open_classifier(context, _scores(context), context.examined.try_once())
    return Draft(reader, head, [*details, *head.details])


def open_rerank(context: Context) -> Draft:
    reader, details = open_reader(context, context.signature.required)
    output = _scores(context)
    scores = context.examined.try_once()[output].ravel()
    if scores.size > 2:
        raise LoadError(f"output {quote(output)} has {scores.size} classes, and relevance needs 1 or 2")
    head = Reranker(output, find_activation(context, output, scores))
    return Draft(reader, head, [*details, f"scores: {output}, activation {head.activation}"])


def open_embed(context: Context) -> Draft:
    reader, details = open_reader(context, context.signature.required)
    config, pipeline = context.config.text or TextConfig(), context.settings("config_sentence_transformers.json")
    if pipeline.get("default_prompt_name"):
        raise LoadError("config_sentence_transformers.json has a default prompt; remove it, and send it in each text")
    named, is_unchanged = context.config.task_output, config.pooling is None and config.normalize is None
    output = named or "sentence_embedding"
    if output in [spec.name for spec in context.float_outputs(2)] and (named or is_unchanged):
        if not is_unchanged:
            raise LoadError(f"output {quote(output)} is already pooled; remove text.pooling and text.normalize")
        attached, how = None, f"{output}, as the graph pools it"
    else:
        usual = ("last_hidden_state", "token_embeddings")
        hidden = context.choose_output(context.float_outputs(3), usual, "a vector for each token")
        mode, normalize, origin = _pooling(context, config)
        editor = Editor(context.graph)
        output = _attach_pooling(editor, hidden, context, mode, normalize)
        attached = context.attach(editor)
        if "attention_mask" not in context.signature.inputs:
            reader, details = open_reader(context, attached.examined.blueprint.signature.required)
        how = f"{mode} token pooling of {hidden.name}{', normalised' if normalize else ''}, from {origin}"
    vector = (attached.examined if attached else context.examined).try_once()[output][0].astype(np.float32)
    head = Embedder(output, vector.size, bool(abs(np.linalg.norm(vector) - 1) < 1e-2))
    return Draft(reader, head, [*details, f"{vector.size} dimensions: {how}"], attached)


def _hidden_states(context: Context) -> list[TensorSpec]:
    """A language model's or a tagger's scores have the same rank, but make no embedding."""
    return [
        spec
        for spec in context.float_outputs(3)
        if "logits" not in spec.name and not context.architecture_is("ForTokenClassification")
    ]


def _scores(context: Context) -> str:
    text = context.config.text
    if text and (text.pooling or text.normalize is not None):
        raise LoadError("text.pooling and text.normalize are for the task embed")
    return context.choose_output(context.float_outputs(2), ("logits",), "a row of scores").name


def open_reader(context: Context, inputs: list[TensorSpec]) -> tuple[TextReader, list[str]]:
    path = context.source.side_file("tokenizer.json")
    if path is None:
        raise LoadError("it needs tokenizer.json in the model's folder")
    if others := [spec.name for spec in inputs if spec.name not in INPUT_NAMES or len(spec.shape or ()) != 2]:
        raise LoadError(f"text cannot supply the input {quote_all(others)}; it gives {quote_all(INPUT_NAMES)}")
    config, pipeline = context.config.text or TextConfig(), context.settings("sentence_bert_config.json")
    model = context.settings("config.json")
    positions = model.get("max_position_embeddings")
    if isinstance(positions, int) and any(
        kind in str(model.get("model_type")) for kind in ("roberta", "mpnet", "camembert")
    ):
        positions -= 2  # these number their positions from 2
    hard = {"the graph": max((spec.shape or ())[1] for spec in inputs), "config.json": positions}
    soft = {
        "model.yaml": config.max_length,
        "sentence_bert_config.json": pipeline.get("max_seq_length"),
        "tokenizer_config.json": context.settings("tokenizer_config.json").get("model_max_length"),
    }
    limits = _real(soft)[:1] + _real(hard)
    length, origin = min(limits, key=lambda limit: limit[0], default=(DEFAULT_MAX_LENGTH, "the default"))
    if config.max_length and length < config.max_length:
        raise LoadError(f"text.max_length is {config.max_length}, and {origin} allows {length}")
    reader = TextReader(path, inputs, length, config.truncate, bool(pipeline.get("do_lower_case")))
    return reader, [f"up to {length} tokens, from {origin}; longer text is {'cut' if config.truncate else 'refused'}"]


def _real(limits: dict[str, Any]) -> list[tuple[int, str]]:
    return [
        (size, origin) for origin, size in limits.items() if isinstance(size, int) and 0 < size < LONGEST_REAL_LIMIT
    ]


def _pooling(context: Context, config: TextConfig) -> tuple[str, bool, str]:
    stated, modules = context.settings("1_Pooling/config.json"), context.source.read_json("modules.json")
    if not isinstance(modules, list | None) or not all(isinstance(each, dict) for each in modules or ()):
        raise LoadError("modules.json should hold a list of JSON objects")
    steps = [str(each.get("type")).rpartition(".")[2] for each in modules or ()]
    if others := set(steps) - {"Transformer", "Pooling", "Normalize"}:
        raise LoadError(f"modules.json has a {min(others)} step that the graph lacks; export the whole pipeline")
    modes = [key.removeprefix("pooling_mode_") for key, on in stated.items() if key.startswith("pooling_mode_") and on]
    mode = "+".join(modes) or str(stated.get("pooling_mode", "mean"))
    if config.pooling is None and mode not in _POOLING_MODES:
        raise LoadError(f"1_Pooling/config.json asks for {quote(mode)}; set text.pooling to mean, first or last")
    normalize = (modules is None or "Normalize" in steps) if config.normalize is None else config.normalize
    from_files = "its sentence-transformers files" if stated or modules else "the default"
    origin = "model.yaml" if config.pooling or config.normalize is not None else from_files
    return config.pooling or _POOLING_MODES[mode], normalize, origin


def _attach_pooling(editor: Editor, hidden: TensorSpec, context: Context, mode: str, normalize: bool) -> str:
    if "attention_mask" in context.signature.inputs:
        mask = editor.op("Cast", "attention_mask", to=TensorProto.INT64)
    elif (context.signature.inputs["input_ids"].shape or ())[1] > 0:
        raise LoadError("a graph of fixed length needs an attention_mask input, to hide the padding")
    else:
        # Of its own, to leave out what model.yaml's padding may add.
        ids = context.signature.inputs["input_ids"]
        axes = [size if size > 0 else name or None for size, name in zip(ids.shape or (), ids.axis_names, strict=True)]
        mask = editor.add_input("attention_mask", TensorProto.INT64, axes, prefix="")
    kind = TensorProto.FLOAT16 if hidden.datatype.name == "FP16" else TensorProto.FLOAT
    states = editor.op("Cast", hidden.name, to=kind)
    output = editor.add(jitney_ops.masked_pool(states, mask, editor.new_name(), mode=mode, normalize=normalize))
    editor.keep_outputs({output: kind})
    return output
