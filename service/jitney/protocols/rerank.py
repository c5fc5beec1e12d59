"""Text Embeddings Inference's rerank format."""

from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct

from jitney.protocols.items import JsonExchange, each_item, head_answers, text_task
from jitney.protocols.json_body import read_envelope, read_items, read_part
from jitney.protocols.wire import Headers
from jitney.settings import Settings
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.description import Description
from jitney_runtime.core.request import Request
from jitney_runtime.core.tasks.heads import Options


class RerankRequest(Struct):
    query: str
    texts: Annotated[msgspec.Raw, Meta(extra_json_schema={"type": "array", "items": {"type": "string"}})]
    model: Annotated[str, Meta(description="Needed if several models rerank.")] | None = None
    raw_scores: bool = False
    return_text: bool = False
    truncate: bool | None = None
    truncation_direction: Annotated[str, Meta(pattern="^[Rr]ight$")] = "right"


_DECODER = msgspec.json.Decoder(RerankRequest)


class RerankDecoder:
    is_slow = True

    def __init__(self, description: Description, settings: Settings) -> None:
        self._reader, self._head = text_task(description, "rerank")
        self._settings = settings

    def decode(self, body: bytes, headers: Headers) -> JsonExchange:
        envelope = read_envelope(body, _DECODER, self._settings)
        items = read_items(envelope.texts, "texts", self._settings.max_instances)
        texts = each_item(items, lambda item: read_part(item, str, "a text"))
        tokens = self._reader.tokenize([(envelope.query, text) for text in texts], envelope.truncate)
        request = Request([self._reader.tensors(each) for each in tokens], for_task=True)
        options, return_text = Options(raw_scores=envelope.raw_scores), envelope.return_text

        def document(answers: Sequence[Tensors]) -> list[dict[str, Any]]:
            scores = np.array(head_answers(self._head, request, answers, options), np.float32)
            return [
                {"index": index, "score": scores[index], **({"text": texts[index]} if return_text else {})}
                for index in np.argsort(-scores, kind="stable").tolist()
            ]

        return JsonExchange(request, document)
