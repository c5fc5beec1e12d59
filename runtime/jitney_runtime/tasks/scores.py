"""Finds a classifier's labels and activation."""

import ast
from collections.abc import Callable

from jitney_runtime.core.datatypes import Array, Tensors
from jitney_runtime.core.errors import LoadError
from jitney_runtime.core.tasks.heads import Activation, Classifier, Labels
from jitney_runtime.graph.files import inside
from jitney_runtime.sources.source import read_label_lines, read_lines
from jitney_runtime.tasks.context import Context

_KEEP_VALUES = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Transpose", "QuantizeLinear", "DequantizeLinear")


def find_labels(context: Context) -> Labels:
    if path := context.source.side_file("labels.txt"):
        return Labels(read_label_lines(path), "labels.txt")
    metadata = context.metadata
    origin = "config.json"
    try:
        by_number = context.settings("config.json").get("id2label")
        if not by_number and "names" in metadata:  # as YOLO's exporter writes them
            origin, by_number = "the model's metadata", ast.literal_eval(metadata["names"])
        names = {int(number): str(name) for number, name in (by_number or {}).items()}
        return Labels([names[number] for number in range(len(names))], origin)
    except (AttributeError, KeyError, SyntaxError, ValueError) as error:
        raise LoadError(f"the labels in {origin} should map each number from 0 to a name") from error


def is_activated(context: Context, output: str) -> bool:
    """Whether the graph ends in an activation of its own."""
    producers = {name: node for node in context.graph.proto.graph.node for name in node.output}
    node = producers.get(output)
    while node is not None and node.op_type in _KEEP_VALUES:
        node = producers.get(node.input[0])
    return node is not None and node.op_type.removeprefix("QLinear") in ("Softmax", "Sigmoid")


def find_activation(context: Context, output: str, scores: Array) -> Activation:
    """`scores` is a trial row of `output`."""
    if context.config.activation:
        return context.config.activation
    if is_activated(context, output):
        return "none"
    problem = context.settings("config.json").get("problem_type")
    if problem == "regression":
        return "none"
    return "sigmoid" if problem == "multi_label_classification" or scores.shape[-1] == 1 else "softmax"


def open_classifier(
    context: Context, output: str, trial: Tensors, own: Callable[[int], Labels | None] | None = None
) -> Classifier:
    """`own` gives a library's labels for so many classes, which the owner's files take the place of."""
    scores = trial[output].ravel()
    labels = _declared_labels(context, output, scores.size)
    if labels is None and own and not context.source.side_file("labels.txt"):
        labels = own(scores.size)
    labels = labels or find_labels(context).checked(scores.size)
    return Classifier(output, labels, find_activation(context, output, scores))


def _declared_labels(context: Context, output: str, classes: int) -> Labels | None:
    """As in Triton, line N of `label_filename` names class N. A class with no label goes by its number."""
    triton, folder = context.config.declared, context.source.folder
    names = [each.label_filename for each in triton.output if each.name == output] if triton else []
    if not (folder and any(names)):
        return None
    lines = dict(enumerate(read_lines(inside(folder, names[0], "label_filename"))))
    return Labels([lines.get(number) or str(number) for number in range(classes)], names[0])
