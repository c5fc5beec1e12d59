"""Carries a `Call` through FastAPI: the lane for every request that the fast one leaves."""

import asyncio
from collections.abc import Callable

from fastapi import Request, Response
from starlette.requests import ClientDisconnect

from jitney.protocols.wire import QUERY, Reply, WireFormat
from jitney.serving.answering import answer, decode, run
from jitney.serving.call import HUGE_BYTES, HUNG_UP, SMALL_BYTES, Call
from jitney.serving.service import Service
from jitney.serving.timed_call import call_class


async def serve_call(
    service: Service, request: Request, wire_format: WireFormat, model_in_body: Callable[[bytes], str] | None = None
) -> Response:
    """The model is named in the path, unless `model_in_body` is there to find it."""
    headers = {**dict(request.headers.raw), QUERY: request.scope["query_string"]}
    call = call_class(service, headers)(service, headers, request.path_params.get("model", ""))
    try:
        if model_in_body is None:
            call.admit(request.path_params.get("version"), wire_format)
        call.check_size(int(request.headers.get("content-length", 0)))
        body = await _read_body(call, request)
        if b"content-encoding" in headers:
            body = await call.off_the_loop(call.inflate, body)
            call.hold_body(len(body))
        if model_in_body is not None:
            call.model = await run(call, model_in_body, body, len(body) > SMALL_BYTES)
            call.admit(None, wire_format)
        answering = asyncio.create_task(_answer(call, body))
        del body
        reply = call.succeed(await _unless_hung_up(answering, request))
    except ClientDisconnect:
        call.abandon()
        return Response(status_code=HUNG_UP)
    except asyncio.CancelledError:
        call.abandon()
        raise
    except Exception as error:
        reply = call.fail(error)
    return as_response(reply, call.id)


def as_response(reply: Reply, request_id: bytes | None = None) -> Response:
    response = Response(reply.body, reply.status)
    response.raw_headers += (*reply.headers, (b"x-request-id", request_id)) if request_id else reply.headers
    return response


async def _read_body(call: Call, request: Request) -> bytes:
    chunks, size = [], 0
    async for chunk in request.stream():
        chunks.append(chunk)
        call.check_size(size := size + len(chunk))
        call.hold_body(size)
    return await run(call, b"".join, chunks, size > HUGE_BYTES)


async def _answer(call: Call, body: bytes) -> Reply:
    decoded = await decode(call, body, len(body))
    del body  # or it would sit in the queue beside its tensors
    return await answer(call, decoded)


async def _unless_hung_up(answering: "asyncio.Task[Reply]", request: Request) -> Reply:
    # Once the body has been read, the only message left is the disconnect.
    hanging_up = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait((answering, hanging_up), return_when=asyncio.FIRST_COMPLETED)
        if not answering.done():
            raise ClientDisconnect
        return answering.result()
    finally:
        answering.cancel()
        hanging_up.cancel()
