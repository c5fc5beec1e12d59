"""Carries a `Call` through gRPC: one at a time, or many on a stream."""

import asyncio
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from jitney.protocols.grpc_infer import GrpcDecoder, parse
from jitney.protocols.grpc_messages import messages
from jitney.protocols.wire import Decoded, Headers, Reply
from jitney.rpc.contexts import Context, abort, headers_of, read_message, text_of
from jitney.serving.answering import answer, decode, run
from jitney.serving.call import SMALL_BYTES, Call
from jitney.serving.failures import UnauthorizedError
from jitney.serving.service import Service
from jitney.serving.timed_call import call_class

MAX_UNANSWERED_ON_A_STREAM = 256


async def infer(service: Service, _: Any, context: Context) -> bytes:
    headers = headers_of(context)
    call = call_class(service, headers)(service, headers, "")
    try:
        with _recording_failure(call):
            service.keys.check(headers.get(b"authorization"))
            call.hold_body(0)
            decoded = await _decode(call, await read_message(service, context), context)
            reply = call.succeed(await answer(call, decoded))
    except Exception as error:
        await abort(context, error)
    context.set_trailing_metadata([(name.decode(), value.decode()) for name, value in reply.headers])
    return reply.body


async def stream(service: Service, _: Any, context: Context) -> None:
    """Requests enter the queue in the order sent, which sequences need, and are answered in that order."""
    headers = headers_of(context)
    try:
        service.keys.check(headers.get(b"authorization"))
    except UnauthorizedError as error:
        Call(service, headers, "").fail(error)
        await abort(context, error)
    responses: asyncio.Queue[asyncio.Task[bytes] | None] = asyncio.Queue(MAX_UNANSWERED_ON_A_STREAM)

    async def write_responses() -> None:
        while response := await responses.get():
            await context.write(await response)

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(write_responses())
        while isinstance(data := await context.read(), bytes):
            queued = asyncio.Event()
            response = tasks.create_task(_respond(service, headers, data, context, queued))
            del data
            await queued.wait()
            await responses.put(response)
        await responses.put(None)


async def _respond(service: Service, headers: Headers, data: bytes, context: Context, queued: asyncio.Event) -> bytes:
    call = call_class(service, headers)(service, headers, "")
    try:
        with _recording_failure(call):
            try:
                decoded = await _decode(call, data, context)
            finally:
                queued.set()
            del data
            reply: Reply = call.succeed(await answer(call, decoded))
        response = messages.StreamResponse(infer_response=reply.body)
    except Exception as error:
        which = messages.InferResponse(id=call.body_id).SerializeToString()
        response = messages.StreamResponse(error_message=text_of(error), infer_response=which)
    return bytes(response.SerializeToString())


async def _decode(call: Call, data: bytes, context: Context) -> Decoded:
    message = await run(call, partial(parse, messages.InferRequest), data, len(data) > SMALL_BYTES)
    call.model, call.body_id = message.model_name, message.id or None
    call.admit(message.model_version or None, GrpcDecoder)
    call.hold_body(len(data))
    decoded = await decode(call, message, len(data))
    if (left := context.time_remaining()) is not None:
        request = decoded.requests[0]
        request.timeout = min(left, request.timeout or math.inf)
    return decoded


@contextmanager
def _recording_failure(call: Call) -> Iterator[None]:
    try:
        yield
    except asyncio.CancelledError:
        call.abandon()
        raise
    except Exception as error:
        call.fail(error)
        raise
