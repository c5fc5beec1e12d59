"""The Open Inference Protocol's routes, and those of Triton's extensions."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response

from jitney import __version__
from jitney.protocols import metadata
from jitney.protocols.oip import OipDecoder
from jitney.routes import openapi
from jitney.routes.calls import serve_call
from jitney.routes.versions import versioned_route
from jitney.service import Service
from jitney_runtime.engine import Engine
from jitney_runtime.errors import NotReadyError, quote_all


def add_routes(router: APIRouter, service: Service) -> None:
    model_route = partial(versioned_route, router, "/v2")

    def engine_of(model: str, request: Request) -> Engine:
        return service.repository.entry(model, request.path_params.get("version")).ready_engine()

    def statistics_of(engine: Engine) -> dict[str, Any]:
        counts = service.counts[engine.report.name]
        return metadata.model_statistics(engine.report, engine.stats, counts.success_seconds, counts.failure_seconds)

    @model_route("POST", "/infer", openapi_extra=openapi.INFER_BODY, responses=openapi.INFER_RESPONSES)
    async def infer(model: str, request: Request) -> Response:
        return await serve_call(service, request, OipDecoder)

    @router.get("/v2")
    async def server_metadata() -> metadata.ServerMetadata:
        return metadata.ServerMetadata(name="jitney", version=__version__, extensions=metadata.EXTENSIONS)

    @router.get("/v2/health/live", responses=openapi.ERRORS)
    async def server_live() -> dict[str, bool]:
        if broken := [engine.report.name for engine in service.repository.engines if engine.fault]:
            raise NotReadyError(
                f"the server needs a restart, because {quote_all(broken)} failed; its log has the cause"
            )
        return {"live": True}

    @router.get("/v2/health/ready", responses=openapi.ERRORS)
    async def server_ready() -> dict[str, bool]:
        if service.draining:
            raise NotReadyError("the server is shutting down")
        if waiting := [name for name, entry in service.repository.entries.items() if entry.state != "ready"]:
            raise NotReadyError(f"not every model is ready: {quote_all(waiting)}")
        return {"ready": True}

    @router.get("/v2/models/stats")
    async def all_statistics() -> dict[str, Any]:
        entries = service.repository.entries.values()
        return {"model_stats": [statistics_of(entry.engine) for entry in entries if entry.engine]}

    @model_route("GET", "")
    async def model_metadata(model: str, request: Request) -> metadata.ModelMetadata:
        return metadata.model_metadata(engine_of(model, request).report)

    @model_route("GET", "/ready")
    async def model_ready(model: str, request: Request) -> dict[str, str | bool]:
        if engine_of(model, request).fault:
            raise NotReadyError("the model has failed, and needs a restart")
        return {"name": model, "ready": True}

    @model_route("GET", "/config")
    async def model_config(model: str, request: Request) -> dict[str, Any]:
        return metadata.model_config(engine_of(model, request).report)

    @model_route("GET", "/stats")
    async def model_statistics(model: str, request: Request) -> dict[str, Any]:
        return {"model_stats": [statistics_of(engine_of(model, request))]}
