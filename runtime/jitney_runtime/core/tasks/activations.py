"""What may be applied to a row of scores. Those beyond softmax and sigmoid are torch's, with its default settings."""

import math
from collections.abc import Callable

import numpy as np

from jitney_runtime.core.datatypes import Array


def _sigmoid(scores: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-scores)))


def _softmax(scores: Array) -> Array:
    powers = np.exp(scores - scores.max())
    return np.asarray(powers / powers.sum())


def _elu(scores: Array, alpha: float = 1) -> Array:
    return np.where(scores > 0, scores, alpha * np.expm1(scores))


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "none": lambda scores: scores,
    "sigmoid": _sigmoid,
    "softmax": _softmax,
    "logsigmoid": lambda scores: -np.logaddexp(0, -scores),
    "logsoftmax": lambda scores: scores - np.logaddexp.reduce(scores),
    "tanh": np.tanh,
    "relu": lambda scores: np.maximum(scores, 0),
    "relu6": lambda scores: np.clip(scores, 0, 6),
    "leakyrelu": lambda scores: np.maximum(scores, scores / 100),
    "elu": _elu,
    "celu": _elu,
    "selu": lambda scores: 1.0507009873554805 * _elu(scores, 1.6732632423543772),
    "gelu": lambda scores: scores * (1 + np.vectorize(math.erf)(scores / math.sqrt(2))) / 2,
    "silu": lambda scores: scores * _sigmoid(scores),
    "mish": lambda scores: scores * np.tanh(np.logaddexp(0, scores)),
    "softplus": lambda scores: np.logaddexp(0, scores),
    "softsign": lambda scores: scores / (1 + np.abs(scores)),
    "hardtanh": lambda scores: np.clip(scores, -1, 1),
    "hardsigmoid": lambda scores: np.clip(scores / 6 + 0.5, 0, 1),
    "hardswish": lambda scores: scores * np.clip(scores / 6 + 0.5, 0, 1),
}
