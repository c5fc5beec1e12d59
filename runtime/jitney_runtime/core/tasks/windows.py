"""Cuts a text into the overlapping windows that a model takes, and keeps each token's place in the text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitney_runtime.core.datatypes import Array, Tensors
from jitney_runtime.core.errors import TooLargeError
from jitney_runtime.core.room import require_room
from jitney_runtime.core.tasks.texts import TextReader, Tokens

# A text is tokenised whole, and reading the result holds the GIL.
MAX_CHARACTERS = 500_000
# The most that the tokenizer holds for a token, and that is kept of one in a window.
ENCODED_BYTES = 400
KEPT_BYTES = 48


@dataclass(frozen=True)
class Window:
    """One input of the model. Each array has an entry for each of its tokens."""

    tensors: Tensors
    place: slice  # of its tokens, among any padding
    ids: Array
    parts: Array  # which text of a pair it is from; -1 for a special token
    words: Array  # -1 for a special token
    offsets: Array  # its first character, and the one after its last


def ask_for_room(nbytes: int) -> None:
    """In doublings, since the work starts again whenever it asks for more."""
    require_room(1 << nbytes.bit_length())


def encode(tokenizer: Any, text: str | Sequence[str], add_special_tokens: bool = False) -> Any:
    """A list is of words."""
    characters = len(text) if isinstance(text, str) else sum(map(len, text)) + len(text)
    if characters > MAX_CHARACTERS:
        raise TooLargeError(f"it has {characters} characters, and the limit is {MAX_CHARACTERS}; send it in parts")
    ask_for_room(ENCODED_BYTES * characters)
    # The batch call is the one that lets go of the GIL.
    is_words = not isinstance(text, str)
    return tokenizer.encode_batch([text], is_pretokenized=is_words, add_special_tokens=add_special_tokens)[0]


class Allowance:
    """Counts one request's windows before they are made, since a small step makes very many of a short text."""

    def __init__(self, max_windows: int) -> None:
        self._max_windows, self._windows, self._tokens = max_windows, 0, 0

    def take(self, windows: int, length: int) -> None:
        self._windows += windows
        self._tokens += windows * length
        if self._windows > self._max_windows:
            raise TooLargeError(
                f"the request needs at least {self._windows} windows, and the limit is {self._max_windows}; "
                "send less text, or ask for a smaller overlap"
            )
        ask_for_room(KEPT_BYTES * self._tokens + ENCODED_BYTES * windows * length)


class Cutter:
    def __init__(self, reader: TextReader) -> None:
        self.reader, self._direction = reader, reader.settings.direction
        # The last step may trim offsets, so it must see each window once, and never the whole text.
        self.tokenizer = type(reader.tokenizer).from_str(reader.tokenizer.to_str())
        self.tokenizer.post_processor = None

    def encode(self, text: str | Sequence[str]) -> Any:
        # A tokenizer's copy or pickle leaves this out.
        if self.reader.settings.splits_special_tokens and not self.tokenizer.encode_special_tokens:
            self.tokenizer.encode_special_tokens = True
        return encode(self.tokenizer, text)

    def specials(self, is_pair: bool) -> int:
        return int(self.reader.tokenizer.num_special_tokens_to_add(is_pair))

    def pieces(self, encoding: Any, room: int, overlap: int, others: int, allowance: Allowance) -> list[Any]:
        """Of up to `room` tokens each. A window will have `others` beside them."""
        count = 1 + max(0, -((room - len(encoding)) // max(room - overlap, 1)))
        allowance.take(count, min(room, len(encoding)) + others)
        if count == 1:
            return [encoding]
        encoding.truncate(room, overlap, self._direction)
        return [encoding, *encoding.overflowing]

    def first_piece(self, encoding: Any, room: int) -> Any:
        encoding.truncate(room, 0, self._direction)
        return encoding

    def window(self, first: Any, second: Any = None) -> Window:
        whole = self.reader.tokenizer.post_process(first, second)
        ids = whole.ids
        tensors = self.reader.tensors(Tokens(ids, whole.type_ids))
        start = tensors["input_ids"].shape[1] - len(ids) if self.reader.settings.pad_side == "left" else 0
        return Window(
            tensors,
            slice(start, start + len(ids)),
            np.array(ids, np.int32),
            np.array([-1 if each is None else each for each in whole.sequence_ids], np.int8),
            np.array([-1 if each is None else each for each in whole.word_ids], np.int32),
            np.array(whole.offsets, np.int32).reshape(-1, 2),
        )

    def piece_of(self, token: int) -> str:
        return str(self.tokenizer.id_to_token(token))

    def joined(self, pieces: list[str]) -> str:
        decoder = self.tokenizer.decoder
        return " ".join(pieces) if decoder is None else str(decoder.decode(pieces))
