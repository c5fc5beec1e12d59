"""Which task a model of text has, and the two that give scores: rerank and classify-text."""

from dataclasses import replace

from jitney_runtime.core.errors import LoadError, quote
from jitney_runtime.core.tasks.activations import ACTIVATIONS
from jitney_runtime.core.tasks.heads import Reranker
from jitney_runtime.tasks.context import Context, Draft
from jitney_runtime.tasks.embedding import gives_vectors, hidden_states, open_vector, refuse_chat_template
from jitney_runtime.tasks.fields import RefusedError
from jitney_runtime.tasks.scores import find_activation, is_activated, open_classifier
from jitney_runtime.tasks.sentence_files import SentenceFiles, read_sentence_files, torch_activation
from jitney_runtime.tasks.tokenizing import open_reader as open_reader
from jitney_runtime.tasks.tokenizing import read_config


def guess(context: Context) -> str | None:
    try:
        files = read_sentence_files(context)
    except RefusedError:
        files = None  # the task's builder will say why
    scores = context.float_outputs(2)
    is_cross_encoder = files is not None and files.model.fields.get("model_type") == "CrossEncoder"
    if is_cross_encoder and files and _needs_steps(context, files):
        return "rerank"
    if not (is_cross_encoder and scores) and gives_vectors(context, files is not None and files.has("Pooling")):
        return "embed"
    if len(scores) != 1:
        return None
    is_one_score = (scores[0].shape or ())[-1] == 1 or len(context.settings("config.json").get("id2label") or ()) == 1
    return "rerank" if is_one_score else "classify-text"


def open_classify(context: Context) -> Draft:
    files = read_sentence_files(context)
    reader, details = open_reader(context, context.signature.required)
    refuse_chat_template(context, files)
    output = _scores(context)
    head = open_classifier(context, output, context.examined.try_once())
    head = replace(head, activation=_stated_activation(context, files, output) or head.activation)
    return Draft(reader, head, [*details, *head.details])


def open_rerank(context: Context) -> Draft:
    files = read_sentence_files(context)
    needs_steps = _needs_steps(context, files)
    # The first releases took any model that gives its tokens' vectors for an embedder.
    context.findings.is_second_choice = needs_steps or bool(hidden_states(context) and not context.config.task)
    refuse_chat_template(context, files)
    if needs_steps:
        vector = open_vector(context, files, "scores")
        reader, details, attached = vector.reader, vector.details, vector.attached
        output, how, scores = vector.output, vector.how, vector.try_once(context)
    else:
        reader, details = open_reader(context, context.signature.required)
        attached, output = None, _scores(context)
        how, scores = output, context.examined.try_once()[output].ravel()
    if scores.size > 2:
        raise LoadError(f"output {quote(output)} has {scores.size} classes, and relevance needs 1 or 2")
    head = Reranker(
        output,
        _stated_activation(context, files, output) or find_activation(context, output, scores),
        is_activated(context, output),
        _label(context, scores.size - 1),
    )
    return Draft(reader, head, [*details, f"scores: {how}, activation {head.activation}"], attached)


def _needs_steps(context: Context, files: SentenceFiles) -> bool:
    """Whether the graph is only the first step of a cross-encoder."""
    has_scores = context.config.task_output or {"logits", "scores"} & {spec.name for spec in context.float_outputs(2)}
    return bool(files.steps and context.float_outputs(3) and not has_scores)


def _label(context: Context, number: int) -> str:
    names = context.settings("config.json").get("id2label")
    return str((names.get(str(number)) if isinstance(names, dict) else None) or f"LABEL_{number}")


def _scores(context: Context) -> str:
    text = context.config.text
    if text and (text.pooling or text.normalize is not None or text.dimensions):
        raise LoadError("text.pooling, text.normalize and text.dimensions are for the task embed")
    return context.choose_output(context.float_outputs(2), ("logits", "scores"), "a row of scores").name


def _stated_activation(context: Context, files: SentenceFiles, output: str) -> str | None:
    """A cross-encoder's, from wherever its release of Sentence Transformers saved it."""
    if context.config.activation or is_activated(context, output):
        return None
    model = read_config(context, files)
    inner = model.section("sentence_transformers")
    inner.account_for(context.findings, ("activation_fn", "version"))
    places = ((files.model, "activation_fn"), (inner, "activation_fn"), (model, "sbert_ce_default_activation_function"))
    for stated, name in places:
        if activation := torch_activation(stated, name, ACTIVATIONS, "set `activation` in model.yaml"):
            return activation
    return None
