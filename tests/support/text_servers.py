"""One model of each text task, for the tests of other servers' routes and clients."""

from tests.support.span_models import save_answerer, save_tagger
from tests.support.task_models import encoder, text_scorer, with_files

MOODS = [f"mood {number}" for number in range(7)]
TEXTS = ["a bird", "a shared taxi", "good jitney is good"]
QUERY = "what is a jitney"


def save_text_models(folder):
    short = {"tokenizer_config": {"model_max_length": 16}}
    prompts = {"config_sentence_transformers": {"prompts": {"query": "what is "}}}
    # It has no step that normalises.
    steps = [{"type": f"sentence_transformers.models.{name}", "path": ""} for name in ("Transformer", "Pooling")]
    steps[1]["path"] = "1_Pooling"
    with_files(
        folder / "embed", encoder(), modules=steps, pooling={"pooling_mode_mean_tokens": True}, **short, **prompts
    )
    with_files(folder / "rank", text_scorer(1), **short)
    with_files(folder / "moods", text_scorer(len(MOODS)), labels=MOODS, **short)
    save_tagger(folder / "tags")
    save_answerer(folder / "asks")
    return folder
