"""What the JSON formats for rows, text and pictures have in common."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import orjson

from jitney.protocols.json_tensors import write_nested
from jitney.protocols.wire import Reply
from jitney_runtime.batching.engine import Engine
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.errors import InvalidRequestError, quote
from jitney_runtime.core.request import Request
from jitney_runtime.core.tasks.task import Head, Options
from jitney_runtime.core.tasks.texts import TextReader

T = TypeVar("T")
R = TypeVar("R")


@dataclass
class JsonExchange:
    engine: Engine
    requests: list[Request]
    document: Callable[[list[Tensors]], Any]  # the reply, from the answers
    id: str | None = None

    def encode(self, answers: list[Tensors]) -> Reply:
        # NumPy's values go through `write_nested`, since orjson would write NaN as null.
        return Reply(200, orjson.dumps(self.document(answers), default=lambda value: write_nested(value[...])))


def head_answers(head: Head, requests: list[Request], answers: list[Tensors], options: Options) -> list[Any]:
    return [head.answer(request.inputs, outputs, options) for request, outputs in zip(requests, answers, strict=True)]


def each_item(items: Iterable[T], read: Callable[[T], R]) -> list[R]:
    """An error says which item it is about."""
    found: list[R] = []
    try:
        for item in items:
            found.append(read(item))
    except InvalidRequestError as error:
        raise type(error)(f"item {len(found)}: {error}") from None
    return found


def text_task(engine: Engine, name: str) -> tuple[TextReader, Engine, Head]:
    task = engine.task
    if task is None or task.name != name:
        has = f"its task is {task.name}" if task else f"it takes {engine.why_no_task or 'tensors only'}"
        raise InvalidRequestError(f"model {quote(engine.report.name)} cannot {name}: {has}")
    assert isinstance(task.reader, TextReader) and task.head is not None
    return task.reader, task.engine, task.head
