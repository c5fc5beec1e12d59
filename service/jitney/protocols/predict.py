"""TensorFlow Serving's :predict, whose rows may also be text, pictures or sparse."""

import re
from collections.abc import Callable
from dataclasses import fields
from typing import Annotated, Any
from urllib.parse import parse_qsl

import msgspec
from msgspec import Meta, Struct

from jitney.protocols import rows
from jitney.protocols.exchange import JsonExchange, each_item, head_answers
from jitney.protocols.json_body import opens_with, read_envelope, read_items, read_part
from jitney.protocols.oip_request import Scheduling, scheduled
from jitney.protocols.uploads import read_upload
from jitney.protocols.wire import QUERY, Headers
from jitney.settings import Settings
from jitney_runtime.batching.engine import Engine
from jitney_runtime.core.binary_tensors import read_base64
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.errors import InvalidRequestError, quote, shorten
from jitney_runtime.core.tasks.pictures import PictureReader
from jitney_runtime.core.tasks.sparse_rows import SparseReader
from jitney_runtime.core.tasks.task import Options, Task
from jitney_runtime.core.tasks.texts import Text, TextReader


class PredictParameters(Scheduling, forbid_unknown_fields=True):
    top_k: Annotated[int, Meta(ge=1)] | None = None
    score_threshold: float | None = None
    raw_scores: bool = False
    dimensions: Annotated[int, Meta(ge=1)] | None = None
    truncate: bool | None = None


class PredictRequest(Struct):
    instances: Annotated[
        msgspec.Raw,
        Meta(
            description='Rows: tensors, records, texts, {"b64": ...} pictures or {"indices", "values"}.',
            extra_json_schema={"type": "array", "items": {}},
        ),
    ] = msgspec.field(default_factory=msgspec.Raw)
    inputs: Annotated[msgspec.Raw, Meta(description="Columns: a tensor, or tensors by name.")] = msgspec.field(
        default_factory=msgspec.Raw
    )
    parameters: PredictParameters | None = None


_DECODER = msgspec.json.Decoder(PredictRequest)
_is_json = re.compile(rb"(\xef\xbb\xbf)?\s*(\{|\[|$)").match
# How an item starts if it is for the task, and not a tensor or a record of them.
_STARTS: dict[type, Callable[[Any], Any]] = {
    TextReader: re.compile(rb'(\[\s*)?"').match,
    PictureReader: re.compile(rb'(\{\s*"[^"]*"\s*:\s*){0,2}"').match,
    SparseReader: re.compile(rb'"indices"').search,
}


