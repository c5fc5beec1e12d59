"""LangChain and LlamaIndex, unchanged."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from jitney.convert.environments import find_uv
from tests.support.servers import serving
from tests.support.text_servers import QUERY, TEXTS, save_text_models

PACKAGES = [
    "langchain-cohere==0.6.0",
    "langchain-huggingface==1.3.0",
    "langchain-openai==1.8.11",
    "llama-index-embeddings-openai-like==0.4.0",
    "llama-index-embeddings-text-embeddings-inference==0.6.0",
    "llama-index-postprocessor-cohere-rerank==0.10.0",
    "llama-index-postprocessor-tei-rerank==0.6.0",
]
QUIET = {
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


@pytest.mark.slow
def test_langchain_and_llamaindex_embed_and_rerank(tmp_path):
    python = [find_uv(), "tool", "run", "--isolated", f"--python={sys.executable}"]
    python += [*(f"--with={each}" for each in PACKAGES), "python", "-I"]
    with serving(save_text_models(tmp_path), "--api-key", "key") as server:
        command = [*python, Path(__file__).with_name("framework_clients.py"), server.url, QUERY, *TEXTS]
        found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, env=os.environ | QUIET).stdout)
        key = {"Authorization": "Bearer key"}
        vectors = np.array(server.predict("embed", TEXTS, key).predictions)
        scores = server.predict("rank", [[QUERY, text] for text in TEXTS], key).predictions
    best = sorted(enumerate(scores), key=lambda each: -each[1])[:2]
    np.testing.assert_allclose(found["own"], [vectors] * 2, atol=1e-5)
    np.testing.assert_allclose(found["normalised"], [vectors / np.linalg.norm(vectors, axis=1)[:, None]] * 2, atol=1e-5)
    np.testing.assert_allclose(found["ranked"], [best] * 3, atol=1e-5)
