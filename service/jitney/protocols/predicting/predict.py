"""TensorFlow Serving's :predict, whose rows may also be text, pictures or sparse."""

import re
from collections.abc import Sequence
from dataclasses import fields
from functools import partial
from typing import Annotated, Any
from urllib.parse import parse_qsl

import msgspec
from msgspec import Meta, Struct

from jitney.protocols.bodies.uploads import read_upload
from jitney.protocols.json_text import rows
from jitney.protocols.json_text.json_body import opens_with, read_envelope, read_items, read_part
from jitney.protocols.open_inference.oip_request import Scheduling, scheduled
from jitney.protocols.predicting.items import Items, JsonExchange, each_item, head_answers, items_of
from jitney.protocols.predicting.other_fields import Direction
from jitney.protocols.predicting.spans import SpanParameters, span_rows_of
from jitney.protocols.tabular.json_tables import form_of, read_table
from jitney.protocols.tabular.table_reader import TableReader
from jitney.protocols.tabular.table_templates import TableTemplate
from jitney.protocols.tabular.tables import GapError, joined, table_for
from jitney.protocols.wire import QUERY, Headers
from jitney.settings import Settings
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.description import Description
from jitney_runtime.core.errors import InvalidRequestError, TooLargeError, shorten
from jitney_runtime.core.tasks.heads import Options


class PredictParameters(SpanParameters, forbid_unknown_fields=True):
    top_k: Annotated[int, Meta(ge=1)] | None = None
    score_threshold: float | None = None
    raw_scores: bool = False
    dimensions: Annotated[int, Meta(ge=1)] | None = None
    normalize: bool | None = None
    truncate: bool | None = None
    truncation_direction: Direction | None = None
    prompt_name: str | None = None


class PredictRequest(Struct):
    instances: Annotated[
        msgspec.Raw,
        Meta(
            description='Rows: tensors, records, texts, questions, {"b64": ...} pictures or {"indices", "values"}.',
            extra_json_schema={"type": "array", "items": {}},
        ),
    ] = msgspec.field(default_factory=msgspec.Raw)
    inputs: Annotated[msgspec.Raw, Meta(description="Columns: a tensor, or tensors by name.")] = msgspec.field(
        default_factory=msgspec.Raw
    )
    dataframe_records: Annotated[
        msgspec.Raw,
        Meta(
            description='A data frame, as pandas writes it with orient="records".',
            extra_json_schema={"type": "array", "items": {"type": "object"}},
        ),
    ] = msgspec.field(default_factory=msgspec.Raw)
    dataframe_split: Annotated[
        msgspec.Raw,
        Meta(
            description='A data frame, as pandas writes it with orient="split".', extra_json_schema={"type": "object"}
        ),
    ] = msgspec.field(default_factory=msgspec.Raw)
    parameters: PredictParameters | None = None


_OF_TASKS = [name for name in PredictParameters.__struct_fields__ if name not in Scheduling.__struct_fields__]
_DECODER = msgspec.json.Decoder(PredictRequest)
is_json = re.compile(rb"(\xef\xbb\xbf)?[ \t\r\n]*+(\{|\[|$)").match
_KEYS = ("instances", "inputs", "dataframe_records", "dataframe_split")
_find_key = re.compile(rb'("(%s)")[ \t\r\n]*+:[ \t\r\n]*+' % "|".join(_KEYS).encode()).search
_WITHIN_BYTES = 1024  # of the body's start
_STAND_IN = b'["the table"]'
_first_item = re.compile(rb"\[[ \t\r\n]*+(.)", re.DOTALL).match


