"""The Open Inference Protocol as a wire format."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from jitney.protocols.json_text.json_tensors import PlainReader, plain_reader
from jitney.protocols.open_inference.oip_reply import ReplyForm
from jitney.protocols.open_inference.oip_request import JSON_LENGTH, InputTensor, read_request
from jitney.protocols.wire import Headers, Reply
from jitney.settings import Settings
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.description import Description
from jitney_runtime.core.envelope import Envelope
from jitney_runtime.core.request import Request

MAX_ENVELOPE_BYTES = 512
MAX_REMEMBERED_ENVELOPES = 1024


class _Remembered(Struct):
    name: str
    read_values: PlainReader
    reply_form: ReplyForm
    for_code: Envelope | None


class OipDecoder:
    """Clients repeat the JSON around a tensor's values byte for byte, so that part is read and checked once."""

    is_slow = False

    def __init__(self, description: Description, settings: Settings) -> None:
        self._description = description
        self._settings = settings
        self._remembered: dict[tuple[bytes, bytes], _Remembered] = {}

    def decode(self, body: bytes, headers: Headers) -> "Exchange":
        json_length = headers.get(JSON_LENGTH)
        start = body.find(b"[", body.find(b'"data"', 0, MAX_ENVELOPE_BYTES), MAX_ENVELOPE_BYTES)
        stop = body.find(b"]", start) + 1
        is_short = json_length is None and start > 0 and len(body) - stop < MAX_ENVELOPE_BYTES
        around = (body[:start], body[stop:]) if is_short else None
        if around and (known := self._remembered.get(around)):
            array = known.read_values(body, start, stop)
            if array is not None:
                return Exchange(Request([{known.name: array}], envelope=known.for_code), None, known.reply_form)

        envelope, request = read_request(body, json_length, self._description, self._settings)
        reply_form = ReplyForm(envelope, self._description)
        is_flat = around and len(envelope.inputs) == 1 and len(envelope.inputs[0].data) == stop - start
        if around and is_flat and envelope.id is None and envelope.parameters is None:
            self._remember(around, body, envelope.inputs[0], reply_form, request.envelope)
        return Exchange(request, envelope.id, reply_form)

    def _remember(
        self, around: tuple[bytes, bytes], body: bytes, tensor: InputTensor, form: ReplyForm, for_code: Envelope | None
    ) -> None:
        # The gap must be the tensor's own data, and not a lookalike in a string or under an ignored key.
        follows_its_key = around[0].partition(b'"data"')[2].strip() == b":"
        if not follows_its_key or body.count(b'"data"') != 1 or b"\\" in body:
            return
        if len(self._remembered) >= MAX_REMEMBERED_ENVELOPES:
            self._remembered.clear()
        datatype = self._description.signature.inputs[tensor.name].datatype
        if tensor.datatype.upper() == datatype.name and (reader := plain_reader(b"[", datatype, tensor.shape)):
            self._remembered[around] = _Remembered(tensor.name, reader, form, for_code)


class Exchange(Struct):
    request: Request
    id: str | None
    reply_form: ReplyForm

    def encode(self, answers: Sequence[Tensors]) -> Reply:
        return self.reply_form.encode(answers[0], self.id)


def example_request(description: Description) -> dict[str, Any] | None:
    """A body that the model is known to run, as short as it can be written."""
    if description.example is None:
        return None
    inputs = []
    for name, array in description.example.items():
        datatype = description.signature.inputs[name].datatype
        columns = description.table.by_input.get(name, ()) if description.table else ()
        takes_any = datatype.is_float and not any(column.categories for column in columns)
        data = [1] * array.size if takes_any else array.ravel().tolist()
        inputs.append({"name": name, "shape": list(array.shape), "datatype": datatype.name, "data": data})
    sequence = {"parameters": {"sequence_id": 1, "sequence_start": True}} if description.sequence else {}
    return {"inputs": inputs, **sequence}
