"""Text to a model's input tensors."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jitney_runtime.datatypes import Tensors
from jitney_runtime.errors import InvalidRequestError, LoadError, quote
from jitney_runtime.graph.signature import TensorSpec

Text = str | tuple[str, str]

INPUT_NAMES = ("input_ids", "attention_mask", "token_type_ids", "position_ids")
# Far more than any token covers, so a longer text is too long without being tokenised.
CHARACTERS_A_TOKEN = 100
TEXTS_AT_A_TIME = 64


@dataclass(frozen=True)
class Tokens:
    ids: Sequence[int]
    types: Sequence[int] | None = None


class TextReader:
    def __init__(
        self, path: Path, inputs: Sequence[TensorSpec], max_length: int, truncate: bool, lower_case: bool
    ) -> None:
        # Its own pool would start a thread for each of the host's cores, whatever the quota.
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
        from tokenizers import Tokenizer

        try:
            # Truncation is a tokenizer's state, so requests on different threads need one of each kind.
            self._whole, self._truncating = (Tokenizer.from_str(path.read_text("utf-8-sig")) for _ in range(2))
        except Exception as error:  # tokenizers raises the base class
            raise LoadError(f"cannot read {path}: {error}") from error
        self._pad_id = (self._whole.padding or {}).get("pad_id", 0)
        self._whole.no_padding()
        self._whole.no_truncation()
        self._truncating.no_padding()
        if max_length <= self._whole.num_special_tokens_to_add(True):
            raise LoadError(f"a limit of {max_length} tokens leaves no room for text")
        self._truncating.enable_truncation(max_length)
        self._inputs = inputs
        self._fixed_length = max(max((spec.shape or (0,))[-1] for spec in inputs), 0)
        self._lower_case = lower_case
        self.max_length = max_length
        self.truncate = truncate

    def tokenize(self, texts: Sequence[Text], truncate: bool | None) -> list[Tokens]:
        """`truncate` None leaves it to the model's settings."""
        truncate = self.truncate if truncate is None else truncate
        tokenizer, found = self._truncating if truncate else self._whole, []
        # A few at a time, so that an error stops the work.
        for start in range(0, len(texts), TEXTS_AT_A_TIME):
            some = enumerate(texts[start : start + TEXTS_AT_A_TIME], start)
            encodings = tokenizer.encode_batch([self._bounded(text, position, truncate) for position, text in some])
            found += [
                self.fit(Tokens(each.ids, each.type_ids), position, False)
                for position, each in enumerate(encodings, start)
            ]
        return found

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

    def _bounded(self, text: Text, position: int, truncate: bool) -> Text:
        most = CHARACTERS_A_TOKEN * self.max_length
        parts = [text] if isinstance(text, str) else list(text)
        if not truncate and (characters := sum(map(len, parts))) > most:
            raise self._too_long(position, f"{characters} characters")
        parts = [part[:most].lower() if self._lower_case else part[:most] for part in parts]
        return parts[0] if isinstance(text, str) else (parts[0], parts[1])

    def _too_long(self, position: int, size: str) -> InvalidRequestError:
        return InvalidRequestError(
            f"item {position} has {size}, and the model takes {self.max_length} tokens; shorten it, or set truncate"
        )
