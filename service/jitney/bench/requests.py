"""Requests as the protocol's JSON objects: read from a file, and turned into bodies."""

import json
import re
from pathlib import Path
from typing import Any

import msgspec

from jitney.bench.endpoint import Body
from jitney.protocols.json_text.json_tensors import read_values
from jitney_runtime.core.binary_tensors import write_bytes
from jitney_runtime.core.datatypes import BY_NAME
from jitney_runtime.core.errors import JitneyError, quote, suggest

Request = dict[str, Any]
_VALUE_START = re.compile(r"\S")


class _Tensor(msgspec.Struct):
    name: str
    shape: list[int]
    datatype: str
    data: list[Any]


class _Request(msgspec.Struct):
    inputs: list[_Tensor]
    parameters: dict[str, Any] = {}


class _Rows(msgspec.Struct):
    instances: list[Any]


def read_requests(path: Path) -> list[Request]:
    """One request, several in a row (as in JSON Lines), or a list of them."""
    try:
        data = path.read_bytes()
        values = _values(data.decode(json.detect_encoding(data)))
    except OSError as error:
        raise JitneyError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise JitneyError(f"{path} is not UTF-8 text, at byte {error.start}; save it as UTF-8 JSON") from error
    except (ValueError, RecursionError) as error:
        raise JitneyError(f"{path} is not JSON or JSON Lines: {error}") from error
    requests = [request for value in values for request in (value if isinstance(value, list) else [value])]
    if not requests:
        raise JitneyError(f"{path} holds no request")
    kind = _Rows if isinstance(requests[0], dict) and "instances" in requests[0] else _Request
    for number, request in enumerate(requests, 1):
        try:
            msgspec.convert(request, kind)
        except msgspec.ValidationError as error:
            advice = "`jitney inspect MODEL --request` prints a valid one"
            raise JitneyError(f"{path}, request {number}: {error}; {advice}") from error
    return requests


def encode(request: Request, binary: bool) -> Body:
    if not binary:
        return Body(_compact(request))
    attachments = [_as_bytes(tensor) for tensor in request["inputs"]]
    inputs = [
        {key: tensor[key] for key in ("name", "shape", "datatype")} | {"parameters": {"binary_data_size": len(data)}}
        for tensor, data in zip(request["inputs"], attachments, strict=True)
    ]
    parameters = {"binary_data_output": True} | request.get("parameters", {})
    envelope = _compact(request | {"inputs": inputs, "parameters": parameters})
    return Body(b"".join([envelope, *attachments]), len(envelope))


def _values(text: str) -> list[Any]:
    decoder, values, position = json.JSONDecoder(), [], 0
    while start := _VALUE_START.search(text, position):
        value, position = decoder.raw_decode(text, start.start())
        values.append(value)
    return values


def _as_bytes(tensor: dict[str, Any]) -> bytes:
    try:
        if tensor["datatype"] not in BY_NAME:
            raise JitneyError(f"unknown datatype {quote(tensor['datatype'])}; {suggest(tensor['datatype'], BY_NAME)}")
        text = msgspec.Raw(_compact(tensor["data"]))
        return write_bytes(read_values(text, BY_NAME[tensor["datatype"]], tensor["shape"]))
    except JitneyError as error:
        raise JitneyError(f"input {quote(tensor['name'])}: {error}") from error


def _compact(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()