class PredictDecoder:
    def __init__(self, engine: Engine, settings: Settings) -> None:
        self._engine = engine
        self._task = engine.task
        self._settings = settings
        self.is_slow = engine.task is not None and not isinstance(engine.task.reader, SparseReader)

    def decode(self, body: bytes, headers: Headers) -> JsonExchange:
        try:
            return self._decode(body, headers)
        except InvalidRequestError as error:
            if self._engine.why_no_task is None:
                raise
            raise type(error)(f"{error} (the model takes {self._engine.why_no_task})") from None

    def _decode(self, body: bytes, headers: Headers) -> JsonExchange:
        task, limit = self._task, self._settings.max_instances
        named = dict(parse_qsl(headers.get(QUERY, b"").decode(errors="replace")))
        content_type = headers.get(b"content-type", b"")
        is_upload = content_type.lower().startswith(b"multipart/form-data")
        if task and isinstance(task.reader, PictureReader) and (is_upload or not _is_json(body)):
            files, form = read_upload(body, content_type, limit) if is_upload else ([body], {})
            parameters = _merged(None, named | form)
            inputs = task.reader.read(files, self._settings.max_picture_megapixels)
            return self._for_task(task, inputs, parameters, "predictions")

        envelope = read_envelope(body, _DECODER, self._settings.max_json_depth)
        parameters = _merged(envelope.parameters, named)
        if bool(len(envelope.instances)) == bool(len(envelope.inputs)):
            raise InvalidRequestError("the body needs either `instances`, for rows, or `inputs`, for columns")
        if len(envelope.instances):
            items = read_items(envelope.instances, "instances", limit)
            if task and items and _STARTS[type(task.reader)](items[0]):
                return self._for_task(task, self._read_for_task(task, items, parameters), parameters, "predictions")
            return self._for_rows(items, parameters)
        if task and (items := self._column_for_task(task, envelope.inputs)):
            return self._for_task(task, self._read_for_task(task, items, parameters), parameters, "outputs")
        if task and isinstance(task.reader, SparseReader) and _STARTS[SparseReader](envelope.inputs):
            raise InvalidRequestError("send sparse rows as `instances`")
        _options(parameters, ())
        request = scheduled(rows.read_columns(envelope.inputs, self._engine.signature), parameters)
        return JsonExchange(self._engine, [request], lambda answers: {"outputs": rows.write_columns(answers[0])})

    def _for_rows(self, items: list[msgspec.Raw], parameters: PredictParameters) -> JsonExchange:
        engine, count = self._engine, len(items)
        _options(parameters, ())
        each = each_item(items, lambda item: rows.read_row(item, engine, {}))
        joined = rows.stacked(each, engine) if count > 1 else None
        if joined is None and count > 1 and (parameters.sequence_id or engine.report.sequence):
            raise InvalidRequestError("a sequence's instances must all have one shape")

        def document(answers: list[Tensors]) -> dict[str, Any]:
            per_answer = 1 if joined is None else count
            return {"predictions": [row for outputs in answers for row in rows.write_rows(outputs, per_answer, engine)]}

        return JsonExchange(
            engine, [scheduled(inputs, parameters) for inputs in ([joined] if joined else each)], document
        )

    def _column_for_task(self, task: Task, column: msgspec.Raw) -> list[msgspec.Raw]:
        """The items of a lone column of texts, pictures or sparse rows. Empty if the columns are tensors."""
        starts = _STARTS[type(task.reader)]
        if opens_with(column, b"{"):
            record = list(read_part(column, dict[str, msgspec.Raw], "columns").values())
            if len(record) != 1:
                return []
            column = record[0] if opens_with(record[0], b"[") else column
        opening = re.match(rb"\[\s*", column)
        if not starts(memoryview(column)[opening.end() if opening else 0 :]):
            return []
        return read_items(column, "inputs", self._settings.max_instances) if opening else [column]

    def _read_for_task(self, task: Task, items: list[msgspec.Raw], parameters: PredictParameters) -> list[Tensors]:
        reader = task.reader
        if isinstance(reader, PictureReader):
            return reader.read(each_item(items, _picture), self._settings.max_picture_megapixels)
        if isinstance(reader, SparseReader):
            return each_item(items, lambda item: rows.read_row(item, self._engine, reader.inputs))
        return [*map(reader.tensors, reader.tokenize(each_item(items, _text), parameters.truncate))]

    def _for_task(self, task: Task, inputs: list[Tensors], parameters: PredictParameters, key: str) -> JsonExchange:
        head = task.head
        options = _options(
            parameters, (*(head.options if head else ()), *["truncate"] * isinstance(task.reader, TextReader))
        )
        if parameters.sequence_id:
            raise InvalidRequestError("the model keeps no state, so it takes no sequence_id")
        if head:
            head.check(options)
        requests = [scheduled(each, parameters) for each in inputs]

        def document(answers: list[Tensors]) -> dict[str, Any]:
            if head:
                return {key: head_answers(head, requests, answers, options)}
            found = [rows.write_rows(outputs, 1, task.engine)[0] for outputs in answers]
            if key == "outputs" and isinstance(found[0], dict):
                return {key: {name: [row[name] for row in found] for name in found[0]}}
            return {key: found}

        return JsonExchange(task.engine, requests, document)


def _merged(in_body: PredictParameters | None, named: dict[str, str]) -> PredictParameters:
    """A picture sent as the body has nowhere but the query string or a form field for its parameters."""
    if not named:
        return in_body or PredictParameters()
    try:
        return msgspec.convert(msgspec.to_builtins(in_body or {}) | named, PredictParameters, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidRequestError(f"a parameter is malformed: {shorten(str(error), 200)}") from error


def _options(parameters: PredictParameters, allowed: tuple[str, ...]) -> Options:
    given = {field.name: getattr(parameters, field.name) for field in fields(Options)}
    for name, value in (given | {"truncate": parameters.truncate}).items():
        if value is not None and value is not False and name not in allowed:
            raise InvalidRequestError(f"the parameter {name} does not apply to this model and kind of input")
    return Options(**given)


def _text(item: msgspec.Raw) -> Text:
    text: Text = read_part(item, str | tuple[str, str], "a text, or a pair of them")
    return text


def _picture(item: msgspec.Raw) -> bytes:
    value = read_part(item, str | dict[str, str | dict[str, str]], 'a picture, as {"b64": ...}')
    # TensorFlow Serving's clients key it by the input's name.
    while isinstance(value, dict) and len(value) == 1:
        (value,) = value.values()
    if not isinstance(value, str):
        raise InvalidRequestError('expected a picture, as {"b64": ...}')
    if re.match("[a-zA-Z]+://", value):
        raise InvalidRequestError(
            f"{quote(value)} is an address, and the server fetches nothing; send the picture itself"
        )
    return read_base64(value)
