"""Writes an Open Inference Protocol reply, in the form that its request asked for."""

import math
from typing import Any

import numpy as np
import orjson

from jitney.protocols.json_tensors import write_values
from jitney.protocols.oip_request import JSON_LENGTH, InferRequest, OutputParameters
from jitney.protocols.wire import Reply
from jitney_runtime.binary_tensors import write_bytes
from jitney_runtime.datatypes import BOOL, BYTES, Array, Datatype, Tensors
from jitney_runtime.errors import InvalidRequestError, quote
from jitney_runtime.report import Report

_PLAIN = OutputParameters()


class ReplyForm:
    __slots__ = ("_binary", "_report", "_wanted")

    def __init__(self, envelope: InferRequest, report: Report) -> None:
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

    def tensors(self, outputs: Tensors) -> list[tuple[str, Datatype, Array]]:
        specs = self._report.signature.outputs
        return [
            (name, BYTES, self._classify(name, outputs[name], count))
            if (count := self._wanted.get(name, _PLAIN).classification)
            else (name, specs[name].datatype, outputs[name])
            for name in self._wanted or specs
        ]

    def encode(self, outputs: Tensors, request_id: str | None) -> Reply:
        report = self._report
        tensors, attachments = [], []
        for name, datatype, array in self.tensors(outputs):
            wanted = self._wanted.get(name, _PLAIN)
            tensor: dict[str, Any] = {"name": name, "datatype": datatype.name, "shape": array.shape}
            if self._binary if wanted.binary_data is None else wanted.binary_data:
                attachments.append(write_bytes(array))
                tensor["parameters"] = {"binary_data_size": len(attachments[-1])}
            else:
                tensor["data"] = write_values(array)
            tensors.append(tensor)
        reply = {"model_name": report.name, "model_version": report.version, "outputs": tensors}
        if request_id is not None:
            reply["id"] = request_id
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
        suffixes = [label and f":{label}" for label in labels] if len(labels) == rows.shape[1] else None
        texts = [
            f"{row[index]!s}:{index}{suffixes[index] if suffixes else ''}"
            for row, indices in zip(rows, best.tolist(), strict=True)
            for index in indices
        ]
        return np.array(texts, dtype=object).reshape(best.shape[1:] if batch_axis is None else best.shape)
