"""Which model a call is for, on the routes whose path names none."""

from collections.abc import Sequence

import msgspec

from jitney.protocols.json_text.json_body import read_envelope
from jitney.serving.call import Target
from jitney.serving.service import Service
from jitney_runtime.core.description import models_for
from jitney_runtime.core.errors import InvalidRequestError, NotFoundError, NotReadyError, quote_all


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
