"""Carries a `Call` through FastAPI: the lane for every request that the fast one leaves."""

import asyncio

from fastapi import Request, Response
from starlette.requests import ClientDisconnect

from jitney.call import HUNG_UP, SMALL_BYTES, Call, is_small
from jitney.protocols.wire import Reply, WireFormat
from jitney.service import Service


async def serve_call(
    service: Service, request: Request, model: str, version: str | None, wire_format: WireFormat
) -> Response:
    call = Call(service, model, dict(request.headers.raw))
    try:
        call.admit(version, int(request.headers.get("content-length", 0)))
        body = await _read_body(call, request)
        is_large = len(body) > SMALL_BYTES or "content-encoding" in request.headers
        answering = asyncio.create_task(_answer(call, body, wire_format, is_large))
        del body
        reply = call.succeed(await _unless_hung_up(answering, request))
    except ClientDisconnect:
        call.abandon()
        return Response(status_code=HUNG_UP)
    except Exception as error:
        reply = call.fail(error)
    return as_response(reply._replace(headers=(*reply.headers, (b"x-request-id", call.id))))


def as_response(reply: Reply) -> Response:
    response = Response(reply.body, reply.status)
    response.raw_headers += reply.headers
    return response


async def _read_body(call: Call, request: Request) -> bytes:
    chunks, size = [], 0
    async for chunk in request.stream():
        chunks.append(chunk)
        call.check_size(size := size + len(chunk))
    return b"".join(chunks)


async def _answer(call: Call, body: bytes, wire_format: WireFormat, is_large: bool) -> Reply:
    request = await asyncio.to_thread(call.decode, body, wire_format) if is_large else call.decode(body, wire_format)
    del body  # or it would sit in the queue beside its tensors
    outputs = await call.engine.infer(request)
    return call.encode(outputs) if is_small(outputs) else await asyncio.to_thread(call.encode, outputs)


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
