"""The models that the fuzzer's bodies are for."""

import json

from tests.support import graphs
from tests.support.task_models import b64, colour_classifier, encoder, file_of, photo, text_scorer, with_files


def save_models(folder):
    """An echo for some types, and a model for each kind of task. Returns valid bodies for those."""
    for datatype in ("FP32", "FP64", "FP16", "BF16", "UINT8", "INT32", "INT64", "BOOL", "BYTES"):
        graphs.save(folder / datatype, graphs.echo(datatype, "[N, M]"))
    with_files(folder / "embed", encoder())
    with_files(folder / "rerank", text_scorer(1), {"task": "rerank"})
    with_files(folder / "picture", colour_classifier(), {"task": "classify-image"})
    linear = graphs.graph("(float[N, 9] x) => (float[N, 2] y) { y = MatMul(x, w) }", w=graphs.noise(9, 2))
    with_files(folder / "sparse", linear, {"sparse": "x"})
    pictures = [file_of(photo(4, 3), kind) for kind in ("PNG", "JPEG")]
    documents = {
        "embed": [{"input": ["a cat", "b"], "dimensions": 2}, {"input": [[1, 2]], "encoding_format": "base64"}],
        "rerank": [{"query": "a", "texts": ["b", "c"], "truncate": True}],
        "picture": [{"instances": [b64(pictures[0])], "parameters": {"top_k": 1}}],
        "sparse": [{"instances": [{"indices": [1, 8], "values": [0.5, 2]}]}],
    }
    bodies = {name: [json.dumps(each).encode() for each in listed] for name, listed in documents.items()}
    return bodies | {"picture": bodies["picture"] + pictures}
