"""A task's items as JSON spells them: texts, pictures and sparse rows. Also what the JSON formats have in common."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

import msgspec
import orjson

from jitney.protocols.json_text import rows
from jitney.protocols.json_text.json_body import read_part
from jitney.protocols.json_text.json_tensors import write_nested
from jitney.protocols.tabular.table_templates import ListTemplate
from jitney.protocols.wire import Decoded, Reply
from jitney.settings import Settings
from jitney_runtime.core.binary_tensors import read_base64
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.description import Description
from jitney_runtime.core.errors import InvalidRequestError, quote
from jitney_runtime.core.request import Request
from jitney_runtime.core.tasks.answers import AnswerFinder
from jitney_runtime.core.tasks.entities import EntityFinder
from jitney_runtime.core.tasks.heads import Head, Options
from jitney_runtime.core.tasks.pictures import PictureReader
from jitney_runtime.core.tasks.sparse_rows import SparseReader
from jitney_runtime.core.tasks.texts import Text, TextReader

T = TypeVar("T")
R = TypeVar("R")


class TextParameters(Protocol):
    truncate: bool | None
    truncation_direction: str | None
    prompt_name: str | None


@dataclass
class JsonExchange:
    request: Request
    document: Callable[[Sequence[Tensors]], Any]  # the reply, from the answers
    id: str | None = None
    table_template: Callable[[Decoded], ListTemplate] | None = None  # if its body was rows and nothing more

    def encode(self, answers: Sequence[Tensors]) -> Reply:
        return Reply(200, write_json(self.document(answers)))


def write_json(document: Any) -> bytes:
    # NumPy's values go through `write_nested`, since orjson would write NaN as null.
    return orjson.dumps(document, default=lambda value: write_nested(value[...]))


class Items(Protocol):
    """How :predict reads one kind of item."""

    is_slow: bool
    parameters: tuple[str, ...]  # those that it takes, beside the head's
    starts: Callable[[Any], Any]  # whether an item's text is of this kind, and not a tensor or a record of them
    read_files: Callable[[Sequence[bytes]], list[Tensors]] | None  # if items may also come as the body, or as uploads
    not_as_columns: str | None  # the refusal, if columns that hold such items must not be read as tensors

    def read(self, items: list[msgspec.Raw], parameters: TextParameters) -> list[Tensors]: ...


class _Texts:
    is_slow, parameters, read_files, not_as_columns = (
        True,
        ("truncate", "truncation_direction", "prompt_name"),
        None,
        None,
    )
    starts = re.compile(rb'(\[[ \t\r\n]*+)?"').match

    def __init__(self, reader: TextReader, description: Description, settings: Settings) -> None:
        self._reader = reader

    def read(self, items: list[msgspec.Raw], parameters: TextParameters) -> list[Tensors]:
        texts: list[Text] = each_item(items, lambda item: read_part(item, Text, "a text, or a pair of them"))
        side, prompt_name = parameters.truncation_direction, parameters.prompt_name
        tokens = self._reader.tokenize(texts, parameters.truncate, side, prompt_name)
        return [*map(self._reader.tensors, tokens)]


class _Pictures:
    is_slow, parameters, not_as_columns = True, (), None
    starts = re.compile(rb'(\{[ \t\r\n]*+"[^"]*+"[ \t\r\n]*+:[ \t\r\n]*+){0,2}"').match

    def __init__(self, reader: PictureReader, description: Description, settings: Settings) -> None:
        self.read_files = partial(reader.read, max_megapixels=settings.max_picture_megapixels)

    def read(self, items: list[msgspec.Raw], parameters: TextParameters) -> list[Tensors]:
        return self.read_files(each_item(items, _picture))


class _SparseRows:
    is_slow, parameters, read_files, not_as_columns = False, (), None, "send sparse rows as `instances`"
    starts = re.compile(rb'"indices"').search

    def __init__(self, reader: SparseReader, description: Description, settings: Settings) -> None:
        self._reader, self._description = reader, description

    def read(self, items: list[msgspec.Raw], parameters: TextParameters) -> list[Tensors]:
        return each_item(items, lambda item: rows.read_row(item, self._description, self._reader.inputs))


_BY_KIND: dict[str, Callable[..., Any]] = {"texts": _Texts, "pictures": _Pictures, "sparse rows": _SparseRows}


def items_of(description: Description, settings: Settings) -> Items | None:
    task = description.task
    if task is None or task.reader.kind not in _BY_KIND:
        return None
    items: Items = _BY_KIND[task.reader.kind](task.reader, description, settings)
    return items


def text_reader(description: Description) -> TextReader:
    reader = description.task.reader if description.task else None
    if isinstance(reader, EntityFinder | AnswerFinder):
        return reader.cutter.reader
    if not isinstance(reader, TextReader):
        takes = reader.kind if reader else description.why_no_task or "tensors only"
        raise InvalidRequestError(f"model {quote(description.name)} reads no text: it takes {takes}")
    return reader


def refuse_handler(description: Description) -> None:
    """For the text routes. A handler's rows and answers have no place in their forms, and it must not be left out."""
    if description.handler:
        name = description.name
        raise InvalidRequestError(
            f"model {quote(name)} has a handler.py, which this route cannot run; call /v1/models/{name}:predict"
        )


def text_task(description: Description, name: str) -> tuple[TextReader, Head]:
    refuse_handler(description)
    task = description.task
    if task is None or task.name != name:
        has = f"its task is {task.name}" if task else f"it takes {description.why_no_task or 'tensors only'}"
        raise InvalidRequestError(f"model {quote(description.name)} cannot {name}: {has}")
    assert isinstance(task.reader, TextReader) and task.head is not None
    return task.reader, task.head


def head_answers(head: Head, request: Request, answers: Sequence[Tensors], options: Options) -> list[Any]:
    return [head.answer(inputs, outputs, options) for inputs, outputs in zip(request.items, answers, strict=True)]


def each_item(items: Iterable[T], read: Callable[[T], R]) -> list[R]:
    """An error says which item it is about."""
    found: list[R] = []
    try:
        for item in items:
            found.append(read(item))
    except InvalidRequestError as error:
        raise type(error)(f"item {len(found)}: {error}") from None
    return found


def _picture(item: msgspec.Raw) -> bytes:
    value = read_part(item, str | dict[str, str | dict[str, str]], 'a picture, as {"b64": ...}')
    # TensorFlow Serving's clients key it by the input's name.
    while isinstance(value, dict) and len(value) == 1:
        (value,) = value.values()
    if not isinstance(value, str):
        raise InvalidRequestError('expected a picture, as {"b64": ...}')
    if re.match("[a-zA-Z]{1,32}://", value):
        raise InvalidRequestError(
            f"{quote(value)} is an address, and the server fetches nothing; send the picture itself"
        )
    return read_base64(value)
