"""Carries a `Call` through gRPC: one at a time, or many on a stream."""

import asyncio
from functools import partial
from time import monotonic
from typing import Any

from jitney.protocols.grpc_infer import GrpcDecoder, parse
from jitney.protocols.wire import Headers, Reply
from jitney.rpc.contexts import Context, abort, headers_of, read_message, text_of
from jitney.serving.call import Call, Route, Target, count_refusal
from jitney.serving.failures import UnauthorizedError
from jitney.serving.service import Service
from jitney_runtime.core.errors import JitneyError
from jitney_runtime.core.messages import messages

MAX_UNANSWERED_ON_A_STREAM = 256


def _find_target(message: bytes) -> Target:
    head = parse(messages.InferHead, message)
    return Target(head.model_name, head.model_version or None, head.id or None)


_ROUTE = Route(GrpcDecoder, _find_target)


async def infer(service: Service, _: Any, context: Context) -> bytes:
    call, reply = _open_call(service, await _checked_headers(service, context), context)
    try:
        if call.admit():
            call.run(await read_message(service, context))
        await asyncio.shield(reply)
    except JitneyError as error:
        call.refuse(error)
    finally:
        call.abandon()
    if call.error is not None:
        await abort(context, call.error)
    context.set_trailing_metadata([(name.decode(), value.decode()) for name, value in reply.result().headers])
    return reply.result().body


async def stream(service: Service, _: Any, context: Context) -> None:
    """Requests enter the queue in the order sent, which sequences need, and are answered in that order."""
    headers = await _checked_headers(service, context)
    unanswered: set[Call] = set()
    in_order: asyncio.Queue[tuple[Call, asyncio.Future[Reply]] | None] = asyncio.Queue(MAX_UNANSWERED_ON_A_STREAM)

    async def write_responses() -> None:
        while found := await in_order.get():
            call, reply = found
            response = _on_a_stream(call, await asyncio.shield(reply))
            unanswered.discard(call)
            del found, call, reply
            await context.write(response)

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
