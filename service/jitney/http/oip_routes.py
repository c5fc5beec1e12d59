"""The Open Inference Protocol's routes, and those of Triton's extensions."""

from functools import partial
from typing import Any

import orjson
from fastapi import APIRouter, Request, Response

from jitney.http import openapi
from jitney.http.calls import serve_call
from jitney.protocols.open_inference import metadata
from jitney.protocols.open_inference.oip import OipDecoder
from jitney.serving import management
from jitney.serving.service import Service
from jitney_runtime.core.errors import JitneyError
from jitney_runtime.core.turns import in_turns


def add_routes(router: APIRouter, service: Service) -> None:
    model_route = partial(openapi.versioned_route, router, "/v2")

    @model_route("POST", "/infer", openapi_extra=openapi.INFER_BODY, responses=openapi.INFER_RESPONSES)
    async def infer(model: str, request: Request) -> Response:
        return await serve_call(service, request, OipDecoder)

    @router.get("/v2")
    async def server_metadata() -> metadata.ServerMetadata:
        return management.SERVER

    @router.get("/v2/health/live", responses=openapi.ERRORS)
    async def server_live() -> dict[str, bool]:
        management.check_live(service)
        return {"live": True}

    @router.get("/v2/health/ready", responses=openapi.ERRORS)
    async def server_ready() -> dict[str, bool]:
        management.check_ready(service)
        return {"ready": True}

    @router.get("/v2/models/stats", response_model=dict[str, Any])
    async def all_statistics() -> Response:
        models = (await management.statistics(service, None, None))["model_stats"]
        parts = [orjson.dumps(each) async for each in in_turns(models)]
        return Response(b'{"model_stats":[%b]}' % b",".join(parts), media_type="application/json")

    @model_route("GET", "")
    async def model_metadata(model: str, request: Request) -> metadata.ModelMetadata:
        return management.model_metadata(service, model, request.path_params.get("version"))

    @model_route("GET", "/ready")
    async def model_ready(model: str, request: Request) -> dict[str, str | bool]:
        try:
            management.check_model_ready(service, model, request.path_params.get("version"))
        except JitneyError as error:
            # A probe needs no key, but the reason may name files.
            has_key = service.keys.allow(dict(request.headers.raw).get(b"authorization"))
            raise error if has_key else type(error)("the model is not ready") from None
        return {"name": model, "ready": True}

    @model_route("GET", "/config")
    async def model_config(model: str, request: Request) -> dict[str, Any]:
        return management.model_config(service, model, request.path_params.get("version"))

    @model_route("GET", "/stats")
    async def model_statistics(model: str, request: Request) -> dict[str, Any]:
        return await management.statistics(service, model, request.path_params.get("version"))
