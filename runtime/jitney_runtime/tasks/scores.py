"""Class names, and heads that turn one row of scores into an answer."""

import ast
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from jitney_runtime.config.labels import read_label_lines
from jitney_runtime.config.model_yaml import Activation
from jitney_runtime.core.datatypes import Array, Tensors
from jitney_runtime.core.errors import LoadError
from jitney_runtime.core.tasks.task import Options
from jitney_runtime.tasks.context import Context

DEFAULT_TOP_K = 5
_KEEP_VALUES = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Transpose", "QuantizeLinear", "DequantizeLinear")


@dataclass(frozen=True)
class Labels:
    names: list[str]
    origin: str

    def checked(self, classes: int) -> "Labels":
        """With no names, the classes' numbers."""
        if self.names and len(self.names) != classes:
            raise LoadError(f"{self.origin} has {len(self.names)} labels, and the model has {classes} classes")
        return self if self.names else Labels([str(number) for number in range(classes)], "their numbers")

    def __str__(self) -> str:
        return f"{len(self.names)} labels, from {self.origin}"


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


def find_activation(context: Context, output: str, scores: Array) -> Activation:
    """`scores` is a trial row of `output`."""
    if context.config.activation:
        return context.config.activation
    producers = {name: node for node in context.graph.proto.graph.node for name in node.output}
    node = producers.get(output)
    while node is not None and node.op_type in _KEEP_VALUES:
        node = producers.get(node.input[0])
    if node is not None and node.op_type.removeprefix("QLinear") in ("Softmax", "Sigmoid"):
        return "none"
    is_multi_label = context.settings("config.json").get("problem_type") == "multi_label_classification"
    return "sigmoid" if is_multi_label or scores.shape[-1] == 1 else "softmax"


def activate(scores: Array, activation: Activation) -> Array:
    scores = scores.astype(np.float32)
    with np.errstate(all="ignore"):
        if activation == "softmax":
            scores = np.exp(scores - scores.max())
            return np.asarray(scores / scores.sum())
        return np.asarray(1 / (1 + np.exp(-scores))) if activation == "sigmoid" else scores


@dataclass(frozen=True)
class Classifier:
    options: ClassVar[tuple[str, ...]] = ("top_k", "score_threshold", "raw_scores")

    output: str
    labels: Labels
    activation: Activation

    def check(self, options: Options) -> None:
        """Any number of classes may be asked for."""

    def answer(self, inputs: Tensors, outputs: Tensors, options: Options) -> list[dict[str, Any]]:
        scores = activate(outputs[self.output].ravel(), "none" if options.raw_scores else self.activation)
        best = np.argsort(-scores, kind="stable")[: options.top_k or DEFAULT_TOP_K]
        if options.score_threshold is not None:
            best = best[scores[best] > options.score_threshold]
        return [{"label": self.labels.names[index], "score": scores[index]} for index in best]

    @property
    def details(self) -> list[str]:
        return [str(self.labels), f"scores: {self.output}, activation {self.activation}"]


def open_classifier(context: Context, output: str, trial: Tensors) -> Classifier:
    scores = trial[output].ravel()
    return Classifier(output, find_labels(context).checked(scores.size), find_activation(context, output, scores))
