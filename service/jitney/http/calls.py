"""Carries a `Call` through FastAPI: the lane for every request that the fast one leaves."""

import asyncio
from collections.abc import Callable

from fastapi import Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from jitney.http.connection import PIECE_BYTES, refusal_of
from jitney.protocols.wire import QUERY, Headers, Reply, WireFormat
from jitney.serving.call import HUNG_UP, Call
from jitney.serving.routes import Route, Target
from jitney.serving.service import Service
from jitney_runtime.core.footprint import LITTLE_BYTES


async def serve_call(
    service: Service, request: Request, wire_format: WireFormat, find_target: Callable[[bytes], Target] | None = None
) -> Response:
    """The model is named in the path, unless `find_target` is there to read it from the body."""
    target = find_target or Target(request.path_params["model"], request.path_params.get("version"))
    return await serve_route(service, request, Route(wire_format, target))


def headers_of(request: Request) -> Headers:
    return {**dict(request.headers.raw), QUERY: request.scope["query_string"]}


async def serve_route(service: Service, request: Request, route: Route) -> Response:
    reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
    call = Call(service, route, headers_of(request), reply.set_result)
    try:
        if call.admit(int(request.headers.get("content-length", 0))) and await _read_body(call, request):
            call.run()
            await _unless_hung_up(reply, request)
    except ClientDisconnect:
        if refusal := refusal_of(request):
            call.refuse(refusal)
    except BaseException:
        call.abandon()
        raise
    if reply.done() and len(reply.result().body) > LITTLE_BYTES:
        return _InPieces(as_response(reply.result(), call.id), call)
    call.abandon()
    return as_response(reply.result(), call.id) if reply.done() else Response(status_code=HUNG_UP)


class _InPieces(Response):
    """Each piece waits until the caller has read the last, so the reply is in the budget for as long as it is kept."""

    def __init__(self, whole: Response, call: Call) -> None:
        super().__init__(whole.body, whole.status_code)
        self.raw_headers, self._call = whole.raw_headers, call

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
            for stop in range(PIECE_BYTES, len(self.body) + PIECE_BYTES, PIECE_BYTES):
                piece = self.body[stop - PIECE_BYTES : stop]
                await send({"type": "http.response.body", "body": piece, "more_body": stop < len(self.body)})
        finally:
            self._call.abandon()


def as_response(reply: Reply, request_id: bytes | None = None) -> Response:
    response = Response(reply.body, reply.status)
    response.raw_headers += (*reply.headers, (b"x-request-id", request_id)) if request_id else reply.headers
    return response


async def _read_body(call: Call, request: Request) -> bool:
    async for chunk in request.stream():
        if not call.receive(chunk):
            return False
    return True


async def _unless_hung_up(reply: "asyncio.Future[Reply]", request: Request) -> None:
    # Once the body has been read, the only message left is the disconnect.
    hanging_up = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait((reply, hanging_up), return_when=asyncio.FIRST_COMPLETED)
    finally:
        hanging_up.cancel()
