"""Named entities, as Transformers' token-classification pipeline finds them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from jitney_runtime.core.datatypes import Array, Tensors
from jitney_runtime.core.errors import InvalidRequestError
from jitney_runtime.core.tasks.heads import Labels
from jitney_runtime.core.tasks.texts import CHARACTERS_A_TOKEN
from jitney_runtime.core.tasks.windows import Allowance, Cutter, Window

Strategy = Literal["none", "simple", "first", "average", "max"]


@dataclass(frozen=True)
class EntityOptions:
    aggregation_strategy: Strategy = "simple"
    ignore_labels: Collection[str] = ("O",)
    stride: int | None = None  # tokens that two windows share
    truncate: bool | None = None
    is_split_into_words: bool = False
    delimiter: str = " "


class _Span(NamedTuple):
    """A token, a word or an entity."""

    label: str
    score: np.float32
    word: str
    start: int
    end: int
    position: int  # of its first token, in its window


@dataclass(frozen=True)
class EntityFinder:
    kind: ClassVar[str] = "tagged texts"

    cutter: Cutter
    output: str
    labels: Labels
    needs_softmax: bool
    unknown_id: int | None

    def read(self, text: str | Sequence[str], options: EntityOptions, allowance: Allowance) -> tuple[str, list[Window]]:
        """Also gives the text that the offsets are in, which for a list of words is made here."""
        cutter, reader, specials = self.cutter, self.cutter.reader, self.cutter.specials(False)
        room, stride = reader.max_length - specials, options.stride
        if stride is not None and options.aggregation_strategy == "none":
            raise InvalidRequestError("stride needs an aggregation_strategy other than none")
        if stride is not None and stride >= room:
            raise InvalidRequestError(f"stride is {stride}, and must be less than a window's {room} tokens of text")
        may_cut = reader.truncate if options.truncate is None else options.truncate
        is_end_unread = may_cut and stride is None and isinstance(text, str) and reader.settings.direction == "right"
        encoding = cutter.encode(text[: CHARACTERS_A_TOKEN * room] if is_end_unread else text)
        if not len(encoding) + specials:
            raise InvalidRequestError("it has no tokens")
        if stride is None and len(encoding) > room:
            if not may_cut:
                raise InvalidRequestError(
                    f"it has {len(encoding) + specials} tokens, and the model takes {reader.max_length}; "
                    "set stride to read all of it in windows, or truncate"
                )
            encoding = cutter.first_piece(encoding, room)
        windows = [cutter.window(each) for each in cutter.pieces(encoding, room, stride or 0, specials, allowance)]
        if isinstance(text, str):
            return text, windows
        starts = np.cumsum([0, *(len(word) + len(options.delimiter) for word in text)])
        moved = [replace(each, offsets=each.offsets + starts[each.words, None]) for each in windows]
        return options.delimiter.join(text), moved

    def answer(
        self, text: str, windows: Sequence[Window], answers: Sequence[Tensors], options: EntityOptions
    ) -> list[dict[str, Any]]:
        strategy, found = options.aggregation_strategy, []
        for window, outputs in zip(windows, answers, strict=True):
            scores = outputs[self.output][0, window.place].astype(np.float32)
            if self.needs_softmax:
                with np.errstate(all="ignore"):
                    scores = np.exp(scores - scores.max(axis=1, keepdims=True))
                    scores /= scores.sum(axis=1, keepdims=True)
            spans = self._tokens(text, window, scores)
            if strategy not in ("none", "simple"):
                spans = [self._word(each, scores, strategy) for each in self._by_word(text, window, spans)]
            if strategy != "none":
                spans = self._entities(spans, options.ignore_labels)
            found += [each for each in spans if each.label not in options.ignore_labels]
        if len(windows) > 1:
            found = _without_overlaps(found)
        if strategy == "none":
            return [{"entity": each.label, "index": each.position, **_fields(each)} for each in found]
        return [{"entity_group": each.label, **_fields(each)} for each in found]

    def _tokens(self, text: str, window: Window, scores: Array) -> list[_Span]:
        ids, offsets, best = window.ids.tolist(), window.offsets.tolist(), scores.argmax(axis=1).tolist()
        spans = []
        for at in np.flatnonzero(window.parts >= 0).tolist():
            start, end = offsets[at]
            word = text[start:end] if ids[at] == self.unknown_id else self.cutter.piece_of(ids[at])
            spans.append(_Span(self.labels.names[best[at]], scores[at, best[at]], word, start, end, at))
        return spans

    def _by_word(self, text: str, window: Window, tokens: Iterable[_Span]) -> list[list[_Span]]:
        """By the pipeline's rules, which are not the tokenizer's own."""
        marks_pieces = bool(getattr(self.cutter.tokenizer.model, "continuing_subword_prefix", None))
        words: list[list[_Span]] = []
        for token in tokens:
            if marks_pieces:
                continues = len(token.word) != token.end - token.start
            else:
                continues = token.start > 0 and " " not in text[token.start - 1 : token.start + 1]
            if words and continues and window.ids[token.position] != self.unknown_id:
                words[-1].append(token)
            else:
                words.append([token])
        return words

    def _word(self, tokens: Sequence[_Span], scores: Array, strategy: Strategy) -> _Span:
        if strategy == "average":
            means = scores[tokens[0].position : tokens[-1].position + 1].mean(axis=0)
            return self._merged(tokens, self.labels.names[means.argmax()], means.max())
        chosen = tokens[0] if strategy == "first" else max(tokens, key=lambda token: float(token.score))
        return self._merged(tokens, chosen.label, chosen.score)

    def _entities(self, spans: Iterable[_Span], ignored: Collection[str]) -> list[_Span]:
        runs: list[list[_Span]] = []
        for span in spans:
            if runs and not span.label.startswith("B-") and _tag(span.label) == _tag(runs[-1][-1].label):
                runs[-1].append(span)
            else:
                runs.append([span])
        named = [(run[0].label.split("-", 1)[-1], run) for run in runs]
        return [
            self._merged(run, name, np.mean([each.score for each in run])) for name, run in named if name not in ignored
        ]

    def _merged(self, spans: Sequence[_Span], label: str, score: np.float32) -> _Span:
        word = self.cutter.joined([each.word for each in spans])
        return _Span(label, score, word, spans[0].start, spans[-1].end, spans[0].position)


def _tag(label: str) -> str:
    return label[2:] if label.startswith(("B-", "I-")) else label


def _fields(span: _Span) -> dict[str, Any]:
    return {"score": span.score, "word": span.word, "start": span.start, "end": span.end}


def _without_overlaps(spans: Iterable[_Span]) -> list[_Span]:
    """Of two that overlap, the longer stays, or else the surer."""
    kept: list[_Span] = []
    for span in sorted(spans, key=lambda each: each.start):
        if not kept or span.start >= kept[-1].end:
            kept.append(span)
        elif (span.end - span.start, span.score) > (kept[-1].end - kept[-1].start, kept[-1].score):
            kept[-1] = span
    return kept
