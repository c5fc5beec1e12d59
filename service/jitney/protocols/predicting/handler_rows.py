""":predict for a model with a handler.py. Rows go to it as JSON, and its answers come back as JSON."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
import orjson

from jitney.protocols.bodies.uploads import read_upload
from jitney.protocols.json_text import rows
from jitney.protocols.json_text.json_body import opens_with, read_items, read_part
from jitney.protocols.open_inference.oip_request import scheduled
from jitney.protocols.predicting.items import JsonExchange, each_item, write_json
from jitney.protocols.predicting.predict import PredictDecoder, PredictParameters, is_json, options_of, parameters_in
from jitney.protocols.wire import JSON_HEADERS, Decoded, Headers
from jitney.settings import Settings
from jitney_runtime.core.code import ANSWER, ROW, UPLOAD, holding
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.description import Description
from jitney_runtime.core.errors import InvalidRequestError, TooLargeError
from jitney_runtime.core.layout import along
from jitney_runtime.core.request import Stack

# Answers larger than this in all are left to their own calls, which count them in the budget.
MOST_BYTES_TOGETHER = 2**18
_OF_FILES = (b"application/octet-stream", b"image/", b"audio/", b"video/")


class _OneRow(msgspec.Struct, forbid_unknown_fields=True):
    instances: tuple[msgspec.Raw]


class _Split(msgspec.Struct):
    columns: list[str]
    data: msgspec.Raw


_read_one_row = msgspec.json.Decoder(_OneRow).decode


@dataclass
class RowsTemplate:
    """Reads and answers many bodies at once, where each is one row and nothing more."""

    settings: Settings
    decoded: Decoded  # it encodes the reply to any body that fits

    headers = JSON_HEADERS

    def read(self, bodies: Sequence[bytes]) -> tuple[Stack, bytes]:
        found, fits = [], bytearray(len(bodies))
        depth, quotes = self.settings.max_json_depth, 2 * self.settings.max_strings
        for place, body in enumerate(bodies):
            if body.count(b"[") + body.count(b"{") <= depth and len(body) <= quotes:
                try:
                    found.append(bytes(_read_one_row(body).instances[0]))
                    fits[place] = 1
                except ValueError:
                    pass  # the decoder will word it
        return Stack({ROW: np.array(found, object)}, len(found)), bytes(fits)

    def reply_for(self, answers: Tensors) -> "RowsTemplate | None":
        return self if ANSWER in answers and sum(map(len, answers[ANSWER].tolist())) <= MOST_BYTES_TOGETHER else None

    def write(self, answers: Tensors) -> list[bytes]:
        return list(map(b'{"predictions":[%s]}'.__mod__, answers[ANSWER].tolist()))


class HandlerDecoder(PredictDecoder):
    def __init__(self, description: Description, settings: Settings) -> None:
        assert description.handler is not None
        self._handler = description.handler
        if description.task and self._handler.answers:  # so that the head's parameters are refused
            description = replace(description, task=replace(description.task, head=None))
        super().__init__(description, settings)
        self.is_slow = self.is_slow and not self._handler.reads

    def decode(self, body: bytes, headers: Headers) -> JsonExchange:
        if not self._handler.reads:
            return self._with_rows(super().decode(body, headers), body, headers)
        if upload := self._upload(body, headers):
            files, form = upload
            return self._for_handler(UPLOAD, files, parameters_in(None, headers, form), "predictions")
        key, text, given = self.read_parts(body)
        parameters = parameters_in(given, headers)
        exchange = self._for_handler(ROW, self._rows(key, text), parameters, _reply_key(key))
        if key == "instances" and parameters == PredictParameters():
            exchange.table_template = lambda decoded: RowsTemplate(self._settings, decoded)
        return exchange

    def for_table(self, tensors: Tensors, headers: Headers) -> JsonExchange:
        return self._answered(super().for_table(tensors, headers), None, "predictions")

    def _upload(self, body: bytes, headers: Headers) -> tuple[list[bytes], dict[str, str]] | None:
        content_type = headers.get(b"content-type", b"")
        kind = content_type.lower()
        if kind.startswith(b"multipart/form-data"):
            return read_upload(body, content_type, self._settings.max_instances)
        if kind.startswith(b"application/json") or not body:
            return None
        # JSON is read whatever its stated type, and a file may begin like it.
        is_file = not is_json(body) or (kind.startswith(_OF_FILES) and b'"instances"' not in body)
        return ([body], {}) if is_file else None

    def _rows(self, key: str, text: msgspec.Raw) -> list[bytes]:
        limit = self._settings.max_instances
        if key == "dataframe_split":
            frame = read_part(text, _Split, "columns and data")
            lines = each_item(read_items(frame.data, "data", limit), lambda line: read_items(line, "a row", 2**16))
            return self._records(frame.columns, lines, len(text))
        if key != "inputs" or opens_with(text, b"["):
            return list(map(bytes, read_items(text, key, limit)))
        named = read_part(text, dict[str, msgspec.Raw], "a list of rows, or columns by name")
        columns = [read_items(column, f"the column {name[:80]}", limit) for name, column in named.items()]
        if len(set(map(len, columns))) > 1:
            raise InvalidRequestError("the columns of `inputs` must be of one length; or send rows, as `instances`")
        return self._records(list(named), list(zip(*columns, strict=True)), len(text))

    def _records(self, names: list[str], lines: Sequence[Sequence[msgspec.Raw]], text_bytes: int) -> list[bytes]:
        if any(len(line) != len(names) for line in lines) or len(set(names)) != len(names):
            raise InvalidRequestError(f"each row needs a value for each of {len(names)} columns, of different names")
        keys, limit = [orjson.dumps(name) + b":" for name in names], self._settings.max_body_bytes
        if (size := text_bytes + len(lines) * sum(map(len, keys))) > limit:
            raise TooLargeError(f"as records, the rows have {size} bytes, and the limit is {limit}")
        return [b"{%s}" % b",".join(map(bytes.__add__, keys, map(bytes, line))) for line in lines]

    def _for_handler(self, name: str, given: list[bytes], parameters: PredictParameters, key: str) -> JsonExchange:
        description, task = self._description, self._description.task
        head = task.head if task and not self._handler.answers else None
        options = options_of(parameters, head.options if head else ())
        if head:
            head.check(options)
        request = scheduled([{name: holding(each)} for each in given], parameters if given else None)
        request.for_task = head is not None

        def answer(outputs: Tensors) -> Any:
            if ANSWER in outputs:
                return orjson.Fragment(outputs[ANSWER].item())
            return head.answer({}, outputs, options) if head else rows.write_rows(outputs, 1, description.layout)[0]

        return JsonExchange(request, lambda answers: {key: list(map(answer, answers))})

    def _with_rows(self, plain: JsonExchange, body: bytes, headers: Headers) -> JsonExchange:
        """The model has read the body. Postprocess is also given each row as it was sent."""
        if self._items and self._items.read_files and (upload := self._upload(body, headers)):
            return self._answered(plain, [{UPLOAD: holding(each)} for each in upload[0]], "predictions")
        key, text, _ = self.read_parts(body)
        try:
            sent = [{ROW: holding(each)} for each in self._rows(key, text)]
        except InvalidRequestError:  # it is not a list of rows, as where one input is shared by all
            sent = None
        return self._answered(plain, sent, _reply_key(key))

    def _answered(self, plain: JsonExchange, sent: list[Tensors] | None, key: str) -> JsonExchange:
        request = plain.request
        items = request.items if request.for_task else [row for item in request.items for row in self._one_by_one(item)]
        if sent is None:
            sent = [{ROW: holding(write_json(rows.write_rows(item, 1, None)[0]))} for item in items]
        if len(sent) != len(items):
            raise InvalidRequestError(
                f"postprocess needs one run of the model for each row, and {len(sent)} rows make {len(items)}; "
                "send rows as `instances`, and texts that fit in one window"
            )
        request.items = [item | row for item, row in zip(items, sent, strict=True)]
        return JsonExchange(request, lambda answers: {key: [orjson.Fragment(each[ANSWER].item()) for each in answers]})

    def _one_by_one(self, item: Tensors) -> list[Tensors]:
        axes = {name: axis for name in item if (axis := self._description.input_axis(name)) is not None}
        self._description.signature.check(item)
        counts = {item[name].shape[axis] for name, axis in axes.items() if item[name].ndim > axis}
        if len(counts) != 1:
            return [item]
        if (count := counts.pop()) > self._settings.max_instances:
            raise TooLargeError(f"the request has {count} rows, and the limit is {self._settings.max_instances}")
        return [
            item | {name: along(item[name], axis, row, row + 1) for name, axis in axes.items()} for row in range(count)
        ]


def _reply_key(key: str) -> str:
    return "outputs" if key == "inputs" else "predictions"
