"""A call that notes where its time goes, for spans and Server-Timing. Other calls pay nothing for this."""

from time import monotonic
from typing import Any

from jitney.protocols.wire import Decoded, Headers, Reply
from jitney.serving.call import Call
from jitney.serving.service import Service
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.errors import shorten
from jitney_runtime.core.request import Interval

ASKS_FOR_TIMING = b"x-server-timing"
# A request of many items has a queue and a run for each.
MAX_SPANS = 64


def call_class(service: Service, headers: Headers) -> type[Call]:
    return TimedCall if service.tracer or ASKS_FOR_TIMING in headers else Call


class TimedCall(Call):
    __slots__ = ("_timeline",)

    def __init__(self, service: Service, headers: Headers, model: str) -> None:
        super().__init__(service, headers, model)
        self._timeline: list[Interval] = []

    def decode(self, body: Any) -> Decoded:
        started = monotonic()
        try:
            decoded = super().decode(body)
        finally:
            self._timeline.append(Interval("decode", started, monotonic(), {}))
        for request in decoded.requests:
            request.timeline = self._timeline
        return decoded

    def encode(self, answers: list[Tensors]) -> Reply:
        started = monotonic()
        reply = super().encode(answers)
        self._timeline.append(Interval("encode", started, monotonic(), {}))
        return reply

    def succeed(self, reply: Reply) -> Reply:
        self._trace("success")
        if ASKS_FOR_TIMING in self._headers:
            seconds = {name: self._covered(name) for name in ("decode", "queue", "run", "encode")}
            seconds["total"] = monotonic() - self._started
            timing = ", ".join(f"{name};dur={each * 1000:.3f}" for name, each in seconds.items())
            reply = Reply(reply.status, reply.body, (*reply.headers, (b"server-timing", timing.encode())))
        return super().succeed(reply)

    def _record_failure(self, status: int, outcome: str, error: Exception | None) -> None:
        self._trace(outcome)
        super()._record_failure(status, outcome, error)

    def _trace(self, outcome: str) -> None:
        if tracer := self._service.tracer:
            facts: dict[str, str | int] = {"model": shorten(self.model), "request_id": self.id.decode()}
            facts |= {"version": self._engine.report.version} if self._engine else {}
            whole = Interval("infer", self._started, monotonic(), facts)
            tracer.record(whole, self._timeline[:MAX_SPANS], self._headers, None if outcome == "success" else outcome)

    def _covered(self, name: str) -> float:
        """Intervals that overlap, as those of a pipeline's steps may, count once."""
        total, reached = 0.0, 0.0
        for start, stop in sorted((each.start, each.stop) for each in self._timeline if each.name == name):
            total, reached = total + max(0, stop - max(start, reached)), max(reached, stop)
        return total
