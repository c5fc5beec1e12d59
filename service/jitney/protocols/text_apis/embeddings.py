"""OpenAI's embeddings format."""

import base64
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from jitney.protocols.json_text.json_body import read_envelope
from jitney.protocols.predicting.items import JsonExchange
from jitney.protocols.predicting.other_fields import NORMALIZING, OF_EMBEDDINGS, OF_PROMPTED, Direction, OtherFields
from jitney.protocols.text_apis.vectors import VectorReader, Wanted
from jitney.protocols.wire import Headers
from jitney.settings import Settings
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.description import Description

_TOKENS = {"type": "array", "items": {"type": "integer"}}
_INPUT = {"anyOf": [{"type": "string"}, _TOKENS, {"type": "array", "items": {"anyOf": [{"type": "string"}, _TOKENS]}}]}


class EmbeddingsRequest(Struct):
    input: Annotated[msgspec.Raw, Meta(description="A text or its token ids, or a list.", extra_json_schema=_INPUT)]
    model: Annotated[str, Meta(description="Needed if several models embed.")] | None = None
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: Annotated[int, Meta(ge=1)] | None = None
    truncate: bool | None = None
    truncation_direction: Direction | None = None
    prompt_name: Annotated[str, Meta(description="One of the model's prompts, to go before each text.")] | None = None
    normalize: bool | None = None


_DECODER = msgspec.json.Decoder(EmbeddingsRequest)
_OTHERS, _OTHERS_IF_PROMPTED = OtherFields(OF_EMBEDDINGS), OtherFields(OF_EMBEDDINGS | OF_PROMPTED)


class EmbeddingsDecoder:
    is_slow = True

    def __init__(self, description: Description, settings: Settings) -> None:
        self._vectors = VectorReader(description, settings)
        self._others = _OTHERS_IF_PROMPTED if any(self._vectors.reader.prompts.values()) else _OTHERS
        self._name, self._settings = description.name, settings

    def decode(self, body: bytes, headers: Headers) -> JsonExchange:
        envelope = read_envelope(body, _DECODER, self._settings)
        is_normalized = self._vectors.is_normalized if envelope.normalize is None else envelope.normalize
        self._others.refuse(body, self._settings, NORMALIZING if is_normalized else ())
        wanted = Wanted(
            envelope.truncate,
            envelope.truncation_direction,
            envelope.prompt_name,
            envelope.normalize,
            envelope.dimensions,
        )
        embedding = self._vectors.read(envelope.input, "input", wanted, headers)
        as_base64 = envelope.encoding_format == "base64"

        def document(answers: Sequence[Tensors]) -> dict[str, Any]:
            vectors: list[Any] = embedding.vectors(answers)
            if as_base64:
                vectors = [base64.b64encode(vector.tobytes()).decode() for vector in vectors]
            return {
                "object": "list",
                "data": [
                    {"object": "embedding", "embedding": each, "index": index} for index, each in enumerate(vectors)
                ],
                "model": self._name,
                "usage": {"prompt_tokens": embedding.tokens, "total_tokens": embedding.tokens},
            }

        return JsonExchange(embedding.request, document)
