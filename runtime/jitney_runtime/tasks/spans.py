"""The tasks that point into a text: entities and answer."""

from jitney_runtime.core.errors import LoadError
from jitney_runtime.core.tasks.answers import USUAL_WINDOW, AnswerFinder
from jitney_runtime.core.tasks.entities import EntityFinder
from jitney_runtime.core.tasks.heads import Labels
from jitney_runtime.core.tasks.windows import Cutter
from jitney_runtime.tasks.context import Context, Draft
from jitney_runtime.tasks.scores import find_labels, is_activated
from jitney_runtime.tasks.tokenizing import open_reader

_ANSWER_OUTPUTS = ("start_logits", "end_logits")


def guess(context: Context) -> str | None:
    # A language model's scores have the same shape as a tagger's.
    if context.architecture_is("ForTokenClassification") and context.float_outputs(3):
        return "entities"
    return "answer" if set(_ANSWER_OUTPUTS) <= context.signature.outputs.keys() else None


def open_entities(context: Context) -> Draft:
    cutter, details = _open_cutter(context)
    output = context.choose_output(context.float_outputs(3), ("logits",), "scores for each token").name
    scores = context.examined.try_once()[output][0, 0]
    labels = find_labels(context)
    if not labels.names and context.architecture_is("ForTokenClassification"):
        # Transformers does not save the names that it would make up.
        labels = Labels([f"LABEL_{number}" for number in range(scores.size)], "their numbers")
    labels = labels.checked(scores.size)
    needs_softmax = not is_activated(context, output)
    unknown_id = _special_id(context, cutter, "unk_token", ("[UNK]", "<unk>"))
    how = f"scores: {output}, activation {'softmax' if needs_softmax else 'none'}"
    return Draft(EntityFinder(cutter, output, labels, needs_softmax, unknown_id), None, [*details, str(labels), how])


def open_answer(context: Context) -> Draft:
    cutter, details = _open_cutter(context)
    names = [spec.name for spec in context.float_outputs(2)]
    if not set(_ANSWER_OUTPUTS) <= set(names) and len(names) != 2:
        raise LoadError("it needs the outputs start_logits and end_logits, or just two with a score for each token")
    start, end = _ANSWER_OUTPUTS if set(_ANSWER_OUTPUTS) <= set(names) else names
    class_id = _special_id(context, cutter, "cls_token", ("[CLS]", "<s>", "<cls>"))
    usual_side = "left" if context.settings("config.json").get("model_type") == "xlnet" else "right"
    is_question_first = context.settings("tokenizer_config.json").get("padding_side", usual_side) == "right"
    how = f"answers from {start} and {end}, in windows of {min(cutter.reader.max_length, USUAL_WINDOW)} tokens"
    # A long context is neither cut nor refused.
    details[0] = details[0].partition("; ")[0]
    return Draft(AnswerFinder(cutter, (start, end), class_id, is_question_first), None, [*details, how])


def _open_cutter(context: Context) -> tuple[Cutter, list[str]]:
    config = context.config.text
    if config and (config.pooling or config.normalize is not None or config.dimensions):
        raise LoadError("text.pooling, text.normalize and text.dimensions are for the task embed")
    reader, details = open_reader(context, context.signature.required)
    if reader.prompt(None):
        raise LoadError("a default prompt would move the offsets; remove it")
    # RoBERTa's tokenizer leaves a word's leading space out of its offsets, as these two decide.
    stated, last_step = context.settings("tokenizer_config.json"), reader.tokenizer.post_processor
    for name in ("trim_offsets", "add_prefix_space"):
        if isinstance(stated.get(name), bool) and type(last_step).__name__ == "RobertaProcessing":
            setattr(last_step, name, stated[name])
    return Cutter(reader), details


def _special_id(context: Context, cutter: Cutter, key: str, usual: tuple[str, ...]) -> int | None:
    """Older files leave a special token to the tokenizer's class."""
    stated = context.settings("tokenizer_config.json").get(key)
    token = stated.get("content") if isinstance(stated, dict) else stated
    ids = map(cutter.tokenizer.token_to_id, [token] if isinstance(token, str) else usual)
    return next((each for each in ids if each is not None), None)
