"""One Open Inference Protocol exchange: the request, and the reply in the form that it asked for."""

import math
from typing import Any

import numpy as np
import orjson

from jitney.protocols.binary_tensors import write_bytes
from jitney.protocols.json_tensors import write_values
from jitney.protocols.oip_request import OutputParameters, read_request
from jitney.protocols.wire import Headers, Reply
from jitney.settings import Settings
from jitney_runtime.datatypes import BOOL, BYTES, Array, Tensors
from jitney_runtime.errors import InvalidRequestError, quote
from jitney_runtime.report import Report

JSON_LENGTH = b"inference-header-content-length"
_PLAIN = OutputParameters()


class OipExchange:
    __slots__ = ("_binary", "_report", "_wanted", "id", "request")

    def __init__(self, body: bytes, headers: Headers, report: Report, settings: Settings) -> None:
        envelope, self.request = read_request(body, headers.get(JSON_LENGTH), report, settings.max_json_depth)
        self.id = envelope.id
        self._report = report
        self._binary = envelope.parameters is not None and envelope.parameters.binary_data_output
        self._wanted: dict[str, OutputParameters] = {}
        for output in envelope.outputs or ():
            self._want(output.name, output.parameters or _PLAIN)

    def _want(self, name: str, parameters: OutputParameters) -> None:
        datatype = self._report.signature.output(name).datatype
        if name in self._wanted:
            raise InvalidRequestError(f"output {quote(name)} is requested twice")
        if parameters.shared_memory_region is not None:
            raise InvalidRequestError(f"output {quote(name)}: shared memory is not supported")
        if parameters.classification and datatype in (BYTES, BOOL):
            raise InvalidRequestError(f"output {quote(name)}: classification needs numbers, not {datatype.name}")
        self._wanted[name] = parameters

    def encode(self, outputs: Tensors) -> Reply:
        report = self._report
        specs = report.signature.outputs
        tensors, attachments = [], []
        for name in self._wanted or specs:
            array, datatype, wanted = outputs[name], specs[name].datatype, self._wanted.get(name, _PLAIN)
            if wanted.classification:
                array, datatype = self._classify(name, array, wanted.classification), BYTES
            tensor: dict[str, Any] = {"name": name, "datatype": datatype.name, "shape": array.shape}
            if self._binary if wanted.binary_data is None else wanted.binary_data:
                attachments.append(write_bytes(array))
                tensor["parameters"] = {"binary_data_size": len(attachments[-1])}
            else:
                tensor["data"] = write_values(array)
            tensors.append(tensor)
        reply = {"model_name": report.name, "model_version": report.version, "outputs": tensors}
        if self.id is not None:
            reply["id"] = self.id
        text = orjson.dumps(reply)
        if not attachments:
            return Reply(200, text)
        headers = ((b"content-type", b"application/octet-stream"), (JSON_LENGTH, b"%d" % len(text)))
        return Reply(200, b"".join([text, *attachments]), headers)

    def _classify(self, name: str, scores: Array, count: int) -> Array:
        layout = self._report.layout
        # A vector is one row's scores, even where its elements happen to be independent.
        batch_axis = None if scores.ndim < 2 else (layout.output_axes[name] if layout else 0) or 0
        rows = scores.reshape(1, -1) if batch_axis is None else np.moveaxis(scores, batch_axis, 0)
        rows = rows.reshape(len(rows), math.prod(rows.shape[1:]))
        # Inverting an integer reverses the order without overflowing. NaN sorts last.
        descending = ~rows if rows.dtype.kind in "iu" else -rows.astype(np.float64)
        best = np.argsort(descending, axis=1, kind="stable")[:, :count]
        labels = self._report.labels.get(name, [])
        suffixes = [f":{label}" for label in labels] if len(labels) == rows.shape[1] else None
        texts = [
            f"{row[index]!s}:{index}{suffixes[index] if suffixes else ''}"
            for row, indices in zip(rows, best.tolist(), strict=True)
            for index in indices
        ]
        return np.array(texts, dtype=object).reshape(best.shape[1:] if batch_axis is None else best.shape)


def example_request(report: Report) -> dict[str, Any] | None:
    """A body that the model is known to run, as short as it can be written."""
    if report.example is None:
        return None
    inputs = []
    for name, array in report.example.items():
        datatype = report.signature.inputs[name].datatype
        data = [1] * array.size if datatype.is_float else array.ravel().tolist()
        inputs.append({"name": name, "shape": list(array.shape), "datatype": datatype.name, "data": data})
    sequence = {"parameters": {"sequence_id": 1, "sequence_start": True}} if report.sequence else {}
    return {"inputs": inputs, **sequence}
