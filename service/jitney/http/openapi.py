"""What /docs says of bodies that FastAPI never parses. The schemas come from the structures that do parse them."""

from typing import Any

import msgspec
from fastapi import FastAPI
from pydantic import BaseModel

from jitney.protocols.embeddings import EmbeddingsRequest
from jitney.protocols.metadata import IndexRequest
from jitney.protocols.oip import example_request
from jitney.protocols.oip_request import InferRequest
from jitney.protocols.predict import PredictRequest
from jitney.protocols.rerank import RerankRequest
from jitney.serving.service import Service

MAX_EXAMPLE_VALUES = 4096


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


_BODIES = (InferRequest, PredictRequest, EmbeddingsRequest, RerankRequest, IndexRequest)
_SCHEMAS, _COMPONENTS = msgspec.json.schema_components(_BODIES, ref_template="#/components/schemas/{name}")
_FILE: dict[str, Any] = {"type": "string", "format": "binary"}
_UPLOAD: dict[str, Any] = {"type": "object", "properties": {"file": {"type": "array", "items": _FILE}}}


def _body(kind: type, **other_types: dict[str, Any]) -> dict[str, Any]:
    schemas = {"application/json": _SCHEMAS[_BODIES.index(kind)], **other_types}
    return {"requestBody": {"required": True, "content": {name: {"schema": each} for name, each in schemas.items()}}}


VERSION_PARAMETER = {"name": "version", "in": "path", "required": True, "schema": {"type": "string"}}
ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Error, "description": "The request is at fault."},
    503: {"model": Error, "description": "Not now: see Retry-After."},
}
INFER_RESPONSES = {200: {"model": InferResponse}, **ERRORS}
INFER_BODY = _body(InferRequest)
PREDICT_BODY = _body(PredictRequest, **{"image/*": _FILE, "multipart/form-data": _UPLOAD})
EMBEDDINGS_BODY = _body(EmbeddingsRequest)
RERANK_BODY = _body(RerankRequest)
INDEX_BODY = {"requestBody": _body(IndexRequest)["requestBody"] | {"required": False}}


def complete_document(app: FastAPI, service: Service) -> None:
    """Add the request schemas, and an example for each model that is loaded when the document is asked for."""
    generate = app.openapi

    def document() -> dict[str, Any]:
        generated = generate()
        generated["components"]["schemas"] |= _COMPONENTS
        reports = [each.stable.engine.report for each in service.repository.models.values() if each.stable.engine]
        examples = {
            report.name: {"value": example_request(report)}
            for report in reports
            if report.example is not None and sum(each.size for each in report.example.values()) <= MAX_EXAMPLE_VALUES
        }
        for path, operations in generated["paths"].items():
            if path.startswith("/v2/models/") and path.endswith("/infer"):
                operations["post"]["requestBody"]["content"]["application/json"]["examples"] = examples
        return generated

    app.openapi = document  # type: ignore[method-assign]