class PredictDecoder:
    def __init__(self, description: Description, settings: Settings) -> None:
        self._description = description
        self._items = items_of(description, settings)
        self._settings = settings
        self._spans = span_rows_of(description, settings)
        self.is_slow = self._spans is not None or (self._items is not None and self._items.is_slow)
        table = self._table = description.table
        self._is_stated = table is not None and table.is_stated
        self._reader = TableReader(table, settings) if table and TableReader.can_read(table) else None
        self._takes_one_row = any((spec.shape or ())[:1] == (1,) for spec in description.signature.required)

    def decode(self, body: bytes, headers: Headers) -> JsonExchange:
        try:
            return self._decode(body, headers)
        except InvalidRequestError as error:
            if self._description.why_no_task is None:
                raise
            raise type(error)(f"{error} (the model takes {self._description.why_no_task})") from None

    def _decode(self, body: bytes, headers: Headers) -> JsonExchange:
        kind, limit = self._items, self._settings.max_instances
        named = _query(headers)
        content_type = headers.get(b"content-type", b"")
        is_upload = content_type.lower().startswith(b"multipart/form-data")
        if kind and kind.read_files and (is_upload or not is_json(body)):
            files, form = read_upload(body, content_type, limit) if is_upload else ([body], {})
            parameters = _merged(None, named | form)
            return self._for_task(kind.read_files(files), parameters, "predictions")

        if kind is None and (exchange := self._for_plain_table(body, named)):
            return exchange

        key, text, given = self.read_parts(body)
        parameters = _merged(given, named)
        if self._spans and key in ("instances", "inputs") and self._spans.holds_texts(text):
            options_of(parameters, self._spans.parameters)
            return self._spans.read(text, key, parameters)
        if kind and key == "instances":
            items = read_items(text, key, limit)
            if items and kind.starts(items[0]):
                return self._for_task(kind.read(items, parameters), parameters, "predictions")
        if kind and key == "inputs":
            if items := self._column_for_task(kind, text):
                return self._for_task(kind.read(items, parameters), parameters, "outputs")
            if kind.not_as_columns and kind.starts(text):
                raise InvalidRequestError(kind.not_as_columns)
        options_of(parameters, ())
        if key.startswith("dataframe") or self._is_stated:
            return self._for_table(self._read_table(text, key), parameters, key)
        if not self._is_table(key, text):
            return self._for_tensors(text, key, parameters)
        return self._for_table_or_tensors(text, key, parameters)

    def read_parts(self, body: bytes) -> tuple[str, msgspec.Raw, PredictParameters | None]:
        """The key that holds the data, the data, and the parameters."""
        envelope = read_envelope(body, _DECODER, self._settings)
        keys = _keys_in(envelope)
        if len(keys) != 1:
            raise InvalidRequestError(
                "the body needs either `instances`, for rows, or `inputs`, for columns; "
                "or else `dataframe_records` or `dataframe_split`, for a data frame"
            )
        return keys[0], getattr(envelope, keys[0]), envelope.parameters

    def for_table(self, tensors: Tensors, headers: Headers) -> JsonExchange:
        """For a table that came in another format."""
        parameters = parameters_in(None, headers)
        options_of(parameters, ())
        return self._for_table(tensors, parameters, "instances")

    def _is_table(self, key: str, text: Any) -> bool:
        """Whether `text` may be read as one. A graph that states no columns takes a table only in the clear cases."""
        table = self._table
        if table is None or table.is_stated or key.startswith("dataframe"):
            return table is not None
        first = match[1] if (match := _first_item(text)) else None
        if first is None:
            return table.named and key == "inputs" and opens_with(text, b"{")
        return first == (b"{" if table.named else b"[") or len(table.columns) == 1

    def _for_plain_table(self, body: bytes, named: dict[str, str]) -> JsonExchange | None:
        """One that the compiled reader takes where it lies. Then only the rest of the body needs parsing."""
        reader, match = self._reader, _find_key(body, 0, _WITHIN_BYTES)
        if reader is None or match is None:
            return None
        key, text = match[2].decode(), memoryview(body)[match.end() :]
        form = form_of(key, text)
        if not self._is_table(key, text) or (key == "inputs" and not self._is_stated):
            return None
        if (found := reader.read(bytes(text), form)) is None:
            return None
        tensors, after = found
        if named or body[: match.start()].strip(b" \t\r\n") != b"{" or after.rstrip(b" \t\r\n") != b"}":
            parameters = self._parameters_around(body[: match.end()], after, key, named)
            return None if parameters is None else self._for_table(tensors, parameters, key)
        exchange = self._for_table(tensors, None, key)
        # One plain matrix is left to the templates of fixed text.
        if key != "inputs" and (self._is_stated or len(tensors) > 1):
            exchange.table_template = partial(TableTemplate, reader, form, match[1], _rows_in(tensors))
        return exchange

    def _parameters_around(
        self, before: bytes, after: bytes, key: str, named: dict[str, str]
    ) -> PredictParameters | None:
        """None unless what lay between is the body's only data, rather than a lookalike under another key."""
        rest = before + _STAND_IN + after
        try:
            envelope = read_envelope(rest, _DECODER, self._settings)
        except InvalidRequestError:
            return None  # its words would be about another text
        if rest.count(_STAND_IN) != 1 or _keys_in(envelope) != [key] or bytes(getattr(envelope, key)) != _STAND_IN:
            return None
        parameters = _merged(envelope.parameters, named)
        options_of(parameters, ())
        return parameters

    def _read_table(self, text: msgspec.Raw, key: str) -> Tensors:
        return read_table(text, form_of(key, text), key, table_for(self._description), self._settings.max_instances)

    def _for_table_or_tensors(self, text: msgspec.Raw, key: str, parameters: PredictParameters) -> JsonExchange:
        """Rows are quicker to read as a table, and columns as tensors. Each way takes some that the other does not."""
        errors: list[InvalidRequestError] = []
        for as_table in (True, False) if key == "instances" else (False, True):
            try:
                if as_table:
                    return self._for_table(self._read_table(text, key), parameters, key)
                return self._for_tensors(text, key, parameters)
            except TooLargeError:
                raise
            except InvalidRequestError as error:
                errors.append(type(error)(str(error)))
        table_error, tensor_error = errors if key == "instances" else reversed(errors)
        raise table_error if isinstance(table_error, GapError) else tensor_error

    def _for_tensors(self, text: msgspec.Raw, key: str, parameters: PredictParameters) -> JsonExchange:
        if key == "instances":
            return self._for_rows(read_items(text, key, self._settings.max_instances), parameters)
        request = scheduled([rows.read_columns(text, self._description.signature)], parameters)
        return JsonExchange(request, lambda answers: {"outputs": rows.write_columns(answers[0])})

    def _for_table(self, tensors: Tensors, parameters: PredictParameters | None, key: str) -> JsonExchange:
        count = _rows_in(tensors)
        items = [tensors] if count else []
        if self._takes_one_row:
            items = [{name: array[row : row + 1] for name, array in tensors.items()} for row in range(count)]
        exchange = self._exchange(items, count, parameters)
        if key == "inputs":
            exchange.document = lambda answers: {"outputs": rows.write_columns(joined(answers)) if answers else []}
        return exchange

    def _for_rows(self, items: list[msgspec.Raw], parameters: PredictParameters) -> JsonExchange:
        description, count = self._description, len(items)
        each = each_item(items, lambda item: rows.read_row(item, description, {}))
        whole = rows.stacked(each, description) if count > 1 else None
        return self._exchange([whole] if whole else each, count, parameters)

    def _exchange(self, items: list[Tensors], count: int, parameters: PredictParameters | None) -> JsonExchange:
        """`count` rows, as one item or as an item each."""
        if len(items) > 1 and ((parameters and parameters.sequence_id) or self._description.sequence):
            raise InvalidRequestError("a sequence's instances must all have one shape")
        per_answer, layout = count if len(items) == 1 else 1, self._description.layout

        def document(answers: Sequence[Tensors]) -> dict[str, Any]:
            if per_answer > 1:
                return {"predictions": rows.write_table(answers[0], per_answer, layout)}
            return {"predictions": [row for outputs in answers for row in rows.write_rows(outputs, per_answer, layout)]}

        # With no instances there is nothing to run, and no sequence to touch.
        return JsonExchange(scheduled(items, parameters if items else None), document)

    def _column_for_task(self, kind: Items, column: msgspec.Raw) -> list[msgspec.Raw]:
        """The items of a lone column of texts, pictures or sparse rows. Empty if the columns are tensors."""
        if opens_with(column, b"{"):
            record = list(read_part(column, dict[str, msgspec.Raw], "columns").values())
            if len(record) != 1:
                return []
            column = record[0] if opens_with(record[0], b"[") else column
        opening = re.match(rb"\[[ \t\r\n]*+", column)
        if not kind.starts(memoryview(column)[opening.end() if opening else 0 :]):
            return []
        return read_items(column, "inputs", self._settings.max_instances) if opening else [column]

    def _for_task(self, inputs: list[Tensors], parameters: PredictParameters, key: str) -> JsonExchange:
        task = self._description.task
        assert task is not None and self._items is not None
        head = task.head
        options = options_of(parameters, (*(head.options if head else ()), *self._items.parameters))
        if parameters.sequence_id:
            raise InvalidRequestError("the model keeps no state, so it takes no sequence_id")
        if head:
            head.check(options)
        request = scheduled(inputs, parameters)
        request.for_task = True

        def document(answers: Sequence[Tensors]) -> dict[str, Any]:
            if head:
                return {key: head_answers(head, request, answers, options)}
            found = [rows.write_rows(outputs, 1, task.layout)[0] for outputs in answers]
            if key == "outputs" and isinstance(found[0], dict):
                return {key: {name: [row[name] for row in found] for name in found[0]}}
            return {key: found}

        return JsonExchange(request, document)


