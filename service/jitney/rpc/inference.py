"""Carries a `Call` through gRPC: one at a time, or many on a stream."""

import asyncio
import math
from collections.abc import Sequence
from functools import partial
from time import monotonic
from typing import Any

from jitney.protocols.open_inference.grpc_infer import GrpcDecoder, parse
from jitney.protocols.wire import Headers, Reply
from jitney.rpc.contexts import Context, abort, headers_of, read_message, reading, text_of
from jitney.serving.call import Call, count_refusal
from jitney.serving.failures import UnauthorizedError
from jitney.serving.groups import Gatherer, Group, Kind, kind_of
from jitney.serving.routes import Route, Target
from jitney.serving.service import Service
from jitney.serving.sizes import SMALL_BYTES
from jitney_runtime.core.errors import ExpiredError, JitneyError
from jitney_runtime.core.footprint import LITTLE_BYTES
from jitney_runtime.core.messages import messages

MAX_UNANSWERED_ON_A_STREAM = 256


def _find_target(message: bytes) -> Target:
    head = parse(messages.InferHead, message)
    return Target(head.model_name, head.model_version or None, head.id or None)


_ROUTE = Route(GrpcDecoder, _find_target)


class _Caller:
    """One unary call, which may travel in a group."""

    __slots__ = ("call", "group", "headers", "reply")

    def __init__(self, headers: Headers) -> None:
        self.headers = headers
        self.reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self.call: Call | None = None
        self.group: Group[_Caller] | None = None

    def abandon(self) -> None:
        if self.group is not None:
            self.group.abandon(self)
        elif self.call is not None:
            self.call.abandon()

    def respond(self, reply: Reply) -> None:
        self.group = None
        if not self.reply.cancelled():
            self.reply.set_result(reply)


class Unary:
    """Answers ModelInfer. To a group, it is the carrier."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._gather = Gatherer(service, self).add

    async def infer(self, _: Any, context: Context) -> bytes:
        caller = _Caller(await _checked_headers(self._service, context))
        call = self.open_call(caller)
        try:
            message = await read_message(self._service, context) if call.admit() else None
        except JitneyError as error:
            call.refuse(error)
        except asyncio.CancelledError:
            call.abandon()
            raise
        else:
            if message is not None:
                self._start(caller, message, context)
        return await self._reply(caller, context)

    def _start(self, caller: _Caller, message: bytes, context: Context) -> None:
        assert caller.call is not None
        left = context.time_remaining()
        if left is None and (kind := self._kind_of(message, caller.headers)):
            caller.call, caller.group = None, self._gather(kind, caller, message)
            return
        caller.call.deadline = math.inf if left is None else monotonic() + left
        caller.call.run(message)

    def _kind_of(self, message: bytes, headers: Headers) -> Kind | None:
        if len(message) > SMALL_BYTES:
            return None
        try:
            target = _find_target(message)
        except JitneyError:
            return None
        return None if target.body_id else kind_of(self._service, Route(GrpcDecoder, target), headers, len(message))

    async def _reply(self, caller: _Caller, context: Context) -> bytes:
        try:
            reply = await caller.reply
        except asyncio.CancelledError:
            caller.abandon()
            raise
        if len(reply.body) > LITTLE_BYTES:
            context.add_done_callback(lambda _: caller.abandon())  # once the reply has left
        if caller.call is not None and caller.call.error is not None:
            await abort(context, caller.call.error)
        if reply.headers:
            context.set_trailing_metadata([(name.decode(), value.decode()) for name, value in reply.headers])
        return reply.body

    def open_call(self, caller: _Caller) -> Call:
        caller.group, caller.call = None, Call(self._service, _ROUTE, caller.headers, caller.respond)
        return caller.call

    def answer(self, callers: Sequence[_Caller], bodies: Sequence[bytes], headers: Any) -> None:
        for caller, body in zip(callers, bodies, strict=True):
            caller.respond(Reply(200, body, headers))


async def stream(service: Service, _: Any, context: Context) -> None:
    """Requests enter the queue in the order sent, which sequences need, and are answered in that order."""
    headers = await _checked_headers(service, context)
    try:
        with reading(service):
            await _serve_stream(service, headers, context)
    except JitneyError as error:
        await abort(context, error)


async def _serve_stream(service: Service, headers: Headers, context: Context) -> None:
    limit = service.settings.max_upload_seconds
    unanswered: set[Call] = set()
    in_order: asyncio.Queue[tuple[Call, asyncio.Future[Reply]] | None] = asyncio.Queue(MAX_UNANSWERED_ON_A_STREAM)

    async def write_responses() -> None:
        while found := await in_order.get():
            call, reply = found
            response = _on_a_stream(call, await asyncio.shield(reply))
            del found, reply
            async with asyncio.timeout(limit):
                await context.write(response)
            unanswered.discard(call)
            call.abandon()
            del call, response

    try:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(write_responses())
            while isinstance(data := await context.read(), bytes):
                call, reply = _open_call(service, headers, context)
                unanswered.add(call)
                queued = asyncio.Event()
                call.on_queued = queued.set
                reply.add_done_callback(partial(_set, queued))
                if call.admit():
                    call.run(data)
                del data
                await queued.wait()
                await in_order.put((call, reply))
                del call, reply
            await in_order.put(None)
    except* TimeoutError:
        raise ExpiredError(f"the stream's replies were not read for {limit:g} s") from None
    finally:
        for each in unanswered:
            each.abandon()


async def _checked_headers(service: Service, context: Context) -> Headers:
    headers = headers_of(context)
    try:
        service.keys.check(headers.get(b"authorization"))
    except UnauthorizedError as error:
        count_refusal(service, headers, error)
        await abort(context, error)
    return headers


def _open_call(service: Service, headers: Headers, context: Context) -> tuple[Call, "asyncio.Future[Reply]"]:
    reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
    call = Call(service, _ROUTE, headers, reply.set_result)
    if (left := context.time_remaining()) is not None:
        call.deadline = monotonic() + left
    return call, reply


def _set(event: asyncio.Event, _: object) -> None:
    event.set()


def _on_a_stream(call: Call, reply: Reply) -> bytes:
    if call.error is None:
        return bytes(messages.StreamResponse(infer_response=reply.body).SerializeToString())
    which = messages.InferResponse(id=call.body_id).SerializeToString()
    return bytes(messages.StreamResponse(error_message=text_of(call.error), infer_response=which).SerializeToString())
