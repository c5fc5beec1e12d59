"""What the routes that embed have in common: texts or token ids in, and vectors out."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import msgspec

from jitney.protocols.json_text.json_body import opens_with, read_items, read_part
from jitney.protocols.json_text.json_tensors import read_nested
from jitney.protocols.predicting.items import each_item, head_answers, text_task
from jitney.protocols.wire import Headers
from jitney.settings import Settings
from jitney_runtime.core.datatypes import BY_NAME, Array, Tensors
from jitney_runtime.core.description import Description
from jitney_runtime.core.errors import InvalidRequestError
from jitney_runtime.core.request import Request
from jitney_runtime.core.tasks.heads import Embedder, Head, Options
from jitney_runtime.core.tasks.texts import Tokens

# LangChain sends no more in one item, and an item of another tokenizer shows itself long before.
MOST_IDS_CHECKED = 8192
_SEND_TEXT = "send text instead; in LangChain's OpenAIEmbeddings, set check_embedding_ctx_length=False"

_starts_one_item = re.compile(rb'"|\[[ \t\r\n]*+[-0-9]').match
log = logging.getLogger(__name__)


class ForOpenAiSdkError(InvalidRequestError):
    """Its reply is in OpenAI's form, {"error": {"message": ...}}, since that SDK's exceptions show no other."""


@dataclass(frozen=True)
class Wanted:
    """Each None leaves it to the model's settings."""

    truncate: bool | None = None
    truncation_direction: str | None = None
    prompt_name: str | None = None
    normalize: bool | None = None
    dimensions: int | None = None


@dataclass(frozen=True)
class Embedding:
    request: Request
    tokens: int
    head: Head
    options: Options

    def vectors(self, answers: Sequence[Tensors]) -> list[Array]:
        return head_answers(self.head, self.request, answers, self.options)


class VectorReader:
    def __init__(self, description: Description, settings: Settings) -> None:
        self.reader, self._head = text_task(description, "embed")
        assert isinstance(self._head, Embedder)
        self.is_normalized = (self._head.normalizes or self._head.is_normalized) and not (
            self._head.is_cut_last and self._head.kept != self._head.size
        )
        self._model, self._settings = (description.name, description.version), settings

    def read(self, given: msgspec.Raw, key: str, wanted: Wanted, headers: Headers) -> Embedding:
        """`given` is the body's value for `key`: a text or its token ids, or a list of either."""
        options = Options(dimensions=wanted.dimensions, normalize=wanted.normalize)
        self._head.check(options)
        items = [given] if _starts_one_item(given) else read_items(given, key, self._settings.max_instances)
        if not items:
            raise InvalidRequestError(f"{key} is an empty list")
        if opens_with(items[0], b"["):
            tokens = self._from_ids(each_item(items, _token_ids), wanted, headers)
        else:
            texts = each_item(items, lambda item: read_part(item, str, "a text"))
            tokens = self.reader.tokenize(texts, wanted.truncate, wanted.truncation_direction, wanted.prompt_name)
        request = Request(each_item(tokens, self.reader.tensors), for_task=True)
        return Embedding(request, sum(len(each.ids) for each in tokens), self._head, options)

    def _from_ids(self, given: list[Tokens], wanted: Wanted, headers: Headers) -> list[Tokens]:
        if self.reader.prompt(wanted.prompt_name) and wanted.prompt_name is not None:
            raise InvalidRequestError(
                f"prompt_name cannot apply to token ids, which are used as they are; {_SEND_TEXT}"
            )
        # Libraries that wrap the SDK may replace its User-Agent, but leave its generator's own headers.
        is_sdk_itself = b"x-stainless-lang" in headers
        is_checked = is_sdk_itself or b"openai" in headers.get(b"user-agent", b"").lower()
        found = []
        for position, tokens in enumerate(given):
            if is_checked and (foreign := self.reader.foreign_id(tokens.ids[:MOST_IDS_CHECKED])) is not None:
                raise (ForOpenAiSdkError if is_sdk_itself else InvalidRequestError)(
                    f"item {position} has the token id {foreign}, which this model's tokenizer never makes, "
                    f"so the ids are probably OpenAI's; {_SEND_TEXT}"
                )
            fitted = self.reader.fit(tokens, position, wanted.truncate, wanted.truncation_direction)
            # From a list, an id that does not fit the input's type is an error. From a buffer it would be wrapped.
            found.append(replace(fitted, ids=list(fitted.ids)))
            if len(fitted.ids) == len(tokens.ids) and self.reader.lacks_special_tokens(found[-1].ids):
                _warn_once(*self._model)
        return found


@cache
def _warn_once(model: str, version: str) -> None:
    log.warning(
        f"token ids came without the model's special tokens, so they may be another tokenizer's; {_SEND_TEXT}",
        extra={"model": model, "version": version},
    )


def _token_ids(item: msgspec.Raw) -> Tokens:
    ids = read_nested(item, BY_NAME["INT64"])
    if ids.ndim != 1 or ids.min(initial=0) < 0:
        raise InvalidRequestError("token ids are a flat list of whole numbers from 0")
    return Tokens(ids.data)  # with no object for each, until they are known to be few enough