def _keys_in(envelope: PredictRequest) -> list[str]:
    return [key for key in _KEYS if len(getattr(envelope, key))]


def _rows_in(tensors: Tensors) -> int:
    return len(next(iter(tensors.values())))


def _query(headers: Headers) -> dict[str, str]:
    return dict(parse_qsl(headers[QUERY].decode(errors="replace"))) if headers.get(QUERY) else {}


def parameters_in(
    in_body: PredictParameters | None, headers: Headers, form: dict[str, str] | None = None
) -> PredictParameters:
    return _merged(in_body, _query(headers) | (form or {}))


def _merged(in_body: PredictParameters | None, named: dict[str, str]) -> PredictParameters:
    """A picture sent as the body has nowhere but the query string or a form field for its parameters."""
    if not named:
        return in_body or PredictParameters()
    try:
        return msgspec.convert(msgspec.to_builtins(in_body or {}) | named, PredictParameters, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidRequestError(f"a parameter is malformed: {shorten(str(error), 200)}") from error


def options_of(parameters: PredictParameters, allowed: tuple[str, ...]) -> Options:
    for name in _OF_TASKS:
        value = getattr(parameters, name)
        asks_nothing = value is None or (value is False and name in ("raw_scores", "truncate"))
        if not asks_nothing and name not in allowed:
            raise InvalidRequestError(f"the parameter {name} does not apply to this model and kind of input")
    return Options(**{field.name: getattr(parameters, field.name) for field in fields(Options)})
