"""The rows and parameters of :predict for the tasks that point into a text: entities and answer."""

import re
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from functools import partial
from itertools import islice
from typing import Annotated, Any

import msgspec
import orjson
from msgspec import Meta, Struct

from jitney.protocols.json_text.json_body import opens_with, read_items, read_part
from jitney.protocols.open_inference.oip_request import Scheduling, scheduled
from jitney.protocols.predicting.items import JsonExchange, each_item, write_json
from jitney.settings import Settings
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.description import Description
from jitney_runtime.core.errors import InvalidRequestError, TooLargeError
from jitney_runtime.core.tasks.answers import AnswerFinder, AnswerOptions
from jitney_runtime.core.tasks.entities import EntityFinder, EntityOptions, Strategy
from jitney_runtime.core.tasks.windows import Allowance, Window

Count = Annotated[int, Meta(ge=1)]
Overlap = Annotated[int, Meta(ge=0, description="Tokens that two windows share.")]
# A row's windows, and what makes its answer of their outputs.
Row = tuple[list[Window], Callable[[Sequence[Tensors]], Any]]

_starts_text = re.compile(rb'(\{[ \t\r\n]*+"[^"]*+"[ \t\r\n]*+:[ \t\r\n]*+)?(\[[ \t\r\n]*+){0,2}"').match
_names_question = re.compile(rb'"(question|context)"[ \t\r\n]*+:').search
_QUESTION = '{"question": ..., "context": ...}'


class SpanParameters(Scheduling):
    """Named as Transformers' pipelines name them."""

    aggregation_strategy: Strategy | None = None
    ignore_labels: Annotated[list[str], Meta(max_length=1024)] | Annotated[str, Meta(max_length=4096)] | None = None
    stride: Overlap | None = None
    is_split_into_words: bool | None = None
    delimiter: Annotated[str, Meta(max_length=8)] | None = None
    doc_stride: Overlap | None = None
    max_seq_len: Count | None = None
    max_answer_len: Count | None = None
    max_question_len: Count | None = None
    handle_impossible_answer: bool | None = None
    align_to_words: bool | None = None


class _Question(Struct, forbid_unknown_fields=True):
    question: str
    context: str


class _Columns(Struct, forbid_unknown_fields=True):
    question: msgspec.Raw
    context: msgspec.Raw


class SpanRows:
    def __init__(self, finder: EntityFinder | AnswerFinder, settings: Settings) -> None:
        self._finder, self._settings = finder, settings
        options = EntityOptions if isinstance(finder, EntityFinder) else AnswerOptions
        self.parameters = tuple(field.name for field in fields(options))

    def holds_texts(self, rows: msgspec.Raw) -> bool:
        """And not the model's tensors, which are never strings."""
        return bool(_starts_text(rows) or (isinstance(self._finder, AnswerFinder) and _names_question(rows)))

    def read(self, rows: msgspec.Raw, key: str, parameters: SpanParameters) -> JsonExchange:
        given = {name: value for name in self.parameters if (value := getattr(parameters, name)) is not None}
        if parameters.sequence_id:
            raise InvalidRequestError("the model keeps no state, so it takes no sequence_id")
        allowance = Allowance(self._settings.max_instances)
        if isinstance(self._finder, EntityFinder):
            found = self._tagged(self._finder, rows, key, given, allowance)
        else:
            ask = partial(_asked, self._finder, AnswerOptions(**given), allowance)
            found = each_item(self._questions(rows, key), ask)
        request = scheduled([window.tensors for windows, _ in found for window in windows], parameters)
        request.for_task = True

        def document(answers: Sequence[Tensors]) -> dict[str, Any]:
            # Each is written at once, since it is far smaller as text than as objects.
            left = iter(answers)
            written = [orjson.Fragment(write_json(answer([*islice(left, len(windows))]))) for windows, answer in found]
            return {"predictions" if key == "instances" else "outputs": written}

        return JsonExchange(request, document)

    def _items(self, rows: msgspec.Raw, key: str) -> list[msgspec.Raw]:
        is_one = key != "instances" and not opens_with(rows, b"[")
        return [rows] if is_one else read_items(rows, key, self._settings.max_instances)

    def _tagged(
        self, finder: EntityFinder, rows: msgspec.Raw, key: str, given: dict[str, Any], allowance: Allowance
    ) -> list[Row]:
        if key != "instances" and opens_with(rows, b"{"):
            columns = read_part(rows, Annotated[dict[str, msgspec.Raw], Meta(max_length=1)], "one column of texts")
            (rows,) = columns.values()
        ignored = given.get("ignore_labels", EntityOptions.ignore_labels)
        # A query string has no lists.
        labels = frozenset(map(str.strip, ignored.split(",")) if isinstance(ignored, str) else ignored)
        options = replace(EntityOptions(**given), ignore_labels=labels)

        def read(item: msgspec.Raw) -> Row:
            if options.is_split_into_words:
                given_text = read_part(item, list[str], "a list of words, since is_split_into_words is set")
            else:
                given_text = read_part(item, str, "a text, or with is_split_into_words a list of words")
            text, windows = finder.read(given_text, options, allowance)
            return windows, partial(finder.answer, text, windows, options=options)

        return each_item(self._items(rows, key), read)

    def _questions(self, rows: msgspec.Raw, key: str) -> list[tuple[str, str]]:
        if key == "instances" or not opens_with(rows, b"{"):
            return each_item(self._items(rows, key), _question)
        columns = read_part(rows, _Columns, _QUESTION)
        questions, contexts = (
            each_item(self._items(getattr(columns, name), name), lambda item: read_part(item, str, "a text"))
            for name in _Columns.__struct_fields__
        )
        if not opens_with(columns.context, b"["):
            characters, limit = len(contexts[0]) * len(questions), self._settings.max_body_bytes
            if characters > limit:
                raise TooLargeError(f"once for each question, the context is {characters} characters, over {limit}")
            contexts *= len(questions)
        if len(questions) != len(contexts):
            raise InvalidRequestError(f"there are {len(questions)} questions and {len(contexts)} contexts")
        return list(zip(questions, contexts, strict=True))


def _question(item: msgspec.Raw) -> tuple[str, str]:
    found = read_part(item, _Question | tuple[str, str], _QUESTION)
    return (found.question, found.context) if isinstance(found, _Question) else found


def _asked(finder: AnswerFinder, options: AnswerOptions, allowance: Allowance, row: tuple[str, str]) -> Row:
    question, context = row
    windows = finder.read(question, context, options, allowance)
    return windows, partial(finder.answer, context, windows, options=options)


def span_rows_of(description: Description, settings: Settings) -> SpanRows | None:
    reader = description.task.reader if description.task else None
    return SpanRows(reader, settings) if isinstance(reader, EntityFinder | AnswerFinder) else None
