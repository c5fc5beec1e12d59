"""What /docs says of the routes. FastAPI never parses their bodies, so the schemas come from the structures that do."""

from collections.abc import Callable
from typing import Any, Literal, TypeVar

import msgspec
from fastapi import APIRouter, FastAPI
from pydantic import BaseModel

from jitney.protocols.open_inference.metadata import IndexRequest
from jitney.protocols.open_inference.oip import example_request
from jitney.protocols.open_inference.oip_request import InferRequest
from jitney.protocols.predicting.predict import PredictRequest
from jitney.protocols.text_apis.cohere import CohereRequest
from jitney.protocols.text_apis.embeddings import EmbeddingsRequest
from jitney.protocols.text_apis.rerank import RerankRequest
from jitney.protocols.text_apis.tei import ClassifyRequest, EmbedRequest, TokenizeRequest
from jitney.serving.service import Service

MAX_EXAMPLE_VALUES = 4096

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])


class Error(BaseModel):
    error: str


class OutputTensor(BaseModel):
    name: str
    datatype: str
    shape: list[int]
    data: list[bool | int | float | str] | None = None
    parameters: dict[str, int] | None = None


class InferResponse(BaseModel):
    model_name: str
    model_version: str
    id: str | None = None
    outputs: list[OutputTensor]


class TeiError(Error):
    error_type: Literal["Unhealthy", "Backend", "Overloaded", "Validation"]


class Prediction(BaseModel):
    label: str
    score: float


class Token(BaseModel):
    id: int
    text: str
    special: bool
    start: int | None
    stop: int | None


class CohereError(Error):
    message: str


class CohereResult(BaseModel):
    index: int
    relevance_score: float
    document: dict[str, Any] | None = None


class CohereResponse(BaseModel):
    id: str
    results: list[CohereResult]
    meta: dict[str, Any]


_BODIES = (
    *(InferRequest, PredictRequest, EmbeddingsRequest, RerankRequest, IndexRequest),
    *(EmbedRequest, ClassifyRequest, TokenizeRequest, CohereRequest),
)
_SCHEMAS, _COMPONENTS = msgspec.json.schema_components(_BODIES, ref_template="#/components/schemas/{name}")
_FILE: dict[str, Any] = {"type": "string", "format": "binary"}
_CSV: dict[str, Any] = {"type": "string", "description": "A header row, and then a line for each row."}
_UPLOAD: dict[str, Any] = {"type": "object", "properties": {"file": {"type": "array", "items": _FILE}}}


def _body(kind: type, **other_types: dict[str, Any]) -> dict[str, Any]:
    schemas = {"application/json": _SCHEMAS[_BODIES.index(kind)], **other_types}
    return {"requestBody": {"required": True, "content": {name: {"schema": each} for name, each in schemas.items()}}}


def _errors(form: type[Error]) -> dict[int | str, dict[str, Any]]:
    return {
        "4XX": {"model": form, "description": "The request is at fault."},
        503: {"model": form, "description": "Not now: see Retry-After."},
    }


_MODEL_PARAMETER = {"name": "model", "in": "query", "schema": {"type": "string"}}
VERSION_PARAMETER = {"name": "version", "in": "path", "required": True, "schema": {"type": "string"}}
ERRORS, TEI_ERRORS = _errors(Error), _errors(TeiError)
INFER_RESPONSES = {200: {"model": InferResponse}, **ERRORS}
INFER_BODY = _body(InferRequest)
PREDICT_BODY = _body(PredictRequest, **{"text/csv": _CSV, "image/*": _FILE, "multipart/form-data": _UPLOAD})
PREDICT_RESPONSES = {200: {"content": {"text/csv": {"schema": _CSV}}, "description": "As `Accept` asks."}, **ERRORS}
_ROWS = {"anyOf": [_SCHEMAS[_BODIES.index(PredictRequest)], {"type": "array", "items": {}}]}
INVOKE_BODY = _body(PredictRequest, **{"application/json": _ROWS, "text/csv": _CSV, "application/x-npy": _FILE})
INVOCATIONS = INVOKE_BODY | {
    "parameters": [
        _MODEL_PARAMETER,
        {"name": "X-Amzn-SageMaker-Target-Model", "in": "header", "schema": {"type": "string"}},
    ]
}
_BY_QUERY = {"parameters": [_MODEL_PARAMETER]}
EMBEDDINGS_BODY = _body(EmbeddingsRequest) | _BY_QUERY
RERANK_BODY = _body(RerankRequest) | _BY_QUERY
EMBED_BODY = _body(EmbedRequest) | _BY_QUERY
EMBED_RESPONSES = {200: {"model": list[list[float]]}, **TEI_ERRORS}
CLASSIFY_BODY = _body(ClassifyRequest) | _BY_QUERY
CLASSIFY_RESPONSES = {200: {"model": list[Prediction] | list[list[Prediction]]}, **TEI_ERRORS}
TOKENIZE_BODY = _body(TokenizeRequest) | _BY_QUERY
TOKENIZE_RESPONSES = {200: {"model": list[list[Token]]}, **TEI_ERRORS}
_OF_ANY_TASK = [
    _SCHEMAS[_BODIES.index(kind)] for kind in (EmbedRequest, ClassifyRequest, RerankRequest, PredictRequest)
]
ANY_TASK_BODY = _body(EmbedRequest, **{"application/json": {"anyOf": _OF_ANY_TASK}}) | _BY_QUERY
COHERE_BODY = _body(CohereRequest) | _BY_QUERY
COHERE_RESPONSES = {200: {"model": CohereResponse}, **_errors(CohereError)}
INDEX_BODY = {"requestBody": _body(IndexRequest)["requestBody"] | {"required": False}}


def versioned_route(
    router: APIRouter, prefix: str, method: str, suffix: str, **options: Any
) -> Callable[[Endpoint], Endpoint]:
    """Registers a model's route twice: with a version, and without."""

    def register(endpoint: Endpoint) -> Endpoint:
        for version, parameters in (("", []), ("/versions/{version}", [VERSION_PARAMETER])):
            extra = {"parameters": parameters, **options.get("openapi_extra", {})}
            described = {"responses": ERRORS, **options, "openapi_extra": extra}
            router.add_api_route(f"{prefix}/models/{{model}}{version}{suffix}", endpoint, methods=[method], **described)
        return endpoint

    return register


def complete_document(app: FastAPI, service: Service) -> None:
    """Add the request schemas, and an example for each model that is loaded when the document is asked for."""
    generate = app.openapi

    def document() -> dict[str, Any]:
        generated = generate()
        generated["components"]["schemas"] |= _COMPONENTS
        descriptions = [
            each.stable.engine.description for each in service.repository.models.values() if each.stable.engine
        ]
        examples = {
            description.name: {"value": example_request(description)}
            for description in descriptions
            if description.example is not None
            and sum(each.size for each in description.example.values()) <= MAX_EXAMPLE_VALUES
        }
        for path, operations in generated["paths"].items():
            if path.startswith("/v2/models/") and path.endswith("/infer"):
                operations["post"]["requestBody"]["content"]["application/json"]["examples"] = examples
        return generated

    app.openapi = document  # type: ignore[method-assign]
