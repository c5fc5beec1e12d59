"""/invocations, as MLflow's scoring server and SageMaker's containers take and answer it."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import parse_qsl, urlencode

import msgspec
import numpy as np
import orjson

from jitney.protocols.bodies import media
from jitney.protocols.bodies.compression import UnknownEncodingError
from jitney.protocols.json_text.json_body import read_envelope, read_part
from jitney.protocols.json_text.json_tensors import write_nested
from jitney.protocols.predicting.forms import CsvExchange, FormsDecoder
from jitney.protocols.predicting.npy import read_npy, write_npy
from jitney.protocols.predicting.predict import PredictParameters
from jitney.protocols.tabular.csv_header import Header
from jitney.protocols.wire import QUERY, Decoded, Headers, Reply
from jitney.settings import Settings
from jitney_runtime.core.datatypes import BY_NAME, Tensors
from jitney_runtime.core.description import Description
from jitney_runtime.core.errors import TooLargeError, quote
from jitney_runtime.core.request import Request
from jitney_runtime.core.room import require_room

TARGET_MODEL = b"x-amzn-sagemaker-target-model"
# An array is read as its JSON would be, and this is the longest that a number gets there.
NUMBER_BYTES = 25

# As the converters of scikit-learn, XGBoost and LightGBM name what `predict` gives, and what comes with it.
_LABELS = frozenset(["label", "output_label"])
_comes_with_labels = re.compile(r"probabilities(_[0-9]+)?|output_probability|scores").fullmatch
_is_unread_type = re.compile(r".*(libsvm|recordio|npz|parquet|jsonlines)").match
_list_start = re.compile(rb"(?:\xef\xbb\xbf)?\s*+\[\s*+([^\[\]{])?").match


class _Envelope(msgspec.Struct):
    params: msgspec.Raw = msgspec.field(default_factory=msgspec.Raw)


_DECODER = msgspec.json.Decoder(_Envelope)


@dataclass
class _Predictions:
    """Another exchange, whose reply is always under `predictions`."""

    request: Request
    inner: Decoded
    id: str | None = None

    def encode(self, answers: Sequence[Tensors]) -> Reply:
        body = self.inner.encode(answers).body
        if body.startswith(b'{"outputs"'):
            body = b"".join([b'{"predictions"', memoryview(body)[len(b'{"outputs"') :]])
        return Reply(200, body)


@dataclass
class _AsPredictGives:
    """Another exchange, with a classifier's labels alone, and a regressor's values in a flat list."""

    request: Request
    inner: Decoded
    output: str
    id: str | None = None

    def encode(self, answers: Sequence[Tensors]) -> Reply:
        arrays = [each[self.output] for each in answers]
        return self.inner.encode([{self.output: each[:, 0] if each.shape[1:] == (1,) else each} for each in arrays])


@dataclass
class _NpyExchange:
    """What is not one array goes as JSON, which SageMaker's NumpyDeserializer also reads."""

    request: Request
    inner: Decoded
    id: str | None = None

    def encode(self, answers: Sequence[Tensors]) -> Reply:
        arrays = [array for each in answers for array in each.values()]
        is_one_output = len(arrays) == len(answers) and len({each.shape for each in arrays}) == 1
        if is_one_output and arrays[0].ndim and (len(arrays) == 1 or len(arrays[0]) == 1):
            body = write_npy(np.concatenate(arrays))
            if body is not None:
                return Reply(200, body, ((b"content-type", media.NPY.encode()),))
        return self.inner.encode(answers)


