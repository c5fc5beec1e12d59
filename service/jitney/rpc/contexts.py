"""Reading from a gRPC call, and failing one."""

import asyncio
from contextlib import suppress
from typing import Any, NoReturn

import grpc

from jitney.protocols.wire import Headers
from jitney.serving.failures import SlowUploadError, classify, message_of
from jitney.serving.service import Service
from jitney_runtime.core.errors import InvalidRequestError, shorten

Context = Any  # grpc.aio.ServicerContext


def headers_of(context: Context) -> Headers:
    metadata = context.invocation_metadata()
    return {key.encode(): value.encode(errors="replace") for key, value in metadata if isinstance(value, str)}


async def read_message(service: Service, context: Context) -> bytes:
    limit = service.settings.max_upload_seconds
    try:
        async with asyncio.timeout(limit):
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
