"""One inference request, from its headers to its reply. Both lanes take these same steps, in this order."""

import asyncio
import logging
import re
from collections.abc import Callable
from time import perf_counter
from typing import TypeVar

from jitney.failures import classify, error_reply, message_of
from jitney.protocols import compression
from jitney.protocols.wire import Decoded, Decoder, Headers, Reply, WireFormat
from jitney.service import Service
from jitney_runtime.datatypes import Tensors
from jitney_runtime.errors import JitneyError, TooLargeError, shorten

# Up to this size, a body is decoded and an answer encoded on the event loop. Larger ones go to a thread.
SMALL_BYTES = 64 * 1024
HUNG_UP = 499

A = TypeVar("A")
R = TypeVar("R")

_is_fit_id = re.compile(rb"[\x20-\x7e]{1,128}").fullmatch

log = logging.getLogger(__name__)


class Call:
    __slots__ = ("_counts", "_decoded", "_headers", "_model", "_service", "_started", "decoder", "id")

    decoder: Decoder

    def __init__(self, service: Service, headers: Headers, model: str) -> None:
        self._started = perf_counter()
        self._service = service
        self._headers = headers
        self.name_model(model)
        self._decoded: Decoded | None = None
        given = headers.get(b"x-request-id")
        self.id = given if given and _is_fit_id(given) else next(service.request_ids)

    def name_model(self, model: str) -> None:
        """For routes that learn it only from the body."""
        self._model = model
        self._counts = self._service.counts.get(model, self._service.unknown_model_counts)

    def admit(self, version: str | None, wire_format: WireFormat) -> None:
        """Refuse what can be refused without the body, which keeps refusals cheap under overload."""
        service = self._service
        engine = service.repository.entry(self._model, version).ready_engine()
        engine.check_room()
        self.decoder = service.decoder(engine, wire_format)

    def check_size(self, body_bytes: int) -> None:
        limit = self._service.settings.max_body_bytes
        if body_bytes > limit:
            raise TooLargeError(f"the body has at least {body_bytes} bytes, and the limit is {limit}")

    def off_the_loop(self, work: Callable[[A], R], argument: A) -> "asyncio.Future[R]":
        return asyncio.get_running_loop().run_in_executor(self._service.pools.get(self._model), work, argument)

    def inflate(self, body: bytes) -> bytes:
        """This and the next two are safe on any thread."""
        return compression.decompress(body, self._headers[b"content-encoding"], self._service.settings.max_body_bytes)

    def decode(self, body: bytes) -> Decoded:
        decoded = self._decoded = self.decoder.decode(body, self._headers)
        return decoded

    def encode(self, answers: list[Tensors]) -> Reply:
        assert self._decoded is not None
        reply = self._decoded.encode(answers)
        accepted = self._headers.get(b"accept-encoding")
        if accepted and (encoding := compression.choose_encoding(accepted, len(reply.body))):
            headers = (*reply.headers, (b"content-encoding", encoding))
            return Reply(reply.status, compression.compress(reply.body, encoding), headers)
        return reply

    def succeed(self, reply: Reply) -> Reply:
        seconds = perf_counter() - self._started
        self._counts.by_outcome["success"] += 1
        self._counts.success_seconds.observe(seconds)
        if self._service.settings.access_log:
            self._log(reply.status, seconds, None)
        return reply

    def fail(self, error: Exception) -> Reply:
        status, outcome = classify(error)
        self._record_failure(status, outcome, error)
        return error_reply(status, message_of(error))

    def abandon(self) -> None:
        self._record_failure(HUNG_UP, "cancelled", None)

    def _record_failure(self, status: int, outcome: str, error: Exception | None) -> None:
        seconds = perf_counter() - self._started
        self._counts.by_outcome[outcome] += 1
        self._counts.failure_seconds.observe(seconds)
        if self._service.settings.access_log or self._service.failure_log.allow():
            self._log(status, seconds, error)

    def _log(self, status: int, seconds: float, error: Exception | None) -> None:
        body_id = self._decoded.id if self._decoded else None
        fields = {
            "request_id": self.id.decode(),
            "id": body_id and shorten(body_id, 128),
            "model": shorten(self._model),
            "status": status,
            "seconds": round(seconds, 6),
            "error": error and message_of(error),
            "failures_not_logged": self._service.failure_log.take_skipped() or None,
        }
        level = logging.ERROR if status == 500 else logging.WARNING if error else logging.INFO
        log.log(level, "request", extra=fields, exc_info=None if isinstance(error, JitneyError) else error)


def is_small(answers: list[Tensors]) -> bool:
    nbytes = 0
    for outputs in answers:
        for array in outputs.values():
            nbytes += array.nbytes
    return nbytes <= 2 * SMALL_BYTES and len(answers) <= 16
