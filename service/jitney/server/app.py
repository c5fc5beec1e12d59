"""The FastAPI application."""

import os
import warnings

from fastapi import FastAPI, Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from jitney import __version__
from jitney.http import oip_routes, repository_routes, task_routes, text_routes
from jitney.http.calls import as_response
from jitney.http.guard import Guard
from jitney.http.openapi import complete_document
from jitney.server.models import open_keeper
from jitney.serving.failures import OUTCOMES, classify, error_reply, message_of
from jitney.serving.service import Service
from jitney.settings import Settings
from jitney.telemetry.metrics import render
from jitney_runtime.core.errors import JitneyError, LoadError, quote

# Going on without one of these would leave a server open that its owner takes for closed, or the other way round.
_REFUSED = {"grpc_port", "tls_cert_file", "tls_key_file", "max_upload_seconds"}
_WITHOUT_EFFECT = {"host", "port", "workers", "max_grpc_calls", "fast_lane", "drain_seconds", "shutdown_seconds"}


def create_app(*models: str | os.PathLike[str], **settings: object) -> FastAPI:
    """Load `models` and return an ordinary FastAPI application that serves them.

    `settings` are `jitney serve`'s flags, spelled with underscores. Raises LoadError if no model loads.
    """
    chosen = Settings(**settings)  # type: ignore[arg-type]
    keeper = open_keeper(models, chosen)
    service = Service(keeper, chosen)
    if given := _REFUSED & settings.keys():
        raise ValueError(f"{min(given)} is a setting of `jitney serve` only, since create_app opens no socket")
    for name in sorted(_WITHOUT_EFFECT & settings.keys()):
        warnings.warn(f"{name} has no effect in create_app: it belongs to whatever runs the application", stacklevel=2)
    keeper.load_all()
    if keeper.entries and not keeper.engines and not chosen.watch:
        raise LoadError("; ".join(str(entry.failure) for entry in keeper.entries))
    return build_app(service)


def build_app(service: Service) -> FastAPI:
    app = FastAPI(
        title="jitney",
        version=__version__,
        redoc_url=None,
        exception_handlers={
            JitneyError: _on_error,
            ClientDisconnect: _on_error,
            Exception: _on_error,
            HTTPException: _on_http_error,
        },
    )
    oip_routes.add_routes(app.router, service)
    repository_routes.add_routes(app.router, service)
    task_routes.add_routes(app.router, service)
    text_routes.add_routes(app.router, service)

    @app.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        text = await render(await service.read_figures(None), OUTCOMES, service.settings.triton_metrics)
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/", include_in_schema=False)
    async def home(request: Request) -> Response:
        root = request.scope.get("root_path")
        return RedirectResponse(f"{root}/docs" if root else "docs")

    app.add_middleware(Guard, service=service, routes=list(app.routes))
    complete_document(app, service)
    return app


async def _on_error(_: Request, error: Exception) -> Response:
    return as_response(error_reply(classify(error).status, message_of(error)))


async def _on_http_error(request: Request, error: HTTPException) -> Response:
    root = request.scope.get("root_path", "")
    message = f"{error.detail}: {request.method} {quote(request.scope['path'])}; {root}/docs lists the routes"
    response = as_response(error_reply(error.status_code, message))
    response.headers.update(error.headers or {})
    return response
