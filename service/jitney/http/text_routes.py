"""The routes of other servers of text: OpenAI's, Text Embeddings Inference's and Cohere's."""

from functools import partial

from fastapi import APIRouter, Request, Response

from jitney.http import openapi
from jitney.http.calls import serve_call
from jitney.protocols.text_apis.cohere import CohereDecoder, CohereV2Decoder
from jitney.protocols.text_apis.embeddings import EmbeddingsDecoder
from jitney.protocols.text_apis.rerank import RerankDecoder
from jitney.protocols.text_apis.tei import AnyTaskDecoder, ClassifyDecoder, EmbedDecoder, TokenizeDecoder
from jitney.protocols.text_apis.tei_info import Info, info_of
from jitney.protocols.wire import WireFormat
from jitney.serving.routes import model_for
from jitney.serving.service import Service

_ANY_TEXT = ("embed", "rerank", "classify-text", "entities", "answer")


def add_routes(router: APIRouter, service: Service) -> None:
    async def serve(request: Request, wire_format: WireFormat, *choices: tuple[str, ...]) -> Response:
        find_target = partial(model_for, service, choices, request.query_params.get("model"))
        return await serve_call(service, request, wire_format, find_target)

    @router.post("/v1/embeddings", openapi_extra=openapi.EMBEDDINGS_BODY, responses=openapi.ERRORS)
    async def embeddings(request: Request) -> Response:
        return await serve(request, EmbeddingsDecoder, ("embed",))

    @router.post("/embed", openapi_extra=openapi.EMBED_BODY, responses=openapi.EMBED_RESPONSES)
    async def embed(request: Request) -> Response:
        return await serve(request, EmbedDecoder, ("embed",))

    @router.post("/rerank", openapi_extra=openapi.RERANK_BODY, responses=openapi.TEI_ERRORS)
    async def rerank(request: Request) -> Response:
        return await serve(request, RerankDecoder, ("rerank",))

    @router.post("/predict", openapi_extra=openapi.CLASSIFY_BODY, responses=openapi.CLASSIFY_RESPONSES)
    async def classify(request: Request) -> Response:
        return await serve(request, ClassifyDecoder, ("classify-text",), ("rerank",))

    @router.post("/tokenize", openapi_extra=openapi.TOKENIZE_BODY, responses=openapi.TOKENIZE_RESPONSES)
    async def tokenize(request: Request) -> Response:
        return await serve(request, TokenizeDecoder, _ANY_TEXT)

    @router.post("/", openapi_extra=openapi.ANY_TASK_BODY, responses=openapi.TEI_ERRORS)
    async def any_task(request: Request) -> Response:
        """Whichever the model does. huggingface_hub's client sends here."""
        return await serve(request, AnyTaskDecoder, _ANY_TEXT)

    @router.get("/info", responses=openapi.TEI_ERRORS)
    async def info(model: str | None = None) -> Info:
        name = model_for(service, [_ANY_TEXT], model, None).model
        return info_of(service.repository.versions(name).stable.ready_engine().description, service.settings)

    @router.post("/v1/rerank", openapi_extra=openapi.COHERE_BODY, responses=openapi.COHERE_RESPONSES)
    async def cohere_rerank(request: Request) -> Response:
        return await serve(request, CohereDecoder, ("rerank",))

    @router.post("/v2/rerank", openapi_extra=openapi.COHERE_BODY, responses=openapi.COHERE_RESPONSES)
    async def cohere_rerank_2(request: Request) -> Response:
        return await serve(request, CohereV2Decoder, ("rerank",))
