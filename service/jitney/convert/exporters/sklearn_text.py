"""Text vectorizers. skl2onnx counts the words, and they are weighted here, since it rounds and misreads options."""

from typing import Any

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

from .delegated import splice, to_onnx
from .samples import Refusal
from .sklearn_numbers import normalized
from .table_graph import FP64, Feature, Graph, Result, converts

# skl2onnx's own reading of scikit-learn's default pattern splits words at every letter outside ASCII.
_WORDS = {r"(?u)\b\w\w+\b": r"[\pL\pN_][\pL\pN_]+", r"(?u)\b\w+\b": r"[\pL\pN_]+"}


@converts(CountVectorizer)
def _vectorizer(graph: Graph, step: Any, features: list[Feature]) -> Result:
    (feature,) = features
    for option in ("preprocessor", "tokenizer", "strip_accents"):
        if getattr(step, option) is not None:
            raise Refusal(f"its {option} has no graph")
    if step.stop_words and step.ngram_range[1] > 1 and step.analyzer == "word":
        raise Refusal("no graph joins words across stop words; fit it without stop_words, or with single words")
    text = graph.text(feature)
    if feature.fills:
        raise Refusal("it follows an imputer; fill the gaps in prose before the model")
    if feature.column:
        feature.column.words = [*step.vocabulary_, *sorted(step.get_stop_words() or ())]

    counter = CountVectorizer(**{key: getattr(step, key) for key in CountVectorizer().get_params()})
    counter.vocabulary_, counter.binary, counter.stop_words = step.vocabulary_, False, None
    options = {"tokenexp": _WORDS[step.token_pattern]} if step.token_pattern in _WORDS else {}
    graph.delegated.append(type(step).__name__)
    (counts,) = splice(graph, to_onnx(counter, None, [None, 1], options), text)
    counts = graph.cast(graph.op("Greater", counts, np.float32(0)) if step.binary else counts)
    counted = graph.features(counts, len(step.vocabulary_), is_sparse=True)
    return _weighted(graph, step._tfidf, counted) if hasattr(step, "_tfidf") else counted


@converts(TfidfTransformer)
def _weighted(graph: Graph, step: Any, features: list[Feature]) -> Result:
    x = graph.matrix(features)
    if step.sublinear_tf:
        x = graph.op("Where", graph.op("Equal", x, 0.0), 0.0, graph.op("Add", graph.op("Log", x), 1.0))
    if step.use_idf:
        x = graph.op("Mul", x, np.asarray(step.idf_, FP64))
    return graph.features(normalized(graph, x, step.norm) if step.norm else x, len(features), is_sparse=True)
