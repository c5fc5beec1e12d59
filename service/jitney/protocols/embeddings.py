"""OpenAI's embeddings format."""

import base64
import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from jitney.protocols.items import JsonExchange, each_item, head_answers, text_task
from jitney.protocols.json_body import opens_with, read_envelope, read_items, read_part
from jitney.protocols.json_tensors import read_nested
from jitney.protocols.wire import Headers
from jitney.settings import Settings
from jitney_runtime.core.datatypes import BY_NAME, Tensors
from jitney_runtime.core.description import Description
from jitney_runtime.core.errors import InvalidRequestError
from jitney_runtime.core.request import Request
from jitney_runtime.core.tasks.heads import Options
from jitney_runtime.core.tasks.texts import Tokens

_TOKENS = {"type": "array", "items": {"type": "integer"}}
_INPUT = {"anyOf": [{"type": "string"}, _TOKENS, {"type": "array", "items": {"anyOf": [{"type": "string"}, _TOKENS]}}]}


class EmbeddingsRequest(Struct):
    input: Annotated[msgspec.Raw, Meta(description="A text or its token ids, or a list.", extra_json_schema=_INPUT)]
    model: Annotated[str, Meta(description="Needed if several models embed.")] | None = None
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: Annotated[int, Meta(ge=1)] | None = None
    truncate: bool | None = None


_DECODER = msgspec.json.Decoder(EmbeddingsRequest)
_starts_one_item = re.compile(rb'"|\[[ \t\r\n]*+[-0-9]').match


class EmbeddingsDecoder:
    is_slow = True

    def __init__(self, description: Description, settings: Settings) -> None:
        self._reader, self._head = text_task(description, "embed")
        self._name, self._settings = description.name, settings

    def decode(self, body: bytes, headers: Headers) -> JsonExchange:
        envelope = read_envelope(body, _DECODER, self._settings)
        options = Options(dimensions=envelope.dimensions)
        self._head.check(options)
        tokens = self._tokens(envelope.input, envelope.truncate)
        request = Request(each_item(tokens, self._tensors), for_task=True)
        count, as_base64 = sum(len(each.ids) for each in tokens), envelope.encoding_format == "base64"

        def document(answers: Sequence[Tensors]) -> dict[str, Any]:
            vectors = head_answers(self._head, request, answers, options)
            if as_base64:
                vectors = [base64.b64encode(vector.tobytes()).decode() for vector in vectors]
            return {
                "object": "list",
                "data": [
                    {"object": "embedding", "embedding": each, "index": index} for index, each in enumerate(vectors)
                ],
                "model": self._name,
                "usage": {"prompt_tokens": count, "total_tokens": count},
            }

        return JsonExchange(request, document)

    def _tensors(self, tokens: Tokens) -> Tensors:
        # From a list, an id that does not fit the input's type is an error. From a buffer it would be wrapped.
        return self._reader.tensors(Tokens(list(tokens.ids), tokens.types))

    def _tokens(self, given: msgspec.Raw, truncate: bool | None) -> list[Tokens]:
        items = [given] if _starts_one_item(given) else read_items(given, "input", self._settings.max_instances)
        if not items:
            raise InvalidRequestError("input is an empty list")
        if not opens_with(items[0], b"["):
            return self._reader.tokenize(each_item(items, lambda item: read_part(item, str, "a text")), truncate)
        return [
            self._reader.fit(each, position, truncate) for position, each in enumerate(each_item(items, _token_ids))
        ]


def _token_ids(item: msgspec.Raw) -> Tokens:
    ids = read_nested(item, BY_NAME["INT64"])
    if ids.ndim != 1 or ids.min(initial=0) < 0:
        raise InvalidRequestError("token ids are a flat list of whole numbers from 0")
    return Tokens(ids.data)  # with no object for each, until they are known to be few enough
