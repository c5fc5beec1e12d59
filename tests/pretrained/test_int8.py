"""MiniLM from the hub in INT8, on the benchmark's sentences."""

import numpy as np
import pytest

from benchmarks.embedding import NAME, lowest_cosine, model_folder, reference, sentences
from tests.support.servers import serving

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500)]


def test_it_stays_close_to_fp32_and_ignores_its_batch_mates():
    texts = sentences()[:48]
    with serving(f"hf://Xenova/{NAME}", "--set", "precision=int8") as server:
        alone = np.array([server.predict(NAME, [text]).predictions[0] for text in texts])
        batched = np.array(server.predict(NAME, texts).predictions)
        assert server.stats(NAME)["execution_count"] < 2 * len(texts)
        assert "with a scale for each token" in " ".join(server.stdout.split())
    assert 0.99 <= lowest_cosine(batched, reference(model_folder("fp32"), texts)) < 0.9999
    assert lowest_cosine(alone, batched) >= 0.998
