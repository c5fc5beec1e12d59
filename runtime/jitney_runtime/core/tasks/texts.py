"""Text to a model's input tensors."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any, Literal, NamedTuple

import numpy as np

from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.errors import InvalidRequestError, LoadError, quote, suggest
from jitney_runtime.core.signature import TensorSpec

Text = str | tuple[str, str]
Direction = Literal["left", "right"]

INPUT_NAMES = ("input_ids", "attention_mask", "token_type_ids", "position_ids")
# An input that a task adds, to leave a prompt's tokens out of the pooling.
POOLING_MASK = "jitney/pooling_mask"
# Far more than any token covers, so a longer text is too long without being tokenised.
CHARACTERS_A_TOKEN = 100

_is_reserved = re.compile(r"[\[<]\|?(unused|reserved)\w*\|?[\]>]|madeupword[0-9]+").fullmatch


@dataclass(frozen=True)
class Tokens:
    ids: Sequence[int]
    types: Sequence[int] | None = None
    prompt_length: int = 0  # how many of the first are not the caller's text


@dataclass(frozen=True)
class TextSettings:
    max_length: int
    truncate: bool = False
    direction: str = "right"  # the end that is cut
    strategy: str = "longest_first"  # which text of a pair is cut; or only_first, or only_second
    prompts: Mapping[str, str] = field(default_factory=dict)
    default_prompt: str | None = None  # its name
    adds_special_tokens: bool = True
    splits_special_tokens: bool = False  # whether a text's "[SEP]" is ordinary text
    gives_types: bool = True
    first_position: int = 0
    pad_id: int = 0
    pad_side: str | None = None  # if the model is always to see max_length tokens
    hides_padding: bool = True


class _Slot(NamedTuple):
    """A place in the model's input: for a whole text, or with `part` None for one special token."""

    part: int | None
    token: int
    kind: int


