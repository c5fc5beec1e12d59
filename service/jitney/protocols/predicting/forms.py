""":predict in the forms that `Content-Type` and `Accept` choose: JSON or CSV, each way."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from jitney.protocols.bodies import media
from jitney.protocols.predicting.handler_rows import HandlerDecoder
from jitney.protocols.predicting.predict import PredictDecoder
from jitney.protocols.tabular.csv_header import Header
from jitney.protocols.tabular.csv_reply import write_csv
from jitney.protocols.tabular.csv_tables import CsvReader
from jitney.protocols.tabular.tables import NO_TABLE, table_for
from jitney.protocols.wire import Decoded, Headers, Reply
from jitney.settings import Settings
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.description import Description
from jitney_runtime.core.errors import InvalidRequestError
from jitney_runtime.core.request import Request

_STATED = {"present": Header.PRESENT, "absent": Header.ABSENT}
# JSON is read whatever its stated type.
_is_json_object = re.compile(rb'(\xef\xbb\xbf)?\s*+\{\s*+"').match
_is_like_csv = re.compile(rb"[^{\[\0\n]{0,4096}[,;\t\n]").match


@dataclass
class CsvExchange:
    """Another exchange, whose JSON it writes as CSV."""

    request: Request
    inner: Decoded
    description: Description
    has_header: bool
    content_type: bytes = b"text/csv; charset=utf-8"
    id: str | None = None

    def encode(self, answers: Sequence[Tensors]) -> Reply:
        outputs = list(answers[0] if answers else self.description.signature.outputs)
        task = self.description.task
        has_head = self.request.for_task and task is not None and not task.gives_outputs
        has_head = has_head or bool(self.description.handler and self.description.handler.answers)
        name = outputs[0] if len(outputs) == 1 and not has_head else "prediction"
        body = write_csv(self.inner.encode(answers).body, name, self.description.labels, self.has_header)
        return Reply(200, body, ((b"content-type", self.content_type),))


class FormsDecoder:
    def __init__(self, description: Description, settings: Settings) -> None:
        self._description, self._settings = description, settings
        self.json = (HandlerDecoder if description.handler else PredictDecoder)(description, settings)
        self.is_slow = self.json.is_slow

    @cached_property
    def _csv(self) -> CsvReader:
        return CsvReader(table_for(self._description), self._settings)

    def decode(self, body: bytes, headers: Headers) -> Decoded:
        decoded, _ = self.read(body, headers, Header.EXPECTED)
        wanted = media.accepted(headers, (media.JSON, media.CSV))
        if wanted.name == media.JSON:
            return decoded
        return CsvExchange(decoded.request, decoded, self._description, wanted.options.get("header") != "absent")

    def read(self, body: bytes, headers: Headers, header: Header) -> tuple[Decoded, bool]:
        """With a JSON reply. Also gives False for a CSV body that has no header."""
        sent = media.sent(headers)
        if sent.name in media.CSV_TYPES and not _is_json_object(body):
            if self._description.handler and self._description.handler.reads:
                raise InvalidRequestError(
                    f"the model's handler {NO_TABLE}, since CSV does not say which cells are numbers; send rows as "
                    "JSON, score the file with `jitney predict`, or give the handler its bytes with curl -F"
                )
            header = _STATED.get(sent.options.get("header", ""), header)
            sheet = self._csv.read(body, sent.options.get("charset"), header)
            return self.json.for_table(sheet.tensors, headers), sheet.has_header
        try:
            return self.json.decode(body, headers), True
        except InvalidRequestError as error:
            if self._description.table is not None and body.lstrip()[:1] not in b"{[" and _is_like_csv(body):
                raise type(error)(f"{error}; for CSV, send it as the body, with `Content-Type: text/csv`") from None
            raise
