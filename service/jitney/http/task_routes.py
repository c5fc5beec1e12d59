"""The routes that take rows, text and pictures: TensorFlow Serving's, MLflow's and SageMaker's."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response

from jitney.http import openapi
from jitney.http.calls import headers_of, serve_call, serve_route
from jitney.protocols.predicting.forms import FormsDecoder
from jitney.serving import management
from jitney.serving.routes import invocation_route
from jitney.serving.service import Service
from jitney_runtime.core.repository import Entry


def add_routes(router: APIRouter, service: Service) -> None:
    model_route = partial(openapi.versioned_route, router, "/v1")

    def stable_entries() -> dict[str, Entry]:
        return {name: versions.stable for name, versions in service.repository.models.items()}

    @model_route("POST", ":predict", openapi_extra=openapi.PREDICT_BODY, responses=openapi.PREDICT_RESPONSES)
    async def predict(model: str, request: Request) -> Response:
        return await serve_call(service, request, FormsDecoder)

    @router.post("/invocations", openapi_extra=openapi.INVOCATIONS, responses=openapi.PREDICT_RESPONSES)
    async def invocations(request: Request) -> Response:
        """As MLflow's scoring server and SageMaker's containers have it. With several models, name one."""
        return await serve_route(service, request, invocation_route(service, headers_of(request)))

    @router.post(
        "/endpoints/{model}/invocations", openapi_extra=openapi.INVOKE_BODY, responses=openapi.PREDICT_RESPONSES
    )
    async def invoke_endpoint(model: str, request: Request) -> Response:
        """Where boto3's `invoke_endpoint` sends a call."""
        return await serve_route(service, request, invocation_route(service, headers_of(request), model))

    @router.get("/ping", responses=openapi.ERRORS)
    @router.get("/health", responses=openapi.TEI_ERRORS)
    async def ping() -> dict[str, bool]:
        management.check_ready(service)
        return {"ready": True}

    @router.get("/v1/models")
    async def list_models() -> dict[str, Any]:
        """In OpenAI's form, and in KServe's."""
        ready = [name for name, entry in stable_entries().items() if entry.engine]
        return {"object": "list", "data": [_as_openai_model(name, service) for name in ready], "models": ready}

    @model_route("GET", "")
    async def model_status(model: str, request: Request) -> dict[str, Any]:
        """In the forms of TensorFlow Serving, KServe and OpenAI."""
        versions, version = service.repository.versions(model), request.path_params.get("version")
        readiness = {"name": model, "ready": versions.named(version).state == "ready"}
        statuses = [_status(entry) for each, entry in reversed(versions.entries.items()) if version in (None, each)]
        default = {"default_version": versions.named(None).version} if len(statuses) > 1 else {}
        return {"model_version_status": statuses, **default, **readiness, **_as_openai_model(model, service)}


def _status(entry: Entry) -> dict[str, Any]:
    return {
        "version": entry.version,
        "state": {"ready": "AVAILABLE", "loading": "LOADING", "unavailable": "END"}[entry.state],
        "status": {"error_code": "UNAVAILABLE" if entry.problem else "OK", "error_message": entry.problem or ""},
    }


def _as_openai_model(name: str, service: Service) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": service.started_at, "owned_by": "jitney"}
