"""One inference request, from its headers to its reply. Both lanes and gRPC take these same steps, in this order."""

import asyncio
import logging
import re
from collections.abc import Callable
from time import monotonic
from typing import Any, TypeVar

from jitney.protocols import compression
from jitney.protocols.wire import Decoded, Decoder, Headers, Reply, WireFormat
from jitney.serving.failures import classify, error_reply, message_of
from jitney.serving.service import Service
from jitney_runtime.batching.engine import Engine
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.errors import JitneyError, OverloadedError, TooLargeError, shorten

# Up to this size, a body is decoded and an answer encoded on the event loop. Larger ones go to a thread.
SMALL_BYTES = 64 * 1024
HUGE_BYTES = 8 * 2**20  # bodies past this take turns on one thread
HUNG_UP = 499

A = TypeVar("A")
R = TypeVar("R")

_is_fit_id = re.compile(rb"[\x20-\x7e]{1,128}").fullmatch

log = logging.getLogger(__name__)


class Call:
    """It ends with exactly one of `succeed`, `fail` and `abandon`, and until then keeps its engine open."""

    __slots__ = (
        *("_answers", "_body_bytes", "_counts", "_decoded", "_engine", "_headers", "_service", "_shadow", "_started"),
        *("_version", "_wire_format", "body_id", "decoder", "id", "model"),
    )

    decoder: Decoder

    def __init__(self, service: Service, headers: Headers, model: str) -> None:
        """Routes that learn the model only from the body set `model` later."""
        self._started = monotonic()
        self._service = service
        self._headers = headers
        self.model = model
        self._counts = service.unknown_model_counts
        self._engine: Engine | None = None
        self._body_bytes = 0
        self.body_id: str | None = None
        given = headers.get(b"x-request-id")
        self.id = given if given and _is_fit_id(given) else next(service.request_ids)

    def admit(self, version: str | None, wire_format: WireFormat) -> None:
        """Choose a version, and refuse what can be refused without the body, which keeps refusals cheap."""
        versions = self._service.repository.versions(self.model)
        entry = versions.for_request(version)
        self._counts, self._version, self._wire_format = entry.requests, version, wire_format
        self._shadow = versions.shadow if version is None else None
        engine = entry.engine or entry.ready_engine()
        engine.check_room()
        self._pin(engine)

    def _pin(self, engine: Engine) -> None:
        self.decoder = self._service.decoder(engine, self._wire_format)
        self._engine = engine
        engine.callers += 1

    def follow_sequence(self) -> bool:
        """Move to the engine that has this sequence's state, if a roll-out left it elsewhere. Then decode again."""
        request, repository = self._decoded.requests[0], self._service.repository
        for engine in repository.with_sequences(self.model, self._version):
            assert self._engine is not None and self._engine.sequences is not None and engine.sequences is not None
            if engine is self._engine or request.sequence_id is None or not engine.sequences.holds(request.sequence_id):
                continue
            if request.sequence_start:
                engine.sequences.forget(request.sequence_id)
            elif not self._engine.sequences.holds(request.sequence_id):
                self._engine.callers -= 1
                self._pin(engine)
                return True
        return False

    def check_size(self, body_bytes: int) -> None:
        limit = self._service.max_body_bytes
        if body_bytes > limit:
            raise TooLargeError(f"the body has at least {body_bytes} bytes, and the limit is {limit}")

    def hold_body(self, body_bytes: int) -> None:
        """Count the bytes read so far against the server's total. A body that is alone always fits."""
        service = self._service
        others, limit = service.body_bytes - self._body_bytes, service.settings.max_total_body_bytes
        if others and others + body_bytes > limit:
            raise OverloadedError(f"the server is reading too many bodies: their limit is {limit} bytes in all")
        service.body_bytes, self._body_bytes = others + body_bytes, body_bytes

    def release_body(self) -> None:
        self._service.body_bytes -= self._body_bytes
        self._body_bytes = 0

    def off_the_loop(self, work: Callable[[A], R], argument: A) -> "asyncio.Future[R]":
        service, engine = self._service, self._engine
        is_huge = self._body_bytes > HUGE_BYTES and not (engine and self.decoder.is_slow)
        pool = service.huge_body_pool if is_huge else service.pool(engine) if engine else None
        return asyncio.get_running_loop().run_in_executor(pool, work, argument)

    def inflate(self, body: bytes) -> bytes:
        """This and the next two are safe on any thread."""
        return compression.decompress(body, self._headers[b"content-encoding"], self._service.max_body_bytes)

    def decode(self, body: Any) -> Decoded:
        decoded = self._decoded = self.decoder.decode(body, self._headers)
        self.body_id = decoded.id
        return decoded

    def encode(self, answers: list[Tensors]) -> Reply:
        self._answers = answers
        reply = self._decoded.encode(answers)
        accepted = self._headers.get(b"accept-encoding")
        if accepted and (encoding := compression.choose_encoding(accepted, len(reply.body))):
            headers = (*reply.headers, (b"content-encoding", encoding))
            return Reply(reply.status, compression.compress(reply.body, encoding), headers)
        return reply

    def succeed(self, reply: Reply) -> Reply:
        if self._shadow is not None:
            self._shadow.offer(self._decoded.engine, self._decoded.requests, self._answers)
        seconds = self._end("success")
        self._counts.success_seconds.observe(seconds)
        if self._service.logs_access:
            self._log(reply.status, seconds, None)
        return reply

    def fail(self, error: Exception) -> Reply:
        status, outcome, _ = classify(error)
        self._record_failure(status, outcome, error)
        return error_reply(status, message_of(error))

    def abandon(self) -> None:
        self._record_failure(HUNG_UP, "cancelled", None)

    def _record_failure(self, status: int, outcome: str, error: Exception | None) -> None:
        if self._counts is self._service.unknown_model_counts and self.model in self._service.repository.models:
            self._counts = self._service.repository.entry(self.model).requests  # it failed before it had a version
        seconds = self._end(outcome)
        self._counts.failure_seconds.observe(seconds)
        if self._service.logs_access or self._service.failure_log.allow():
            self._log(status, seconds, error)

    def _end(self, outcome: str) -> float:
        self._counts.by_outcome[outcome] += 1
        if self._engine is not None:
            self._engine.callers -= 1
        if self._body_bytes:
            self.release_body()
        return monotonic() - self._started

    def _log(self, status: int, seconds: float, error: Exception | None) -> None:
        fields = {
            "request_id": self.id.decode(),
            "id": self.body_id and shorten(self.body_id, 128),
            "model": shorten(self.model),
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
