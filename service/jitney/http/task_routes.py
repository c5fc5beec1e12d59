"""The routes that take rows, text and pictures: TensorFlow Serving's, MLflow's, SageMaker's, OpenAI's and reranking."""

from functools import partial
from typing import Any

import msgspec
from fastapi import APIRouter, Request, Response

from jitney.http import openapi
from jitney.http.calls import headers_of, serve_call, serve_route
from jitney.protocols.embeddings import EmbeddingsDecoder
from jitney.protocols.forms import FormsDecoder
from jitney.protocols.json_body import read_envelope
from jitney.protocols.rerank import RerankDecoder
from jitney.serving import management
from jitney.serving.call import Target
from jitney.serving.invoking import invocation_route
from jitney.serving.service import Service
from jitney_runtime.core.errors import InvalidRequestError, NotFoundError, NotReadyError, quote_all
from jitney_runtime.core.repository import Entry


class _NamesModel(msgspec.Struct):
    model: str | None = None


_NAME_DECODER = msgspec.json.Decoder(_NamesModel)


def add_routes(router: APIRouter, service: Service) -> None:
    model_route = partial(openapi.versioned_route, router, "/v1")

    def stable_entries() -> dict[str, Entry]:
        return {name: versions.stable for name, versions in service.repository.models.items()}

    def model_for(task: str, body: bytes) -> Target:
        named = read_envelope(body, _NAME_DECODER, service.settings).model
        entries = stable_entries()
        if named:
            # People write a Hugging Face model's name with its owner's.
            return Target(named if named.rpartition("/")[2] not in entries else named.rpartition("/")[2])
        tasks = {name: each.engine.description.task for name, each in entries.items() if each.engine}
        able = [name for name, each in tasks.items() if each and each.name == task]
        if len(able) > 1:
            raise InvalidRequestError(f"set `model` to one of {quote_all(able)}")
        # Until they have all loaded, the only one so far may not be the only one.
        if service.repository.is_starting:
            raise NotReadyError("models are still loading; try again, or set `model`")
        if not able:
            raise NotFoundError(f"no model here has the task {task}")
        return Target(able[0])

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
    @router.get("/health", responses=openapi.ERRORS)
    async def ping() -> dict[str, bool]:
        management.check_ready(service)
        return {"ready": True}

    @router.post("/v1/embeddings", openapi_extra=openapi.EMBEDDINGS_BODY, responses=openapi.ERRORS)
    async def embeddings(request: Request) -> Response:
        return await serve_call(service, request, EmbeddingsDecoder, partial(model_for, "embed"))

    @router.post("/rerank", openapi_extra=openapi.RERANK_BODY, responses=openapi.ERRORS)
    async def rerank(request: Request) -> Response:
        return await serve_call(service, request, RerankDecoder, partial(model_for, "rerank"))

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
        return {"model_version_status": statuses, **readiness, **_as_openai_model(model, service)}


def _status(entry: Entry) -> dict[str, Any]:
    return {
        "version": entry.version,
        "state": {"ready": "AVAILABLE", "loading": "LOADING", "unavailable": "END"}[entry.state],
        "status": {"error_code": "UNAVAILABLE" if entry.problem else "OK", "error_message": entry.problem or ""},
    }


def _as_openai_model(name: str, service: Service) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": service.started_at, "owned_by": "jitney"}
