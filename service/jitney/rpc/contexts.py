"""Reading from a gRPC call, and failing one."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import grpc

from jitney.protocols.wire import Headers
from jitney.serving.failures import SlowUploadError, classify, message_of
from jitney.serving.service import Service
from jitney_runtime.core.errors import InvalidRequestError, OverloadedError, shorten

Context = Any  # grpc.aio.ServicerContext


def headers_of(context: Context) -> Headers:
    metadata = context.invocation_metadata()
    return {key.encode(): value.encode(errors="replace") for key, value in metadata if isinstance(value, str)}


@contextmanager
def reading(service: Service, spare: int = 0) -> Iterator[None]:
    """grpc tells a message's size only once it has it all, so those on their way in are bounded by their number."""
    limit = service.settings.max_grpc_calls
    if service.grpc_reads >= limit + spare:
        raise OverloadedError(f"too many gRPC calls are being read: their limit is {limit}")
    service.grpc_reads += 1
    try:
        yield
    finally:
        service.grpc_reads -= 1


async def read_message(service: Service, context: Context, spare: int = 0) -> bytes:
    limit = service.settings.max_upload_seconds
    try:
        async with asyncio.timeout(limit):
            with reading(service, spare):
                data: bytes = await context.read()
    except TimeoutError:
        raise SlowUploadError(f"the request did not arrive within the limit of {limit:g} s") from None
    if not isinstance(data, bytes):
        raise InvalidRequestError("the call ended with no request")
    return data


def text_of(error: Exception) -> str:
    # It travels in a header, whose size clients limit.
    return shorten(message_of(error), 600).encode(errors="replace").decode()


async def abort(context: Context, error: Exception) -> NoReturn:
    with suppress(grpc.aio.InternalError):  # the call has already ended
        await context.abort(grpc.StatusCode[classify(error).grpc_code], text_of(error))
    raise asyncio.CancelledError
