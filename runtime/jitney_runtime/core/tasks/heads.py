"""Heads: each turns one item's outputs into its answer."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol

import numpy as np

import jitney_ops
from jitney_runtime.core.datatypes import Array, Tensors
from jitney_runtime.core.errors import InvalidRequestError, LoadError

DEFAULT_TOP_K = 5

Activation = Literal["softmax", "sigmoid", "none"]


@dataclass(frozen=True)
class Options:
    """What a caller may ask of a head."""

    top_k: int | None = None
    score_threshold: float | None = None
    raw_scores: bool = False
    dimensions: int | None = None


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


@dataclass(frozen=True)
class Embedder:
    options: ClassVar[tuple[str, ...]] = ("dimensions",)

    output: str
    size: int
    is_normalized: bool

    def check(self, options: Options) -> None:
        if (options.dimensions or 0) > self.size:
            raise InvalidRequestError(f"dimensions is {options.dimensions}, and the model's vectors have {self.size}")

    def answer(self, inputs: Tensors, outputs: Tensors, options: Options) -> Array:
        vector: Array = outputs[self.output][0, : options.dimensions].astype(np.float32)
        if self.is_normalized and vector.size < self.size:
            vector /= np.linalg.norm(vector) or 1
        return vector


@dataclass(frozen=True)
class Reranker:
    options: ClassVar[tuple[str, ...]] = ("raw_scores",)

    output: str
    activation: Activation

    def check(self, options: Options) -> None:
        """Raw scores can always be given."""

    def answer(self, inputs: Tensors, outputs: Tensors, options: Options) -> Any:
        # Of two classes, the second means relevant.
        return activate(outputs[self.output].ravel(), "none" if options.raw_scores else self.activation)[-1]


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
        _, height, width = inputs[self.table][0].tolist()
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
