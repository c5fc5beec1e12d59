"""Compares a task's answers with the source library's, from raw text or picture. See `exporters/library_answers.py`."""

import asyncio
import json
from pathlib import Path
from typing import Any

import numpy as np

from jitney.convert.comparison import SMALLEST_SCALE, TOLERANCE, refusal
from jitney.convert.entity_comparison import error_of_entities
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.engine import Engine, infer
from jitney_runtime.core.errors import JitneyError, quote, shorten
from jitney_runtime.core.request import Request
from jitney_runtime.core.tasks.entities import EntityFinder
from jitney_runtime.core.tasks.heads import Classifier, Detector, Embedder, Options, Reranker
from jitney_runtime.core.tasks.pictures import PictureReader
from jitney_runtime.core.tasks.task import Task
from jitney_runtime.core.tasks.texts import TextReader

# The libraries round a picture to whole levels as they resize it, each in its own way.
PICTURE_TOLERANCE = 5e-2
MAX_MEGAPIXELS = 1


def compare_task(engine: Engine, file: Path) -> list[str]:
    """A line for the summary, if the model has a task. Raises ConvertError unless every answer agrees."""
    task = engine.description.task
    if task is None or task.gives_outputs or not file.exists():
        return []
    recorded = json.loads(file.read_bytes())
    library = recorded["library"]
    cases = [case for case in recorded["cases"] if _is_for(task, case["answer"])]
    if not cases:
        why = shorten(recorded.get("problem", f"{library} gives no answer to compare with"), 300)
        return [f"only tensors are compared, not the answers of {task.name}: {why}"]
    if recorded.get("takes_the_mean") and isinstance(task.head, Embedder) and task.head.pooling == "last":
        why = f"{library} takes the mean of this decoder's tokens, and jitney its last; text.pooling chooses"
        return [f"only tensors are compared, not the answers of {task.name}: {why}"]
    is_picture = isinstance(task.reader, PictureReader)
    tolerance, errors = PICTURE_TOLERANCE if is_picture else TOLERANCE, []
    for case in cases:
        given = "a picture" if is_picture else shorten(json.dumps(case["input"], ensure_ascii=False))
        what = f"task {task.name}, on {given}"
        if prompt := case["options"].get("prompt_name"):
            what += f" with the prompt {quote(prompt)}"
        try:
            if isinstance(task.reader, EntityFinder):
                errors.append(error_of_entities(engine, task.reader, case["input"], case["answer"]))
            else:
                errors.append(_error(task, _answer(engine, task, case, file.parent), case["answer"]))
        except JitneyError as error:
            raise refusal(f"{what}, fails where {library} does not: {error}") from error
        if not errors[-1] <= tolerance:
            raise refusal(
                f"{what}, differs from {library} by {errors[-1]:.1e} of the largest value, "
                f"and {tolerance:g} is allowed. It was prepared so: {'; '.join(task.details)}"
            )
    inputs = f"{len(cases)} {'pictures' if is_picture else 'texts'}"
    return [f"matches {library} to {max(errors):.1e} on {inputs}, from raw input to final answer"]


def should_embed_pictures(engine: Engine, file: Path) -> bool:
    """Whether the library makes vectors with it, and the server would leave it at its outputs unless told."""
    task, cases = engine.description.task, json.loads(file.read_bytes())["cases"] if file.exists() else []
    return task is not None and task.name == "pictures" and any(_is_vector(case["answer"]) for case in cases)


def _is_vector(answer: Any) -> bool:
    return isinstance(answer, list) and bool(answer) and not isinstance(answer[0], dict)


def _sure(detector: Detector) -> float:
    return detector.score_threshold + PICTURE_TOLERANCE


def _is_for(task: Task, expected: Any) -> bool:
    if _is_vector(expected):
        return isinstance(task.head, Embedder)
    if isinstance(expected, list) and isinstance(task.head, Detector):
        return any(each["score"] > _sure(task.head) for each in expected)  # finding nothing would show nothing
    if isinstance(expected, list):
        return isinstance(task.reader, EntityFinder)
    return isinstance(task.head, Classifier if isinstance(expected, dict) else Reranker)


def _answer(engine: Engine, task: Task, case: dict[str, Any], folder: Path) -> Any:
    reader, given = task.reader, case["input"]
    item: Tensors
    if isinstance(reader, TextReader):
        item = reader.tensors(reader.tokenize([given], True, **case["options"])[0])
    else:
        assert isinstance(reader, PictureReader)
        (item,) = reader.read([(folder / given["file"]).read_bytes()], MAX_MEGAPIXELS)
    (outputs,) = asyncio.run(infer(engine, Request([item], for_task=True)))
    assert task.head is not None
    every_class = len(task.head.labels.names) if isinstance(task.head, Classifier) else None
    return task.head.answer(item, outputs, Options(top_k=every_class))


def _error(task: Task, got: Any, expected: Any) -> float:
    """As a share of the largest value."""
    if isinstance(task.head, Detector):
        return _error_of_boxes(got, expected, _sure(task.head))
    if isinstance(expected, dict):
        by_label = {each["label"]: each["score"] for each in reversed(got)}
        # labels.txt renames classes, and a model with no names has its classes' numbers.
        is_renamed = by_label.keys() != expected.keys()
        got = sorted(by_label.values()) if is_renamed else [by_label[label] for label in expected]
        expected = sorted(expected.values()) if is_renamed else list(expected.values())
    if np.shape(got) != np.shape(expected):
        return np.inf
    # A lone score may happen to be near 0.
    scale = max(np.abs(expected).max(), 1 if np.ndim(expected) == 0 else SMALLEST_SCALE)
    return float(np.abs(np.subtract(got, expected)).max() / scale)


def _error_of_boxes(got: list[dict[str, Any]], expected: list[dict[str, Any]], sure: float) -> float:
    """Each box that is clearly above the threshold must have its like on the other side."""
    side = max((max(each["box"]) for each in (*got, *expected)), default=1) or 1

    def distance(one: dict[str, Any], other: dict[str, Any]) -> float:
        return float(
            max(abs(one["score"] - other["score"]), np.abs(np.subtract(one["box"], other["box"])).max() / side)
        )

    # jitney keeps only so many, the best first.
    best = sorted(expected, key=lambda each: -each["score"])[: max(len(got) // 2, 1)]
    sought = [(each, expected) for each in got] + [(each, got) for each in best]
    return max(
        (
            min((distance(each, other) for other in others), default=np.inf)
            for each, others in sought
            if each["score"] > sure
        ),
        default=0,
    )
