"""Compares a tagger's answer for each token of a text with that of Transformers' pipeline."""

import asyncio
import math
from collections.abc import Sequence
from typing import Any

from jitney_runtime.core.engine import Engine, infer
from jitney_runtime.core.request import Request
from jitney_runtime.core.tasks.entities import EntityFinder, EntityOptions
from jitney_runtime.core.tasks.windows import Allowance

_EVERY_TOKEN = EntityOptions("none", ignore_labels=(), truncate=True)


def error_of_entities(engine: Engine, finder: EntityFinder, text: str, expected: Sequence[dict[str, Any]]) -> float:
    """Labels are left out: labels.txt may rename them, and of two with nearly one score either may win."""
    _, windows = finder.read(text, _EVERY_TOKEN, Allowance(1))
    answers = asyncio.run(infer(engine, Request([each.tensors for each in windows], for_task=True)))
    found = finder.answer(text, windows, answers, _EVERY_TOKEN)
    if [*map(_place, found)] != [*map(_place, expected)]:
        return math.inf
    return max((abs(float(a["score"]) - b["score"]) for a, b in zip(found, expected, strict=True)), default=0)


def _place(token: dict[str, Any]) -> tuple[str, int, int]:
    return token["word"], token["start"], token["end"]
