"""Cohere's rerank format. Both of its versions take the fields of either."""

import uuid
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Annotated, Any, Literal

import msgspec
import orjson
from msgspec import Meta, Struct

from jitney.protocols.json_text.json_body import opens_with, read_envelope, read_items, read_part
from jitney.protocols.predicting.items import JsonExchange, each_item, text_task
from jitney.protocols.wire import Headers
from jitney.settings import Settings
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.description import Description
from jitney_runtime.core.errors import InvalidRequestError, TooLargeError, quote_all
from jitney_runtime.core.limits import DEFAULT_PRIORITY
from jitney_runtime.core.request import Request
from jitney_runtime.core.tasks.heads import Options, Reranker
from jitney_runtime.core.tasks.texts import CHARACTERS_A_TOKEN, Tokens
from jitney_runtime.core.tasks.windows import MAX_CHARACTERS, encode

Count = Annotated[int, Meta(ge=1)]
_DOCUMENTS = {"type": "array", "items": {"anyOf": [{"type": "string"}, {"type": "object"}]}}


class RelevantSpans(Struct):
    mode: Literal["enabled", "disabled"]


class CohereRequest(Struct, forbid_unknown_fields=True):
    query: str
    documents: Annotated[msgspec.Raw, Meta(description="Texts, or objects of them.", extra_json_schema=_DOCUMENTS)]
    model: Annotated[str, Meta(description="Needed if several models rerank.")] | None = None
    top_n: Count | None = None
    rank_fields: Annotated[list[str], Meta(max_length=64)] | None = None
    return_documents: bool | None = None
    max_tokens_per_doc: Count | None = None
    max_chunks_per_doc: Count | None = None
    relevant_spans: RelevantSpans | None = None
    priority: Annotated[int, Meta(ge=0, le=999, description="0, the default, is the highest.")] | None = None


_DECODER = msgspec.json.Decoder(CohereRequest)


class CohereDecoder:
    is_slow = True
    version = "1"

    def __init__(self, description: Description, settings: Settings) -> None:
        self._reader, head = text_task(description, "rerank")
        assert isinstance(head, Reranker)
        # Cohere's scores are from 0 to 1, whatever the model's files choose.
        if not (head.is_probability or head.activation in ("sigmoid", "softmax")):
            head = replace(head, activation="sigmoid")
        self._head, self._settings = head, settings

    def decode(self, body: bytes, headers: Headers) -> JsonExchange:
        envelope = read_envelope(body, _DECODER, self._settings)
        if envelope.relevant_spans and envelope.relevant_spans.mode == "enabled":
            raise InvalidRequestError("relevant_spans needs a model that marks spans, and this one gives a score")
        items = read_items(envelope.documents, "documents", self._settings.max_instances)
        if not items:
            raise InvalidRequestError("documents is an empty list")
        texts = each_item(items, lambda item: _text_of(item, envelope.rank_fields or ["text"]))
        tokens, owners = self._pairs(envelope, texts)
        priority = DEFAULT_PRIORITY + envelope.priority if envelope.priority else 0
        request = Request([self._reader.tensors(each) for each in tokens], priority, for_task=True)
        documents = each_item(items, _as_document) if envelope.return_documents else None
        meta, top_n = self._meta(tokens, owners), envelope.top_n

        def document(answers: Sequence[Tensors]) -> dict[str, Any]:
            best: dict[int, Any] = {}
            for chunk, score in self._head.ranked(answers, Options()):
                best.setdefault(owners[chunk], score)
            results = [
                {"index": index, "relevance_score": score, **({"document": documents[index]} if documents else {})}
                for index, score in list(best.items())[:top_n]
            ]
            return {"id": str(uuid.uuid4()), "results": results, "meta": meta}

        return JsonExchange(request, document)

    def _pairs(self, envelope: CohereRequest, texts: Sequence[str]) -> tuple[list[Tokens], list[int]]:
        """The model's inputs, and the document of each. As at Cohere, one that is too long is cut, not refused."""
        reader, most_chunks = self._reader, envelope.max_chunks_per_doc or 1
        (bare,) = reader.tokenize([(envelope.query, "")], True)
        room = max(reader.max_length - len(bare.ids), reader.max_length // 4, 1)
        pairs, owners = [], []
        for index, text in enumerate(texts):
            for chunk in self._chunks(text, envelope.max_tokens_per_doc, most_chunks, room):
                pairs.append((envelope.query, chunk))
                owners.append(index)
            if len(pairs) > (limit := self._settings.max_instances):
                raise TooLargeError(f"the documents come to over {limit} chunks; lower max_chunks_per_doc")
        return reader.tokenize(pairs, True), owners

    def _chunks(self, text: str, most_tokens: int | None, most_chunks: int, room: int) -> list[str]:
        if most_chunks == 1 and (most_tokens is None or most_tokens >= self._reader.max_length):
            return [text]
        most_characters = min(CHARACTERS_A_TOKEN * (most_tokens or most_chunks * room), MAX_CHARACTERS)
        ends = [end for _, end in encode(self._reader.tokenizer, text[:most_characters]).offsets]
        if most_tokens is not None and len(ends) > most_tokens:
            text, ends = text[: ends[most_tokens - 1]], ends[:most_tokens]
        cuts = [0, *ends[room - 1 : -1 : room][: most_chunks - 1], len(text)]
        return [text[start:stop] for start, stop in pairwise(cuts)]

    def _meta(self, tokens: Sequence[Tokens], owners: Sequence[int]) -> dict[str, Any]:
        meta: dict[str, Any] = {
            "api_version": {"version": self.version},
            "billed_units": {"search_units": 1},
            "tokens": {"input_tokens": sum(len(each.ids) for each in tokens)},
        }
        limit, last_chunks = self._reader.max_length, dict(zip(owners, tokens, strict=True))
        if count := sum(len(each.ids) == limit for each in last_chunks.values()):
            meta["warnings"] = [
                f"{count} of the documents filled the model's {limit} tokens, and what lay past that was not read; "
                "max_chunks_per_doc reads more"
            ]
        return meta


class CohereV2Decoder(CohereDecoder):
    version = "2"


def _text_of(item: msgspec.Raw, names: Sequence[str]) -> str:
    if not opens_with(item, b"{"):
        return str(read_part(item, str, "a text, or an object"))
    fields = read_part(item, dict[str, msgspec.Raw], "an object")
    present = [name for name in dict.fromkeys(names) if name in fields]
    if not present:
        raise InvalidRequestError(f"it has no field {quote_all(names)}; name those to read in rank_fields")
    return "\n".join(read_part(fields[name], str, f"a text for {quote_all([name])}") for name in present)


def _as_document(item: msgspec.Raw) -> orjson.Fragment:
    """As it came. The body's parser passes over bare NaN and broken UTF-8, which must not reach a reply."""
    text = bytes(item)
    try:
        msgspec.json.decode(text.decode(), type=msgspec.Raw)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InvalidRequestError(f"it is not JSON in UTF-8: {error}") from error
    return orjson.Fragment(text if text.startswith(b"{") else b'{"text":%b}' % text)
