"""Text Embeddings Inference's rerank format."""

from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from jitney.protocols.json_text.json_body import read_envelope, read_items, read_part
from jitney.protocols.predicting.items import JsonExchange, each_item, text_task
from jitney.protocols.predicting.other_fields import OF_RERANK, Direction, OtherFields
from jitney.protocols.wire import Headers
from jitney.settings import Settings
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.description import Description
from jitney_runtime.core.request import Request
from jitney_runtime.core.tasks.heads import Options, Reranker


class RerankRequest(Struct):
    query: str
    texts: Annotated[msgspec.Raw, Meta(extra_json_schema={"type": "array", "items": {"type": "string"}})]
    model: Annotated[str, Meta(description="Needed if several models rerank.")] | None = None
    raw_scores: bool = False
    return_text: bool = False
    truncate: bool | None = None
    truncation_direction: Direction | None = None
    prompt_name: Annotated[str, Meta(description="One of the model's prompts, to go before the query.")] | None = None
    top_n: Annotated[int, Meta(ge=1, description="Only the best so many.")] | None = None


_DECODER = msgspec.json.Decoder(RerankRequest)
_OTHERS = OtherFields(OF_RERANK)


class RerankDecoder:
    is_slow = True

    def __init__(self, description: Description, settings: Settings) -> None:
        self._reader, head = text_task(description, "rerank")
        assert isinstance(head, Reranker)
        self._head, self._settings = head, settings

    def decode(self, body: bytes, headers: Headers) -> JsonExchange:
        envelope = read_envelope(body, _DECODER, self._settings)
        _OTHERS.refuse(body, self._settings)
        items = read_items(envelope.texts, "texts", self._settings.max_instances)
        texts = each_item(items, lambda item: read_part(item, str, "a text"))
        pairs = [(envelope.query, text) for text in texts]
        tokens = self._reader.tokenize(pairs, envelope.truncate, envelope.truncation_direction, envelope.prompt_name)
        request = Request([self._reader.tensors(each) for each in tokens], for_task=True)
        options = Options(raw_scores=envelope.raw_scores)
        return_text = envelope.return_text
        top_n = envelope.top_n

        def document(answers: Sequence[Tensors]) -> list[dict[str, Any]]:
            return [
                {"index": index, "score": score, **({"text": texts[index]} if return_text else {})}
                for index, score in self._head.ranked(answers, options)[:top_n]
            ]

        return JsonExchange(request, document)
