"""A tagger and a question answerer whose scores for a token depend on that token alone."""

import numpy as np

from tests.support.graphs import graph
from tests.support.task_models import WORDS, with_files

LABELS = ["O", "B-CAB", "I-CAB", "B-BIRD"]
_INPUTS = "int64[N, L] input_ids, int64[N, L] attention_mask"


def _by_word(**rows):
    other = rows.pop("other")
    return np.array([rows.get(word, other) for word in WORDS], np.float32)


def save_tagger(folder, config=None, **files):
    table = _by_word(other=[5, 0, 0, 0], shared=[0, 5, 0, 0], taxi=[0, 0, 3, 0], bird=[0, 0, 0, 5])
    model = graph(f"({_INPUTS}) => (float[N, L, 4] logits) {{ logits = Gather(table, input_ids) }}", table=table)
    about = {"architectures": ["BertForTokenClassification"], "id2label": dict(enumerate(LABELS))}
    return with_files(folder, model, config, **{"about": about, "tokenizer_config": {"model_max_length": 12}} | files)


def save_answerer(folder, config=None):
    """It answers "shared taxi"."""
    nodes = "start_logits = Gather(starts, input_ids)  end_logits = Gather(ends, input_ids)"
    model = graph(
        f"({_INPUTS}) => (float[N, L] start_logits, float[N, L] end_logits) {{ {nodes} }}",
        starts=_by_word(other=0, shared=5),
        ends=_by_word(other=0, taxi=5),
    )
    return with_files(folder, model, config, tokenizer_config={"model_max_length": 16})