class TextReader:
    kind = "texts"

    def __init__(self, tokenizer: Any, inputs: Sequence[TensorSpec], settings: TextSettings) -> None:
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = settings.splits_special_tokens
        try:
            encode = partial(tokenizer.encode, add_special_tokens=settings.adds_special_tokens)
            self._templates = {1: _template(encode("a"), 1), 2: _template(encode("a", "a"), 2)}
        except Exception as error:  # tokenizers raises the base class
            raise LoadError(f"cannot use tokenizer.json: {error}") from error
        if settings.max_length <= len(self._templates[2]):
            raise LoadError(f"a limit of {settings.max_length} tokens leaves no room for text")
        self.tokenizer, self.settings = tokenizer, settings
        self.max_length, self.truncate = settings.max_length, settings.truncate
        self.prompts, self.default_prompt = settings.prompts, settings.default_prompt
        self.why_no_prompts: str | None = None
        self._inputs = inputs
        self._fixed_length = max(max((spec.shape or (0,))[-1] for spec in inputs), 0)
        if settings.pad_side and not self._fixed_length:
            self._fixed_length = settings.max_length
        self._prompt_lengths = {prompt: self._measure(prompt) for prompt in self.prompts.values() if prompt}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        # A tokenizer's pickle leaves this out.
        self.tokenizer.encode_special_tokens = self.settings.splits_special_tokens

    def prompt(self, name: str | None) -> str:
        """What goes before a text, or before the first of a pair."""
        if name is None:
            return self.prompts[self.default_prompt] if self.default_prompt else ""
        if name not in self.prompts:
            raise InvalidRequestError(
                f"prompt_name: the model has no prompt {quote(name)}; {suggest(name, self.prompts)}"
            )
        if self.prompts[name] and self.why_no_prompts:
            raise InvalidRequestError(f"prompt_name: this model cannot use its prompts: {self.why_no_prompts}")
        return self.prompts[name]

    def tokenize(
        self, texts: Sequence[Text], truncate: bool | None, direction: str | None = None, prompt_name: str | None = None
    ) -> list[Tokens]:
        """Each None leaves it to the model's settings."""
        truncate = self.truncate if truncate is None else truncate
        prompt, keep = self.prompt(prompt_name), self._keeper(direction)
        # A pair's first text, such as a query, is often the same in each, and is tokenised once.
        tokenize_part = lru_cache(maxsize=4)(self._tokenize_part)
        found, most_characters = [], CHARACTERS_A_TOKEN * self.max_length
        for position, text in enumerate(texts):
            parts = [text] if isinstance(text, str) else list(text)
            if not truncate and (characters := sum(map(len, parts))) > most_characters:
                raise self._too_long(position, f"{characters} characters")
            parts[0] = prompt + keep(parts[0], most_characters)
            ids = [tokenize_part(keep(part, most_characters + len(prompt))) for part in parts]
            template = self._templates[len(parts)]
            room = self.max_length - len(template) + len(parts)
            if (excess := sum(map(len, ids)) - room) > 0:
                if not truncate:
                    raise self._too_long(position, f"{self.max_length + excess} tokens")
                ids = list(map(keep, ids, self._sizes([*map(len, ids)], room, position)))
            tokens = _assemble(template, ids, self._prompt_lengths.get(prompt, 0))
            found.append(self.fit(tokens, position, False))
        return found

    def _tokenize_part(self, text: str) -> list[int]:
        # The batch call is the one that lets go of the GIL.
        (encoding,) = self.tokenizer.encode_batch([text], add_special_tokens=False)
        return list(encoding.ids)

    def _measure(self, prompt: str) -> int:
        """As Sentence Transformers counts: the prompt as a text of its own, less a special token at its end."""
        template = self._templates[1]
        ids = _assemble(template, [self._tokenize_part(prompt)], 0).ids
        last = self.tokenizer.get_added_tokens_decoder().get(ids[-1]) if ids else None
        return len(ids) - 1 if template[-1].part is None or (last and last.special) else len(ids)

    def _keeper(self, direction: str | None) -> Any:
        return _keep_end if (direction or self.settings.direction)[0] in "lL" else _keep_start

    def _sizes(self, lengths: list[int], room: int, position: int) -> list[int]:
        """How many tokens of each text are kept."""
        if len(lengths) == 1:
            return [room]
        (first, second), strategy = lengths, self.settings.strategy
        if strategy == "longest_first":
            shorter = min(first, second, room // 2)
            return [room - shorter, shorter] if first > second else [shorter, room - shorter]
        whole = second if strategy == "only_first" else first
        if whole >= room:
            raise InvalidRequestError(
                f"item {position}: the model's truncation is {strategy}, and the other text leaves no room; shorten it"
            )
        return [room - whole, whole] if strategy == "only_first" else [whole, room - whole]

    def fit(self, tokens: Tokens, position: int, truncate: bool | None, direction: str | None = None) -> Tokens:
        if not tokens.ids:
            raise InvalidRequestError(f"item {position} has no tokens")
        if len(tokens.ids) <= self.max_length:
            return tokens
        if not (self.truncate if truncate is None else truncate):
            raise self._too_long(position, f"{len(tokens.ids)} tokens")
        return replace(tokens, ids=self._keeper(direction)(tokens.ids, self.max_length), types=None)

    def foreign_id(self, ids: Iterable[int]) -> int | None:
        """The first that this tokenizer would make of no text."""
        for number in ids:
            token = self.tokenizer.id_to_token(number) if number < 2**32 else None
            if token is None or _is_reserved(token):
                return number
        return None

    def lacks_special_tokens(self, ids: Sequence[int]) -> bool:
        return any(slot.part is None and slot.token not in ids for slot in self._templates[1])

    def tensors(self, tokens: Tokens) -> Tensors:
        settings, count = self.settings, len(tokens.ids)
        length = self._fixed_length or count
        start = length - count if settings.pad_side == "left" else 0
        values = {
            "input_ids": tokens.ids,
            "token_type_ids": tokens.types if tokens.types and settings.gives_types else 0,
            "position_ids": range(settings.first_position, settings.first_position + count),
        }
        fillers = {"input_ids": settings.pad_id}
        if not settings.hides_padding:
            fillers |= {"attention_mask": 1, POOLING_MASK: 1}
        tensors = {}
        for spec in self._inputs:
            array = tensors[spec.name] = np.full((1, length), fillers.get(spec.name, 0), spec.datatype.dtype)
            try:
                array[0, start : start + count] = values.get(spec.name, 1)
            except OverflowError as error:
                raise InvalidRequestError(f"input {quote(spec.name)}: {error}") from error
        if POOLING_MASK in tensors:
            tensors[POOLING_MASK][0, start : start + tokens.prompt_length] = 0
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


def _keep_start(whole: Sequence[Any], size: int) -> Sequence[Any]:
    return whole[:size]


def _keep_end(whole: Sequence[Any], size: int) -> Sequence[Any]:
    return whole[max(len(whole) - size, 0) :]


def _assemble(template: Sequence[_Slot], parts: Sequence[list[int]], prompt_length: int) -> Tokens:
    pieces = [([slot.token] if slot.part is None else parts[slot.part], slot.kind) for slot in template]
    ids = [token for piece, _ in pieces for token in piece]
    return Tokens(ids, [kind for piece, kind in pieces for _ in piece], prompt_length)
