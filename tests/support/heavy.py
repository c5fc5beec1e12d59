"""Models with a task, whose memory is nearly all weights."""

import numpy as np

from tests.support.graphs import graph, noise
from tests.support.task_models import b64, file_of, photo, token_inputs, with_files

WIDE, NARROW = 2048, 16
LAYERS = 3
WEIGHT_BYTES = LAYERS * WIDE * WIDE * 4
SMALL_BATCHES = {"batching": {"max_rows": 2}}


def _layers(width):
    """From `h0` to `last`."""
    nodes = " ".join(f"m{at} = MatMul(h{at}, w{at})  h{at + 1} = Tanh(m{at})" for at in range(LAYERS))
    weights = {f"w{at}": noise(width, width, seed=at) / np.float32(width**0.5) for at in range(LAYERS)}
    return f"{nodes}  last = Identity(h{LAYERS})", weights


def embedder(width):
    layers, weights = _layers(width)
    # With long texts, the working memory would rival the weights.
    text = f"""(int64[N, 6] input_ids, int64[N, 6] attention_mask) => (float[N, 6, 8] y)
        {{ words = Gather(table, input_ids)  h0 = MatMul(words, up)  {layers}  y = MatMul(last, down) }}"""
    model = graph(text, table=noise(50, 8), up=noise(8, width), down=noise(width, 8), **weights)
    return model, {}, token_inputs("a good shared taxi"), ["a shared taxi"]


def classifier(width):
    layers, weights = _layers(width)
    text = f"""(float[N, 3, 16, 16] x) => (float[N, 3] y)
        {{ p = GlobalAveragePool(x)  f = Flatten(p)  h0 = MatMul(f, up)  {layers}  y = MatMul(last, down) }}"""
    model = graph(text, up=noise(3, width), down=noise(width, 3), **weights)
    return model, {}, {"x": noise(1, 3, 16, 16)}, [b64(file_of(photo()))]


def sparse(width, transposed=False):
    features, weights = LAYERS * width, noise(LAYERS * width, width)
    text = f"(float[N, {features}] x) => (float[N, {width}] y) {{ y = Gemm<transB = {int(transposed)}>(x, w) }}"
    model = graph(text, w=weights.T if transposed else weights)
    # With one entry there is no sum, whose order could change its rounding.
    return model, {"sparse": "x"}, {"x": np.eye(1, features, 5, "f4")}, [{"indices": [5]}]


# Each takes a width, and gives a graph, its settings, its own inputs and its task's instances.
HEAVY = {
    "embed": embedder,
    "classify-image": classifier,
    "sparse": sparse,
    "sparse-transposed": lambda width: sparse(width, transposed=True),
}


def load_and_use(server, folder, kind, width, config=None):
    """Adds a model to the server's folder, and calls it both ways. Gives its graph, inputs and outputs."""
    name = f"{kind}-{width}-{len(list(folder.iterdir()))}"
    model, own_config, inputs, instances = HEAVY[kind](width)
    with_files(folder / name, model, SMALL_BATCHES | own_config | (config or {}))
    loading = server.admin("load", name)
    assert loading.status == 200, loading.body
    assert len(server.predict(name, instances).predictions) == 1
    return model, inputs, server.infer(name, inputs, binary=True)
