"""Text to a model's input tensors."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.errors import InvalidRequestError, LoadError, quote
from jitney_runtime.core.signature import TensorSpec

Text = str | tuple[str, str]

INPUT_NAMES = ("input_ids", "attention_mask", "token_type_ids", "position_ids")
# Far more than any token covers, so a longer text is too long without being tokenised.
CHARACTERS_A_TOKEN = 100


@dataclass(frozen=True)
class Tokens:
    ids: Sequence[int]
    types: Sequence[int] | None = None


class _Slot(NamedTuple):
    """A place in the model's input: for a whole text, or with `part` None for one special token."""

    part: int | None
    token: int
    kind: int


class TextReader:
    kind = "texts"

    def __init__(
        self, path: Path, inputs: Sequence[TensorSpec], max_length: int, truncate: bool, lower_case: bool
    ) -> None:
        # Its own pool would start a thread for each of the host's cores, whatever the quota.
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
        from tokenizers import Tokenizer

        try:
            self._tokenizer = Tokenizer.from_str(path.read_text("utf-8-sig"))
            self._pad_id = (self._tokenizer.padding or {}).get("pad_id", 0)
            self._tokenizer.no_padding()
            self._tokenizer.no_truncation()
            probes = {1: self._tokenizer.encode("a"), 2: self._tokenizer.encode("a", "a")}
            self._templates = {count: _template(probe, count) for count, probe in probes.items()}
        except Exception as error:  # tokenizers raises the base class
            raise LoadError(f"cannot read {path}: {error}") from error
        if max_length <= len(self._templates[2]):
            raise LoadError(f"a limit of {max_length} tokens leaves no room for text")
        self._inputs = inputs
        self._fixed_length = max(max((spec.shape or (0,))[-1] for spec in inputs), 0)
        self._lower_case = lower_case
        self.max_length = max_length
        self.truncate = truncate

    def tokenize(self, texts: Sequence[Text], truncate: bool | None) -> list[Tokens]:
        """`truncate` None leaves it to the model's settings."""
        truncate = self.truncate if truncate is None else truncate
        # A pair's first text, such as a query, is often the same in each, and is tokenised once.
        tokenize_part = lru_cache(maxsize=4)(self._tokenize_part)
        found, most_characters = [], CHARACTERS_A_TOKEN * self.max_length
        for position, text in enumerate(texts):
            parts = [text] if isinstance(text, str) else text
            if not truncate and (characters := sum(map(len, parts))) > most_characters:
                raise self._too_long(position, f"{characters} characters")
            ids = [tokenize_part(part[:most_characters]) for part in parts]
            template = self._templates[len(parts)]
            specials = len(template) - len(parts)
            if not truncate and (count := sum(map(len, ids)) + specials) > self.max_length:
                raise self._too_long(position, f"{count} tokens")
            found.append(self.fit(_assemble(template, _cut(ids, self.max_length - specials)), position, False))
        return found

    def _tokenize_part(self, text: str) -> list[int]:
        # The batch call is the one that lets go of the GIL.
        (encoding,) = self._tokenizer.encode_batch(
            [text.lower() if self._lower_case else text], add_special_tokens=False
        )
        return list(encoding.ids)

    def fit(self, tokens: Tokens, position: int, truncate: bool | None) -> Tokens:
        if not tokens.ids:
            raise InvalidRequestError(f"item {position} has no tokens")
        if len(tokens.ids) <= self.max_length:
            return tokens
        if not (self.truncate if truncate is None else truncate):
            raise self._too_long(position, f"{len(tokens.ids)} tokens")
        return Tokens(tokens.ids[: self.max_length])

    def tensors(self, tokens: Tokens) -> Tensors:
        count = len(tokens.ids)
        values = {
            "input_ids": tokens.ids,
            "attention_mask": 1,
            "token_type_ids": tokens.types or 0,
            "position_ids": range(count),
        }
        tensors = {}
        for spec in self._inputs:
            filler = self._pad_id if spec.name == "input_ids" else 0
            array = tensors[spec.name] = np.full((1, self._fixed_length or count), filler, spec.datatype.dtype)
            try:
                array[0, :count] = values[spec.name]
            except OverflowError as error:
                raise InvalidRequestError(f"input {quote(spec.name)}: {error}") from error
        return tensors

    def _too_long(self, position: int, size: str) -> InvalidRequestError:
        return InvalidRequestError(
            f"item {position} has {size}, and the model takes {self.max_length} tokens; shorten it, or set truncate"
        )


# The tokenizer's own truncation keeps all that it cuts off, in every combination for a pair. So these do its job.
def _template(probe: Any, parts: int) -> list[_Slot]:
    slots: list[_Slot] = []
    for part, token, kind in zip(probe.sequence_ids, probe.ids, probe.type_ids, strict=True):
        if part is None or not slots or slots[-1].part != part:
            slots.append(_Slot(part, token, kind))
    if sum(slot.part is not None for slot in slots) != parts:
        raise ValueError("it gives no token for the text 'a'")
    return slots


def _cut(parts: list[list[int]], room: int) -> list[list[int]]:
    """From the end of the longer text first."""
    if len(parts) == 1:
        return [parts[0][:room]]
    first, second = parts
    shorter = min(len(first), len(second), room // 2)
    sizes = (room - shorter, shorter) if len(first) > len(second) else (shorter, room - shorter)
    return [first[: sizes[0]], second[: sizes[1]]]


def _assemble(template: Sequence[_Slot], parts: Sequence[list[int]]) -> Tokens:
    pieces = [([slot.token] if slot.part is None else parts[slot.part], slot.kind) for slot in template]
    return Tokens([token for ids, _ in pieces for token in ids], [kind for ids, kind in pieces for _ in ids])
