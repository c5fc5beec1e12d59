"""Requests for a user who brought none."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from jitney.bench.remote_model import Input, RemoteModel
from jitney.bench.requests import Request, encode
from jitney_runtime.audit.samples import LENGTHS, MAX_SAMPLE_BYTES, Sampler
from jitney_runtime.core.datatypes import BY_NAME
from jitney_runtime.core.errors import JitneyError, quote
from jitney_runtime.core.signature import VARIABLE, Signature, TensorSpec

MAX_REQUESTS = 256
MAX_VALUES = 2**19


def accepted_request(model: RemoteModel, binary: bool) -> Request:
    """The first request made from the signature that the server answers."""
    first_refusal = None
    for request in _guesses(model.inputs()):
        if (refusal := model.refusal(encode(request, binary))) is None:
            return request
        first_refusal = first_refusal or refusal
    reason = first_refusal or "its inputs are too large"
    raise JitneyError(f"no valid request could be made for {quote(model.name)} ({reason}); give one with --input")


def variations(request: Request) -> list[Request]:
    """Copies with random floats, which cost what real ones do to parse and which no cache can answer."""
    random = np.random.default_rng(0)
    values = sum(len(tensor["data"]) for tensor in request["inputs"])
    copies = []
    for number in range(min(MAX_REQUESTS, MAX_VALUES // (values + 1) + 1)):
        inputs = [
            tensor | {"data": random.random(len(tensor["data"]), np.float32).tolist()}
            if BY_NAME[tensor["datatype"]].is_float
            else tensor
            for tensor in request["inputs"]
        ]
        copies.append(request | {"inputs": inputs})
        if "sequence_id" in request.get("parameters", {}):  # the steps of one sequence never share a batch
            copies[-1]["parameters"] = request["parameters"] | {"sequence_id": number + 1}
    return copies


def _guesses(inputs: list[Input]) -> Iterator[Request]:
    specs = {each.name: _spec(each) for each in inputs}
    batch_axes = {each.name: 0 if each.shape[:1] == [VARIABLE] else None for each in inputs}
    first = Sampler(Signature(specs, {}), {}, batch_axes)
    integer_inputs = [name for name, spec in specs.items() if spec.datatype.is_integer]
    for integer in (1, 0) if integer_inputs else (1,):
        for length in LENGTHS if first.nbytes(1, 1) != first.nbytes(1, 2) else LENGTHS[:1]:
            if first.nbytes(1, length) <= MAX_SAMPLE_BYTES:
                arrays = replace(first, length=length, integers=dict.fromkeys(integer_inputs, integer)).smallest()
                yield {
                    "inputs": [
                        {"name": name, "shape": list(array.shape), "datatype": specs[name].datatype.name}
                        | {"data": array.ravel().tolist()}
                        for name, array in arrays.items()
                    ]
                }


def _spec(described: Input) -> TensorSpec:
    if described.datatype not in BY_NAME:
        raise JitneyError(f"cannot make values of type {quote(described.datatype)}; give a request with --input")
    return TensorSpec(described.name, BY_NAME[described.datatype], tuple(described.shape), ("",) * len(described.shape))
