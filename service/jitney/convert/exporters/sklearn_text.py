"""Text vectorizers: text to tokens, tokens to counts, and counts to weights."""

from typing import Any

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

from .features import FP64, Feature
from .samples import Refusal
from .sklearn_numbers import normalized
from .table_graph import MISSING_TEXT, Graph, Result, converts

# In onnxruntime's expressions, \w and \b know only ASCII.
_WORDS = {r"(?u)\b\w\w+\b": r"[\pL\pN_][\pL\pN_]+", r"(?u)\b\w+\b": r"[\pL\pN_]+"}
UNKNOWN_WORD, STOP_WORD = -1, -2


@converts(CountVectorizer)
def _vectorizer(graph: Graph, step: Any, features: list[Feature]) -> Result:
    (feature,) = features
    for option in ("preprocessor", "tokenizer", "strip_accents"):
        if getattr(step, option) is not None:
            raise Refusal(f"its {option} has no graph")
    if step.analyzer not in ("word", "char"):
        raise Refusal(f"its analyzer, {step.analyzer}, has no graph")
    if feature.fills:
        raise Refusal("it follows an imputer; fill the gaps in prose before the model")
    text = graph.op("Reshape", graph.text(feature), np.array([-1]))
    if step.lowercase:
        text = graph.op("StringNormalizer", text, case_change_action="LOWER", is_case_sensitive=1)
    stop_words = sorted(step.get_stop_words() or ()) if step.analyzer == "word" else []
    if feature.column:
        feature.column.words = [*step.vocabulary_, *stop_words]
    counts = _counts(graph, step, text, stop_words)
    counts = graph.cast(graph.op("Greater", counts, np.float32(0)) if step.binary else counts)
    counted = graph.features(counts, len(step.vocabulary_), is_sparse=True)
    return _weighted(graph, step._tfidf, counted) if hasattr(step, "_tfidf") else counted


def _counts(graph: Graph, step: Any, text: str, stop_words: list[str]) -> str:
    is_words = step.analyzer == "word"
    pattern = _WORDS.get(step.token_pattern, step.token_pattern.removeprefix("(?u)")) if is_words else r"(?s)\s\s+|."
    tokens = graph.op(
        "Tokenizer", text, domain="com.microsoft", tokenexp=pattern, mark=0, mincharnum=1, pad_value=MISSING_TEXT
    )
    grams = {tuple(term.split(" ") if is_words else term): int(index) for term, index in step.vocabulary_.items()}
    numbers = {token: number for number, token in enumerate(sorted({token for gram in grams for token in gram}))}
    codes = numbers | dict.fromkeys(stop_words, STOP_WORD)
    if not is_words and " " in numbers:
        # The source reads a run of white space as one space.
        is_run = graph.op("RegexFullMatch", tokens, pattern=r"\s\s+")
        tokens = graph.op("Where", is_run, np.array(" ", object), tokens)
    coded = graph.op(
        "LabelEncoder",
        tokens,
        domain="ai.onnx.ml",
        keys_strings=list(codes),
        values_int64s=list(codes.values()),
        default_int64=UNKNOWN_WORD,
    )
    # With one more, no row is empty.
    coded = graph.op("Pad", coded, np.array([0, 0, 0, 1]), np.int64(UNKNOWN_WORD))
    if stop_words and step.ngram_range[1] > 1:
        coded = _with_stop_words_last(graph, coded)
    ordered = sorted(grams, key=len)
    lengths = np.array([len(gram) for gram in ordered])
    return graph.op(
        "TfIdfVectorizer",
        coded,
        mode="TF",
        min_gram_length=step.ngram_range[0],
        max_gram_length=min(step.ngram_range[1], int(lengths.max())),
        max_skip_count=0,
        pool_int64s=[numbers[token] for gram in ordered for token in gram],
        ngram_counts=[int(lengths[lengths < length].sum()) for length in range(1, lengths.max() + 1)],
        ngram_indexes=[grams[gram] for gram in ordered],
    )


def _with_stop_words_last(graph: Graph, coded: str) -> str:
    """The words on either side of a stop word make a pair. TopK keeps equal values in their order."""
    is_stop = graph.cast(graph.op("Equal", coded, np.int64(STOP_WORD)), np.int64)
    graph.op("TopK", is_stop, graph.op("Shape", coded, start=1), largest=0)
    graph.nodes[-1].output.append(order := graph.new_name("order"))
    return graph.op("GatherElements", coded, order, axis=1)


@converts(TfidfTransformer)
def _weighted(graph: Graph, step: Any, features: list[Feature]) -> Result:
    x = graph.matrix(features)
    if step.sublinear_tf:
        x = graph.op("Where", graph.op("Equal", x, 0.0), 0.0, graph.op("Add", graph.op("Log", x), 1.0))
    if step.use_idf:
        x = graph.op("Mul", x, np.asarray(step.idf_, FP64))
    return graph.features(normalized(graph, x, step.norm) if step.norm else x, len(features), is_sparse=True)
