"""Text Embeddings Inference's /embed, /predict and /tokenize, and its / for whichever the model does."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl, urlencode

import msgspec
import numpy as np
from msgspec import Meta, Struct

from jitney.protocols.json_text.json_body import opens_with, read_envelope, read_items, read_part
from jitney.protocols.predicting.items import (
    JsonExchange,
    each_item,
    head_answers,
    refuse_handler,
    text_reader,
    text_task,
)
from jitney.protocols.predicting.other_fields import Direction
from jitney.protocols.predicting.predict import PredictDecoder
from jitney.protocols.text_apis.rerank import RerankDecoder
from jitney.protocols.text_apis.vectors import VectorReader, Wanted
from jitney.protocols.wire import QUERY, Decoded, Headers, Reply, WireFormat
from jitney.settings import Settings
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.description import Description
from jitney_runtime.core.errors import InvalidRequestError, TooLargeError
from jitney_runtime.core.request import Request
from jitney_runtime.core.tasks.heads import Activation, Classifier, Options, Reranker
from jitney_runtime.core.tasks.texts import Text
from jitney_runtime.core.tasks.windows import ENCODED_BYTES, MAX_CHARACTERS, ask_for_room, encode

# The reply has a record for each token, and there may be a token for each byte.
MAX_TOKENIZED_BYTES = 2**21
RECORD_BYTES = 240  # with the copies made in joining them

_TEXT = {"type": "string"}
_TEXTS = {"anyOf": [_TEXT, {"type": "array", "items": _TEXT}]}
_IDS = {"type": "array", "items": {"type": "integer"}}
_TO_EMBED = {"anyOf": [_TEXT, _IDS, {"type": "array", "items": {"anyOf": [_TEXT, _IDS]}}]}
_PAIR = {"type": "array", "items": _TEXT, "minItems": 1, "maxItems": 2}
_TO_CLASSIFY = {"anyOf": [_TEXT, _PAIR, {"type": "array", "items": _PAIR}]}


class _Request(Struct, forbid_unknown_fields=True, kw_only=True):
    model: Annotated[str, Meta(description="Needed if several models could answer.")] | None = None
    # Hugging Face's clients send these two, for its own hosting.
    options: Annotated[dict[str, bool], Meta(description="Changes no answer.")] | None = None
    user: Annotated[str, Meta(description="Changes no answer.")] | None = None


class EmbedRequest(_Request):
    inputs: Annotated[msgspec.Raw, Meta(description="A text or its ids, or a list.", extra_json_schema=_TO_EMBED)]
    normalize: bool | None = True
    dimensions: Annotated[int, Meta(ge=1)] | None = None
    prompt_name: str | None = None
    truncate: bool | None = None
    truncation_direction: Direction | None = None
    encoding_format: Literal["float"] | None = None


class ClassifyParameters(Struct, forbid_unknown_fields=True):
    """As huggingface_hub sends them."""

    top_k: Annotated[int, Meta(ge=1)] | None = None
    function_to_apply: Activation | None = None


class ClassifyRequest(_Request):
    inputs: Annotated[
        msgspec.Raw, Meta(description="A text, a pair, or a list of [text] and pairs.", extra_json_schema=_TO_CLASSIFY)
    ]
    raw_scores: bool = False
    truncate: bool | None = None
    truncation_direction: Direction | None = None
    parameters: ClassifyParameters | None = None


class TokenizeRequest(_Request):
    inputs: Annotated[msgspec.Raw, Meta(extra_json_schema=_TEXTS)]
    add_special_tokens: bool = True
    prompt_name: str | None = None


class _Keys(Struct):
    inputs: msgspec.Raw = msgspec.field(default_factory=msgspec.Raw)


_EMBED = msgspec.json.Decoder(EmbedRequest)
_CLASSIFY = msgspec.json.Decoder(ClassifyRequest)
_TOKENIZE = msgspec.json.Decoder(TokenizeRequest)
_KEYS = msgspec.json.Decoder(_Keys)


class EmbedDecoder:
    is_slow = True

    def __init__(self, description: Description, settings: Settings) -> None:
        self._vectors, self._settings = VectorReader(description, settings), settings

    def decode(self, body: bytes, headers: Headers) -> JsonExchange:
        envelope = read_envelope(body, _EMBED, self._settings)
        normalize = envelope.normalize is not False
        wanted = Wanted(
            envelope.truncate, envelope.truncation_direction, envelope.prompt_name, normalize, envelope.dimensions
        )
        embedding = self._vectors.read(envelope.inputs, "inputs", wanted, headers)
        return JsonExchange(embedding.request, embedding.vectors)


class ClassifyDecoder:
    is_slow = True

    def __init__(self, description: Description, settings: Settings) -> None:
        is_reranker = description.task is not None and description.task.name == "rerank"
        self._reader, head = text_task(description, "rerank" if is_reranker else "classify-text")
        assert isinstance(head, Classifier | Reranker)
        self._head, self._settings = head, settings

    def decode(self, body: bytes, headers: Headers) -> JsonExchange:
        envelope = read_envelope(body, _CLASSIFY, self._settings)
        items = _items(envelope.inputs, self._settings)
        is_batch = opens_with(items[0], b"[")
        texts = each_item(items, _text_or_pair) if is_batch else [_text_or_pair(envelope.inputs)]
        tokens = self._reader.tokenize(texts, envelope.truncate, envelope.truncation_direction)
        request = Request([self._reader.tensors(each) for each in tokens], for_task=True)
        given = envelope.parameters or ClassifyParameters()
        head = replace(self._head, activation=given.function_to_apply or self._head.activation)
        options = Options(top_k=given.top_k or sys.maxsize, raw_scores=envelope.raw_scores)

        def document(answers: Sequence[Tensors]) -> Any:
            found = head_answers(head, request, answers, options)
            if isinstance(head, Reranker):
                found = [[{"label": head.label, "score": score}] for score in found]
            # huggingface_hub, the only sender of `parameters`, reads the first of a batch.
            return found if is_batch or envelope.parameters else found[0]

        return JsonExchange(request, document)


@dataclass
class _Written:
    """A reply that needs no run of the model."""

    body: bytes
    request: Request
    id: str | None = None

    def encode(self, answers: Sequence[Tensors]) -> Reply:
        return Reply(200, self.body)


class TokenizeDecoder:
    is_slow = True

    def __init__(self, description: Description, settings: Settings) -> None:
        refuse_handler(description)
        self._reader, self._settings = text_reader(description), settings

    def decode(self, body: bytes, headers: Headers) -> Decoded:
        envelope = read_envelope(body, _TOKENIZE, self._settings)
        prompt = self._reader.prompt(envelope.prompt_name)
        items = _items(envelope.inputs, self._settings)
        texts = each_item(items, lambda item: read_part(item, str, "a text"))
        if (nbytes := sum(len(prompt.encode()) + len(text.encode()) for text in texts)) > MAX_TOKENIZED_BYTES:
            raise TooLargeError(f"the texts have {nbytes} bytes, and the limit is {MAX_TOKENIZED_BYTES}")
        ask_for_room(RECORD_BYTES * nbytes + ENCODED_BYTES * min(max(map(len, texts)), MAX_CHARACTERS))
        written = each_item(texts, lambda text: self._written(prompt + text, envelope.add_special_tokens))
        return _Written(b"[%b]" % b",".join(written), Request((), for_task=True))

    def _written(self, text: str, add_special_tokens: bool) -> bytes:
        encoding = encode(self._reader.tokenizer, text, add_special_tokens)
        # The tokenizer counts characters for Python, and TEI's callers get bytes.
        data = np.frombuffer(text.encode(), np.uint8)
        places = [*np.flatnonzero(data & 0xC0 != 0x80).tolist(), len(data)]
        records = []
        for token, (start, stop), is_special in zip(
            encoding.ids, encoding.offsets, encoding.special_tokens_mask, strict=True
        ):
            piece = self._reader.tokenizer.id_to_token(token) if is_special else text[start:stop]
            first, last = (None, None) if is_special else (places[start], places[stop])
            record = {"id": token, "text": piece, "special": bool(is_special), "start": first, "stop": last}
            # orjson would keep kilobytes for each.
            records.append(msgspec.json.encode(record))
        return b"[%b]" % b",".join(records)


_BY_TASK: dict[str, WireFormat] = {"embed": EmbedDecoder, "classify-text": ClassifyDecoder, "rerank": RerankDecoder}


class AnyTaskDecoder:
    """Where huggingface_hub's client sends every call, when it is given a server's address."""

    is_slow = True

    def __init__(self, description: Description, settings: Settings) -> None:
        refuse_handler(description)
        text_reader(description)
        assert description.task is not None
        self._task, self._settings = description.task.name, settings
        self._own = _BY_TASK.get(self._task, _BareDecoder)(description, settings)
        self._classify = ClassifyDecoder(description, settings) if self._task == "rerank" else None

    def decode(self, body: bytes, headers: Headers) -> Decoded:
        if self._classify and len(read_envelope(body, _KEYS, self._settings).inputs):
            return self._classify.decode(body, headers)
        return self._own.decode(body, headers)


class _BareDecoder:
    """As :predict, with no key around the reply, and no list around the answer to a lone input."""

    is_slow = True

    def __init__(self, description: Description, settings: Settings) -> None:
        self._predict, self._settings = PredictDecoder(description, settings), settings

    def decode(self, body: bytes, headers: Headers) -> Decoded:
        inputs = read_envelope(body, _KEYS, self._settings).inputs
        query = [each for each in parse_qsl(headers.get(QUERY, b"").decode(errors="replace")) if each[0] != "model"]
        exchange = self._predict.decode(body, {**headers, QUERY: urlencode(query).encode()})
        if not (len(inputs) and exchange.request.for_task):
            raise InvalidRequestError("the body needs `inputs`, with text")
        is_list = opens_with(inputs, b"[")

        def document(answers: Sequence[Tensors]) -> Any:
            found = exchange.document(answers)["outputs"]
            return found if is_list or len(found) != 1 else found[0]

        return JsonExchange(exchange.request, document)


def _items(inputs: msgspec.Raw, settings: Settings) -> list[msgspec.Raw]:
    items = [inputs] if opens_with(inputs, b'"') else read_items(inputs, "inputs", settings.max_instances)
    if not items:
        raise InvalidRequestError("inputs is an empty list")
    return items


def _text_or_pair(item: msgspec.Raw) -> Text:
    kind = str | Annotated[tuple[str, ...], Meta(min_length=1, max_length=2)]
    found = read_part(item, kind, "a text or a pair of them; several go as [[text], [text], ...]")
    text: Text = found[0] if isinstance(found, tuple) and len(found) == 1 else found
    return text
