"""The one table from errors to HTTP statuses, gRPC codes and outcomes in the metrics."""

from functools import cache, lru_cache
from typing import NamedTuple

import orjson

from jitney.protocols.bodies.compression import UnknownEncodingError
from jitney.protocols.wire import JSON_TYPE, Reply
from jitney_runtime.core import errors


class UnauthorizedError(errors.JitneyError):
    """The request's key is missing or wrong."""


class ForbiddenError(errors.JitneyError):
    """No key that the caller has would allow this."""


class SlowUploadError(errors.InvalidRequestError):
    """The request did not arrive in time."""


class LongHeadersError(errors.InvalidRequestError):
    """The request's headers are past their limit."""


class Kind(NamedTuple):
    status: int
    outcome: str
    grpc_code: str


# A subclass comes before its base.
_TABLE = {
    errors.OverloadedError: Kind(503, "overloaded", "UNAVAILABLE"),
    errors.ExpiredError: Kind(503, "expired", "DEADLINE_EXCEEDED"),
    errors.NotReadyError: Kind(503, "unavailable", "UNAVAILABLE"),
    errors.NotFoundError: Kind(404, "not_found", "NOT_FOUND"),
    errors.TooLargeError: Kind(413, "invalid", "RESOURCE_EXHAUSTED"),
    UnknownEncodingError: Kind(415, "invalid", "INVALID_ARGUMENT"),
    SlowUploadError: Kind(408, "invalid", "DEADLINE_EXCEEDED"),
    LongHeadersError: Kind(431, "invalid", "RESOURCE_EXHAUSTED"),
    errors.InvalidRequestError: Kind(400, "invalid", "INVALID_ARGUMENT"),
    UnauthorizedError: Kind(401, "unauthorized", "UNAUTHENTICATED"),
    ForbiddenError: Kind(403, "unauthorized", "PERMISSION_DENIED"),
    errors.UnsupportedError: Kind(501, "error", "UNIMPLEMENTED"),
    Exception: Kind(500, "error", "INTERNAL"),
}
OUTCOMES = ("success", "cancelled", *dict.fromkeys(kind.outcome for kind in _TABLE.values()))
_HEADERS = {503: ((b"retry-after", b"1"),), 401: ((b"www-authenticate", b"Bearer"),)}


def classify(error: Exception) -> Kind:
    error_type: type = type(error)
    return _classify(error_type)


# Under overload, refusals outnumber answers and their cost comes out of the model's time. So they are cached.
@cache
def _classify(error_type: type) -> Kind:
    return next(kind for known, kind in _TABLE.items() if issubclass(error_type, known))


def message_of(error: Exception) -> str:
    # An unforeseen exception's text could hold anything.
    return str(error) if isinstance(error, errors.JitneyError) else "internal error; the server's log has the cause"


@lru_cache(maxsize=64)
def error_reply(status: int, message: str, is_nested: bool = False) -> Reply:
    text = message.encode(errors="replace").decode()
    body = orjson.dumps({"error": {"message": text} if is_nested else text})
    return Reply(status, body, (JSON_TYPE, *_HEADERS.get(status, ())))