class InvocationsDecoder:
    def __init__(self, description: Description, settings: Settings) -> None:
        if description.table is not None and description.table.is_stated:
            # MLflow passes over columns that a model's signature lacks, so its callers send them.
            description = replace(description, table=replace(description.table, takes_others=True))
        self._description, self._settings = description, settings
        self._forms = FormsDecoder(description, settings)
        self._predicted = _predicted_output(description)
        self.is_slow = self._forms.is_slow

    def decode(self, body: bytes, headers: Headers) -> Decoded:
        sent, wanted = media.sent(headers), media.accepted(headers, (media.JSON, media.CSV, media.NPY))
        if _is_unread_type(sent.name):
            raise UnknownEncodingError(f"{quote(sent.name)} is not read; send {media.JSON}, {media.CSV} or {media.NPY}")
        query = [each for each in parse_qsl(headers.get(QUERY, b"").decode(errors="replace")) if each[0] != "model"]
        is_bare = sent.name == media.NPY or (sent.name not in media.CSV_TYPES and _list_start(body) is not None)
        if is_bare:
            body = self._from_array(body) if sent.name == media.NPY else self._from_list(body)
        elif sent.name not in media.CSV_TYPES and body[:16].lstrip().startswith(b"{") and b'"params"' in body:
            query = [*self._params(body), *query]
        # MLflow's callers send a header. SageMaker's seldom do, and they alone ask for another kind of reply.
        is_sagemaker = wanted.name != media.JSON or any(name.startswith(b"x-amz") for name in headers)
        decoded, has_header = self._forms.read(
            body, {**headers, QUERY: urlencode(query).encode()}, Header.UNLIKELY if is_sagemaker else Header.OPTIONAL
        )
        request, description = decoded.request, self._description
        decoded = _Predictions(request, decoded)
        if wanted.name == media.CSV:
            stated = wanted.options.get("header")
            # PandasDeserializer, which names JSON too, would take the first row for a header.
            expects_header = (has_header and not is_bare) or media.JSON.encode() in headers[b"accept"]
            has_header = stated == "present" if stated else expects_header
            # SageMaker's deserializers compare the whole of the type.
            decoded = CsvExchange(request, decoded, description, has_header, media.CSV.encode())
        if request.for_task or description.handler:
            return decoded
        has_rows_first = description.layout is None or set(description.layout.output_axes.values()) == {0}
        if wanted.name == media.NPY and has_rows_first:
            decoded = _NpyExchange(request, decoded)
        if self._predicted and has_rows_first:
            decoded = _AsPredictGives(request, decoded, self._predicted)
        return decoded

    def _params(self, body: bytes) -> list[tuple[str, str]]:
        """Those that :predict knows. MLflow also passes over any that a model does not declare."""
        text = read_envelope(body, _DECODER, self._settings).params
        given = read_part(text, dict[str, msgspec.Raw] | None, "an object for params") if len(text) else None
        known = {name: each for name, each in (given or {}).items() if name in PredictParameters.__struct_fields__}
        values = {name: read_part(each, str | float | int | bool | None, "a parameter") for name, each in known.items()}
        return [(name, str(value)) for name, value in values.items() if value is not None]

    def _is_one_row(self) -> bool:
        """Whether a flat list is, rather than a row for each value."""
        table = self._description.table
        return table is not None and len(table.names) > 1

    def _from_list(self, body: bytes) -> bytes:
        start = _list_start(body)
        rows = memoryview(body)[len(codecs.BOM_UTF8) if body.startswith(codecs.BOM_UTF8) else 0 :]
        if start and start[1] and self._is_one_row():
            return b"".join([b'{"instances":[', rows, b"]}"])
        return b"".join([b'{"instances":', rows, b"}"])

    def _from_array(self, body: bytes) -> bytes:
        array = read_npy(body)
        if array.ndim == 1 and self._is_one_row():
            array = array[None]
        settings = self._settings
        if len(array) > settings.max_instances:
            raise TooLargeError(f"the array has {len(array)} rows, and the limit is {settings.max_instances}")
        is_text = array.dtype.kind == "U"
        limit = settings.max_strings if is_text else settings.max_body_bytes // NUMBER_BYTES
        if array.size > limit:
            raise TooLargeError(f"the array has {array.size} values, and the limit is {limit}; send it in parts")
        require_room(4 * (len(body) + NUMBER_BYTES * array.size))
        rows: Any = array.astype(object if is_text else array.dtype.newbyteorder("="))
        # An FP32's shortest spelling is another number as an FP64.
        takes_fp64 = any(spec.datatype is BY_NAME["FP64"] for spec in self._description.signature.required)
        if array.dtype.kind == "f" and (takes_fp64 or array.itemsize < 4):
            rows = rows.astype(np.float64)
        return orjson.dumps({"instances": write_nested(rows)})


def _predicted_output(description: Description) -> str | None:
    """The one that the source's `predict` gives, if the model is one of tables."""
    outputs = description.signature.outputs.keys()
    if len(labels := outputs & _LABELS) == 1 and all(map(_comes_with_labels, outputs - labels)):
        return labels.pop()
    is_converted = description.table is not None and (description.table.is_stated or "variable" in outputs)
    return next(iter(outputs)) if len(outputs) == 1 and is_converted else None
