"""Heads: each turns one item's outputs into its answer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol

import numpy as np

import jitney_ops
from jitney_runtime.core.datatypes import Array, Tensors
from jitney_runtime.core.errors import InvalidRequestError, LoadError
from jitney_runtime.core.tasks.activations import ACTIVATIONS

DEFAULT_TOP_K = 5

Activation = Literal["softmax", "sigmoid", "none"]


@dataclass(frozen=True)
class Options:
    """What a caller may ask of a head."""

    top_k: int | None = None
    score_threshold: float | None = None
    raw_scores: bool = False
    dimensions: int | None = None
    normalize: bool | None = None


class Head(Protocol):
    options: ClassVar[tuple[str, ...]]  # the ones that it takes

    def check(self, options: Options) -> None:
        """Refuse, before the queue, values that this model cannot honour."""

    def answer(self, inputs: Tensors, outputs: Tensors, options: Options) -> Any:
        """One item's answer, from its one row."""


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


def activate(scores: Array, activation: str) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(ACTIVATIONS[activation](scores.astype(np.float32)), np.float32)


@dataclass(frozen=True)
class Classifier:
    options: ClassVar[tuple[str, ...]] = ("top_k", "score_threshold", "raw_scores")

    output: str
    labels: Labels
    activation: str

    def check(self, options: Options) -> None:
        """Any number of classes may be asked for."""

    def answer(self, inputs: Tensors, outputs: Tensors, options: Options) -> list[dict[str, Any]]:
        raw = outputs[self.output].ravel().astype(np.float32)
        scores = activate(raw, "none" if options.raw_scores else self.activation)
        best = np.lexsort((-raw, -scores))[: options.top_k or DEFAULT_TOP_K]
        if options.score_threshold is not None:
            best = best[scores[best] > options.score_threshold]
        return [{"label": self.labels.names[index], "score": scores[index]} for index in best]

    @property
    def details(self) -> list[str]:
        return [str(self.labels), f"scores: {self.output}, activation {self.activation}"]


@dataclass(frozen=True)
class Embedder:
    options: ClassVar[tuple[str, ...]] = ("dimensions", "normalize")

    output: str
    size: int
    is_normalized: bool  # by the graph
    normalizes: bool = False  # unless the caller says
    kept: int | None = None  # of its first dimensions, unless the caller says
    is_cut_last: bool = False  # whether those are not normalised again
    pooling: str | None = None  # None: the graph does it

    def check(self, options: Options) -> None:
        if (options.dimensions or 0) > self.size:
            raise InvalidRequestError(f"dimensions is {options.dimensions}, and the model's vectors have {self.size}")
        if options.normalize is False and self.is_normalized:
            raise InvalidRequestError("normalize is false, and the model's own graph normalises; leave it out")

    def answer(self, inputs: Tensors, outputs: Tensors, options: Options) -> Array:
        whole: Array = outputs[self.output][0].astype(np.float32)
        vector, asked = whole[: options.dimensions or self.kept], options.normalize
        if asked is False or not (asked or self.normalizes or self.is_normalized):
            return vector
        measured = whole if self.is_cut_last and not (asked or options.dimensions) else vector
        if self.is_normalized and measured.size == self.size and not asked:
            return vector
        return vector / np.float32(math.sqrt(measured @ measured) or 1)


@dataclass(frozen=True)
class Reranker:
    options: ClassVar[tuple[str, ...]] = ("raw_scores",)

    output: str
    activation: str
    is_probability: bool = False  # already, as the graph gives it
    label: str = "LABEL_0"  # of its score

    def check(self, options: Options) -> None:
        """Raw scores can always be given."""

    def answer(self, inputs: Tensors, outputs: Tensors, options: Options) -> Any:
        # Of two classes, the second means relevant.
        return activate(outputs[self.output].ravel(), "none" if options.raw_scores else self.activation)[-1]

    def ranked(self, answers: Sequence[Tensors], options: Options) -> list[tuple[int, Any]]:
        """Each text's place in the request and its score, best first. Raw scores part those that round to the same."""
        scores = np.array([self.answer({}, outputs, options) for outputs in answers], np.float32)
        rows = [outputs[self.output].ravel().astype(np.float64) for outputs in answers]
        raw = np.array([row[-1] - row[:-1].sum() if self.activation == "softmax" else row[-1] for row in rows])
        return [(index, scores[index]) for index in np.lexsort((-raw, -scores)).tolist()]


@dataclass(frozen=True)
class Detector:
    options: ClassVar[tuple[str, ...]] = ("top_k", "score_threshold")

    table: str
    outputs: list[str]
    labels: Labels
    size: tuple[int, int]  # the height and width that the model sees
    is_letterboxed: bool
    is_in_fractions: bool
    score_threshold: float

    def check(self, options: Options) -> None:
        if options.score_threshold is not None and options.score_threshold < self.score_threshold:
            raise InvalidRequestError(
                f"score_threshold {options.score_threshold:g} is below the model's {self.score_threshold:g}; "
                "lower detection.score_threshold in model.yaml"
            )

    def answer(self, inputs: Tensors, outputs: Tensors, options: Options) -> list[dict[str, Any]]:
        boxes, scores, classes, count = (outputs[name][0] for name in self.outputs)
        kept = np.flatnonzero(scores[:count] > (options.score_threshold or -np.inf))[: options.top_k]
        # After a handler's preprocess, the only picture that is known is the one that the model saw.
        height, width = inputs[self.table][0, 1:].tolist() if self.table in inputs else self.size
        corners = self._on_picture(boxes[kept].astype(np.float64), height, width)
        return [
            {"label": self.labels.names[classes[index]], "score": scores[index], "box": box}
            for index, box in zip(kept, corners.round(2).tolist(), strict=True)
        ]

    def _on_picture(self, boxes: Array, height: int, width: int) -> Array:
        top, left, (scaled_height, scaled_width) = 0, 0, self.size
        if self.is_letterboxed:
            top, left, scaled_height, scaled_width = jitney_ops.letterbox_placement(height, width, *self.size)
        if self.is_in_fractions:
            boxes = boxes * (self.size[::-1] * 2)
        boxes = (boxes - [left, top] * 2) * ([width / scaled_width, height / scaled_height] * 2)
        return np.asarray(boxes.clip(0, [width, height] * 2))
