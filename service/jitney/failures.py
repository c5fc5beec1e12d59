"""The one table from errors to HTTP statuses and to outcomes in the metrics."""

from functools import cache, lru_cache

import orjson

from jitney.protocols.compression import UnknownEncodingError
from jitney.protocols.wire import JSON_TYPE, Reply
from jitney_runtime import errors

# A subclass comes before its base.
_TABLE: tuple[tuple[type[Exception], int, str], ...] = (
    (errors.OverloadedError, 503, "overloaded"),
    (errors.ExpiredError, 503, "expired"),
    (errors.NotReadyError, 503, "unavailable"),
    (errors.NotFoundError, 404, "not_found"),
    (errors.TooLargeError, 413, "invalid"),
    (UnknownEncodingError, 415, "invalid"),
    (errors.InvalidRequestError, 400, "invalid"),
    (Exception, 500, "error"),
)
OUTCOMES = ("success", "cancelled", *dict.fromkeys(outcome for _, _, outcome in _TABLE))


def classify(error: Exception) -> tuple[int, str]:
    kind: type = type(error)
    return _classify(kind)


# Under overload, refusals outnumber answers and their cost comes out of the model's time. So they are cached.
@cache
def _classify(kind: type) -> tuple[int, str]:
    return next((status, outcome) for known, status, outcome in _TABLE if issubclass(kind, known))


def message_of(error: Exception) -> str:
    # An unforeseen exception's text could hold anything.
    return str(error) if isinstance(error, errors.JitneyError) else "internal error; the server's log has the cause"


@lru_cache(maxsize=64)
def error_reply(status: int, message: str) -> Reply:
    body = orjson.dumps({"error": message.encode(errors="replace").decode()})
    return Reply(status, body, (JSON_TYPE, (b"retry-after", b"1")) if status == 503 else (JSON_TYPE,))
