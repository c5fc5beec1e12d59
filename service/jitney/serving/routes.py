"""What a call is for: its format and its model, also on the routes whose path names none."""

from collections.abc import Callable, Sequence
from typing import NamedTuple
from urllib.parse import parse_qsl

import msgspec

from jitney.protocols.json_text.json_body import read_envelope
from jitney.protocols.predicting.invocations import TARGET_MODEL, InvocationsDecoder
from jitney.protocols.wire import QUERY, Headers, WireFormat
from jitney.serving.service import Service
from jitney_runtime.core.description import models_for
from jitney_runtime.core.errors import InvalidRequestError, NotFoundError, NotReadyError, quote_all


class Target(NamedTuple):
    model: str
    version: str | None = None
    body_id: str | None = None


class Route(NamedTuple):
    """What a call is for. A route that learns that only from the body has a function for its target."""

    wire_format: WireFormat
    target: Target | Callable[[bytes], Target]


class _NamesModel(msgspec.Struct):
    model: str | None = None


_DECODER = msgspec.json.Decoder(_NamesModel)


def model_for(service: Service, choices: Sequence[Sequence[str]], in_query: str | None, body: bytes | None) -> Target:
    """The one that is named, else the only one with a task in the first of `choices` that any model fits."""
    in_body = None if body is None else read_envelope(body, _DECODER, service.settings).model
    if in_body and in_query and in_body != in_query:
        raise InvalidRequestError(f"the call names two models, {quote_all([in_body, in_query])}")
    entries = {name: versions.stable for name, versions in service.repository.models.items()}
    if named := in_body or in_query:
        # People write a Hugging Face model's name with its owner's.
        return Target(named if named.rpartition("/")[2] not in entries else named.rpartition("/")[2])
    descriptions = {name: each.engine.description for name, each in entries.items() if each.engine}
    fitting = ([name for task in tasks for name in models_for(task, descriptions)] for tasks in choices)
    able = next(filter(None, fitting), [])
    if len(able) > 1:
        raise InvalidRequestError(f"set `model` to one of {quote_all(able)}")
    # Until they have all loaded, the only one so far may not be the only one.
    if service.repository.is_starting:
        raise NotReadyError("models are still loading; try again, or set `model`")
    if not able:
        raise NotFoundError(f"no model here has the task {' or '.join(task for tasks in choices for task in tasks)}")
    return Target(able[0])


def invocation_route(service: Service, headers: Headers, endpoint: str | None = None) -> Route:
    """For /invocations. It holds good when models come and go."""
    # SageMaker names a model by its archive.
    in_header = headers.get(TARGET_MODEL, b"").decode(errors="replace").removesuffix(".tar.gz")
    in_query = dict(parse_qsl(headers.get(QUERY, b"").decode(errors="replace"))).get("model")
    names = {name for name in (in_header, in_query) if name}

    def find_target(body: bytes) -> Target:
        if names:
            raise InvalidRequestError(f"the call names two models, {quote_all(sorted(names))}")
        served = list(service.repository.models)
        if not served:
            raise NotReadyError(service.repository.why_not_ready or "no model is loaded")
        if len(served) > 1:
            raise InvalidRequestError(
                f"several models are served, so name one with ?model=NAME or the header X-Amzn-SageMaker-Target-Model: "
                f"{quote_all(served)}"
            )
        return Target(served[0])

    if len(names) == 1:
        return Route(InvocationsDecoder, Target(min(names)))
    return Route(InvocationsDecoder, Target(endpoint) if endpoint and not names else find_target)
