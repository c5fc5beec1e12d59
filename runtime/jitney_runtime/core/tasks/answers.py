"""Extractive question answering, as the pipeline of Transformers 4 does it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jitney_runtime.core.datatypes import Array, Tensors
from jitney_runtime.core.errors import InvalidRequestError
from jitney_runtime.core.tasks.heads import activate
from jitney_runtime.core.tasks.windows import Allowance, Cutter, Window

USUAL_WINDOW = 384
USUAL_OVERLAP = 128
# Each window offers twice as many, and all of them are kept until the last.
MAX_ANSWERS = 100
_RULED_OUT = -10_000


@dataclass(frozen=True)
class AnswerOptions:
    top_k: int = 1
    doc_stride: int | None = None  # tokens that two windows share
    max_seq_len: int | None = None
    max_answer_len: int = 15
    max_question_len: int | None = None  # the pipeline takes it, and with a tokenizer.json makes no use of it
    handle_impossible_answer: bool = False
    align_to_words: bool = True


@dataclass(frozen=True)
class AnswerFinder:
    kind: ClassVar[str] = "questions"

    cutter: Cutter
    outputs: tuple[str, str]  # each token's score as an answer's first, and as its last
    class_id: int | None  # of the token that stands for no answer
    is_question_first: bool

    def read(self, question: str, context: str, options: AnswerOptions, allowance: Allowance) -> list[Window]:
        cutter, longest = self.cutter, self.cutter.reader.max_length
        length = options.max_seq_len or min(longest, USUAL_WINDOW)
        overlap = min(length // 2, USUAL_OVERLAP) if options.doc_stride is None else options.doc_stride
        if length > longest:
            raise InvalidRequestError(f"max_seq_len is {length}, and the model takes {longest} tokens")
        if options.top_k > MAX_ANSWERS:
            raise InvalidRequestError(f"top_k is {options.top_k}, and the limit is {MAX_ANSWERS}")
        asked, given = cutter.encode(question), cutter.encode(context)
        if not question or not len(given):
            raise InvalidRequestError(f"its {'context' if question else 'question'} is empty")
        others = len(asked) + cutter.specials(True)
        room = length - others
        if len(given) > room and overlap >= room:
            raise InvalidRequestError(
                f"its question leaves {max(room, 0)} of a window's {length} tokens for the context, and doc_stride is "
                f"{overlap}; shorten the question, lower doc_stride or raise max_seq_len"
            )
        pieces = cutter.pieces(given, room, overlap, others, allowance)
        return [cutter.window(asked, each) if self.is_question_first else cutter.window(each, asked) for each in pieces]

    def answer(
        self, context: str, windows: Sequence[Window], answers: Sequence[Tensors], options: AnswerOptions
    ) -> Any:
        """The best answer, or with `top_k` a list. Spans of the same text are one answer, whose score is their sum."""
        by_text: dict[str, dict[str, Any]] = {}
        no_answer = 1.0
        for window, outputs in zip(windows, answers, strict=True):
            is_allowed = self._allowed(window)
            starts, ends = (
                activate(np.where(is_allowed, outputs[name][0, window.place], _RULED_OUT), "softmax")
                for name in self.outputs
            )
            no_answer = float(np.minimum(no_answer, starts[0] * ends[0]))  # which, unlike min, keeps a NaN
            starts[0] = ends[0] = 0
            for first, last, score in _best_spans(starts, ends, options):
                start, end = self._characters(window, first, last, options.align_to_words)
                text = context[start:end]
                found = by_text.setdefault(text.lower(), {"score": 0.0, "start": start, "end": end, "answer": text})
                found["score"] += score
        ranked = list(by_text.values())
        if options.handle_impossible_answer or not ranked:
            ranked.append({"score": no_answer, "start": 0, "end": 0, "answer": ""})
        ranked.sort(key=lambda each: -each["score"])
        best = [each | {"score": np.float32(each["score"])} for each in ranked[: options.top_k]]
        return best if options.top_k > 1 else best[0]

    def _allowed(self, window: Window) -> Array:
        if not self.is_question_first:
            return np.ones(len(window.ids), bool)  # as the pipeline has it
        return np.asarray((window.parts == 1) | (window.ids == self.class_id))

    def _characters(self, window: Window, first: int, last: int, to_words: bool) -> tuple[int, int]:
        if to_words:
            in_context = window.parts == (1 if self.is_question_first else 0)
            opening, closing = (np.flatnonzero(in_context & (window.words == window.words[at])) for at in (first, last))
            if opening.size and closing.size:
                first, last = int(opening[0]), int(closing[-1])
        return int(window.offsets[first, 0]), int(window.offsets[last, 1])


def _best_spans(starts: Array, ends: Array, options: AnswerOptions) -> Iterator[tuple[int, int, float]]:
    """Each has its first token, its last and its score."""
    # Some will come to the same words.
    count = 2 * options.top_k + 10 if options.align_to_words else options.top_k
    width = min(options.max_answer_len, len(ends))
    scores = (starts[:, None] * sliding_window_view(np.pad(ends, (0, width - 1)), width)).ravel()
    best = np.argpartition(-scores, count)[:count] if count < scores.size else np.arange(scores.size)
    for place in best[np.argsort(-scores[best], kind="stable")].tolist():
        first, more = divmod(place, width)
        if scores[place] > 0:
            yield first, first + more, float(scores[place])
