"""Writes an Open Inference Protocol reply, in the form that its request asked for."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from orjson import dumps

from jitney.protocols.json_text.json_tensors import write_values
from jitney.protocols.open_inference.oip_request import JSON_LENGTH, InferRequest, OutputParameters, RequestedOutput
from jitney.protocols.wire import Reply
from jitney_runtime.core.binary_tensors import write_bytes
from jitney_runtime.core.datatypes import BOOL, BY_DTYPE, BYTES, Array, Datatype, Tensors
from jitney_runtime.core.description import Description, LabelLines
from jitney_runtime.core.errors import InvalidRequestError, quote

_PLAIN = OutputParameters()


class _Output(NamedTuple):
    name: str
    is_binary: bool
    classes: int
    dtype: np.dtype[Any]
    opening: bytes  # its JSON, up to the shape


class ReplyForm:
    """It holds the JSON that every reply of this form repeats."""

    __slots__ = ("_opening", "_outputs", "description")

    def __init__(self, envelope: InferRequest, description: Description) -> None:
        self.description = description
        self._opening = b'{"model_name":%s,"model_version":%s,"outputs":[' % (
            dumps(description.name),
            dumps(description.version),
        )
        is_binary = envelope.parameters is not None and envelope.parameters.binary_data_output
        outputs: dict[str, _Output] = {}
        for output in envelope.outputs or map(RequestedOutput, description.signature.outputs):
            if output.name in outputs:
                raise InvalidRequestError(f"output {quote(output.name)} is requested twice")
            outputs[output.name] = self._checked(output.name, output.parameters or _PLAIN, is_binary)
        self._outputs = list(outputs.values())

    def _checked(self, name: str, wanted: OutputParameters, is_binary: bool) -> _Output:
        datatype = self.description.signature.output(name).datatype
        if wanted.shared_memory_region is not None:
            raise InvalidRequestError(f"output {quote(name)}: shared memory is not supported")
        if wanted.classification and datatype in (BYTES, BOOL):
            raise InvalidRequestError(f"output {quote(name)}: classification needs numbers, not {datatype.name}")
        written = BYTES if wanted.classification else datatype
        is_binary = is_binary if wanted.binary_data is None else wanted.binary_data
        return _Output(name, is_binary, wanted.classification, written.dtype, _opening(name, written))

    def tensors(self, outputs: Tensors) -> Tensors:
        return {
            name: self._classify(name, outputs[name], classes) if classes else outputs[name]
            for name, _, classes, _, _ in self._outputs
            if name in outputs
        }

    def encode(self, outputs: Tensors, request_id: str | None) -> Reply:
        """As in Triton, a model.py may leave out an output, or give it another type than it declared."""
        parts, attachments = [self._opening], []
        for name, is_binary, classes, dtype, opening in self._outputs:
            if name not in outputs:
                continue
            array = self._classify(name, outputs[name], classes) if classes else outputs[name]
            if array.dtype != dtype:
                opening = _opening(name, BY_DTYPE[array.dtype])
            if is_binary:
                attachments.append(write_bytes(array))
                parts += (
                    opening,
                    dumps(array.shape),
                    b',"parameters":{"binary_data_size":%d}' % len(attachments[-1]),
                    b"},",
                )
            elif self.description.python_models and array.dtype.hasobject and bytes in map(type, array.flat):
                raise InvalidRequestError(f"output {quote(name)} is not UTF-8, as JSON must be; ask for binary_data")
            else:
                parts += opening, dumps(array.shape), b',"data":', write_values(array), b"},"
        parts[-1] = parts[-1].removesuffix(b",") + (b"]}" if request_id is None else b'],"id":%s}' % dumps(request_id))
        if not attachments:
            return Reply(200, b"".join(parts))
        headers = ((b"content-type", b"application/octet-stream"), (JSON_LENGTH, b"%d" % sum(map(len, parts))))
        return Reply(200, b"".join(parts + attachments), headers)

    def _classify(self, name: str, scores: Array, count: int) -> Array:
        batch_axis = self._batch_axis(name, scores)
        rows = scores.reshape(1, -1) if batch_axis is None else np.moveaxis(scores, batch_axis, 0)
        rows = rows.reshape(len(rows), math.prod(rows.shape[1:]))
        # Inverting an integer reverses the order without overflowing. NaN sorts last.
        descending = ~rows if rows.dtype.kind in "iu" else -rows.astype(np.float64)
        best = np.argsort(descending, axis=1, kind="stable")[:, :count]
        labels = self.description.labels.get(name, [])
        if len(labels) != rows.shape[1] and not isinstance(labels, LabelLines):
            labels = []
        texts = [
            f"{row[index]!s}:{index}{_suffix(labels, index)}"
            for row, indices in zip(rows, best.tolist(), strict=True)
            for index in indices
        ]
        return np.array(texts, dtype=object).reshape(best.shape[1:] if batch_axis is None else best.shape)

    def _batch_axis(self, name: str, scores: Array) -> int | None:
        """None if the whole tensor is one row's scores."""
        if self.description.has_batch_axis is not None:
            return 0 if self.description.has_batch_axis and scores.ndim else None
        # A vector is one row's scores, even where its elements happen to be independent.
        if scores.ndim < 2:
            return None
        layout = self.description.layout
        return (layout and layout.output_axes[name]) or 0


def _opening(name: str, datatype: Datatype) -> bytes:
    return b'{"name":%s,"datatype":"%s","shape":' % (dumps(name), datatype.name.encode())


def _suffix(labels: Sequence[str], index: int) -> str:
    return f":{labels[index]}" if index < len(labels) and labels[index] else ""
