"""Triton's routes for listing, loading and unloading models."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import msgspec
from fastapi import APIRouter, Request
from starlette.requests import ClientDisconnect

from jitney.http import openapi
from jitney.http.connection import refusal_of
from jitney.protocols.json_text.json_body import read_envelope
from jitney.protocols.open_inference.metadata import IndexEntry, IndexRequest, LoadRequest
from jitney.serving import management
from jitney.serving.call import count_refusal
from jitney.serving.service import Service
from jitney_runtime.core.errors import JitneyError, TooLargeError

MAX_BODY_BYTES = 2**16

T = TypeVar("T")


def add_routes(router: APIRouter, service: Service) -> None:
    @contextmanager
    def counting_refusals(request: Request) -> Iterator[None]:
        """Of the key and the body. A load that fails has a metric of its own."""
        try:
            yield
        except (JitneyError, ClientDisconnect) as error:
            if refusal := error if isinstance(error, JitneyError) else refusal_of(request):
                count_refusal(service, dict(request.headers.raw), refusal)
            raise

    async def read(request: Request, kind: type[T]) -> T:
        body = b""
        async for chunk in request.stream():
            if len(body := body + chunk) > MAX_BODY_BYTES:
                raise TooLargeError(f"this route's body is limited to {MAX_BODY_BYTES} bytes")
        return read_envelope(body.strip() or b"{}", msgspec.json.Decoder(kind), service.settings)

    async def admin_parameters(request: Request) -> dict[str, object]:
        with counting_refusals(request):
            service.keys.check_admin(dict(request.headers.raw).get(b"authorization"))
            return (await read(request, LoadRequest)).parameters or {}

    @router.post("/v2/repository/index", responses=openapi.ERRORS, openapi_extra=openapi.INDEX_BODY)
    async def index(request: Request) -> list[IndexEntry]:
        with counting_refusals(request):
            asked = await read(request, IndexRequest)
        return await management.index(service, asked.ready)

    @router.post("/v2/repository/models/{model}/load", responses=openapi.ERRORS)
    async def load(model: str, request: Request) -> dict[str, str]:
        """Load or reload a model as its files are now. It needs the admin key."""
        await management.load(service, model, await admin_parameters(request))
        return {}

    @router.post("/v2/repository/models/{model}/unload", responses=openapi.ERRORS)
    async def unload(model: str, request: Request) -> dict[str, str]:
        """Requests already accepted are still answered. It needs the admin key."""
        await management.unload(service, model, (await admin_parameters(request)).get("unload_dependents") is True)
        return {}
