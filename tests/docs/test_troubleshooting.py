"""Each message on the troubleshooting page is what a user gets for the mistake, with the status that the page gives."""

import ast
import re

import numpy as np
import onnx
import pytest

from tests.support.docs import pattern_of, table_rows, text_of
from tests.support.graphs import busy, graph, lookup, mlp, noise, save
from tests.support.outside import ROOT
from tests.support.servers import body_of, run_jitney, serving
from tests.support.task_models import colour_classifier, encoder, with_files

PAGE = text_of("docs/troubleshooting.md")
ROWS = table_rows(PAGE, "| Status | Message | Cause and repair |")
ROWS += [[None, *row] for row in table_rows(PAGE, "| Message | Cause and repair |")]
STATUSES = {re.sub(r"^(`+)(.*)\1$", r"\2", message): status and int(status) for status, message, _ in ROWS}
# These need a GPU, a network, another installation, a kill or a heavy load. They are only looked up in the source.
NOT_PROVOKED = {
    "... needs the ... extra",
    "... has no ONNX file. If it is a Transformers model, run: ...",
    "not enough memory on ...: the model needs ...",
    "cannot copy the weights to the cache folder",
    "cannot download ...",
    "cannot use the GPU: ...",
    "no NVIDIA driver was found",
    "this onnxruntime was built without CUDA",
    "cuda_graphs needs every node on the GPU",
    "the queue is full: ...",
    "the request's timeout of ... s passed while it was queued",
    "the server's memory for requests is in use",
    "the model's process has died, and is being restarted",
    "internal error; the server's log has the cause",
    "cannot go on with ..., since ...",
    "Parquet needs pyarrow",
    "reload failed",
    "anyone who can reach this address can use the models",
}
KEY = {"Authorization": "Bearer key"}


HANDLERS = {
    "imports": "import no_such_package",
    "unnamed": "class Model: ...",
    "idle": "class Handler: ...",
    "raises": "class Handler:\n def predict(self, rows): return 1 / 0",
    "exits": "import os\nclass Handler:\n def predict(self, rows): os._exit(1)",
}


def save_handlers(folder):
    for name, code in HANDLERS.items():
        (folder / name).mkdir()
        (folder / name / "handler.py").write_text(code)
    (folder / "async" / "1").mkdir(parents=True)
    (folder / "async" / "1" / "model.py").write_text(
        "class TritonPythonModel:\n async def execute(self, requests): ..."
    )


def save_broken_models(folder):
    (folder / "pointer.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    (folder / "cut.onnx").write_bytes(mlp().SerializeToString()[:100])
    onnx.save(mlp(), folder / "apart.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    (folder / "weights").unlink()
    (save(folder / "two", mlp()) / "model.onnx").rename(folder / "two" / "a.onnx")
    onnx.save(mlp(), folder / "two" / "b.onnx")
    save(folder / "unknown-op", graph("(float[N] x) => (float[N] y) { y = NoSuchOp(x) }"))
    (save(folder / "tensorrt", mlp()) / "config.pbtxt").write_text('backend: "tensorrt"')
    save(folder / "misspelt", mlp(), {"bathcing": {}})
    with_files(folder / "labelled", mlp(), labels=["only one"])
    save(folder / "rough", mlp(), {"precision": "fp16", "precision_tolerance": 1e-9})


def save_working_models(folder):
    save(folder / "mlp", mlp())
    for version in "12":
        save(folder / "versioned" / version, mlp())
    (folder / "versioned" / "model.yaml").write_text("versions: all")
    save(folder / "lookup", lookup())
    save(folder / "busy", busy())
    save(folder / "pictures", colour_classifier())
    save(folder / "mixes", graph("(float[N, 2] x) => (float[N, 2] y) { y = Softmax<axis = 0>(x) }"))
    save(folder / "pairs", graph("(float[N] x) => (float[M, 2] y) { y = Reshape(x, pairs) }", pairs=[-1, 2]))
    save(folder / "columns", graph("(float[N] age, float[N] fare) => (float[N] y) { y = Add(age, fare) }"))
    counter = graph("(float[N, 1] x, float[N, 1] total) => (float[N, 1] y) { y = Add(x, total) }")
    save(folder / "counter", counter, {"sequence": {"state": {"total": "y"}}})
    with_files(folder / "text", encoder(), tokenizer_config={"model_max_length": 8, "a_new_field": 1})
    with_files(folder / "more-text", encoder())


def wrong_requests():
    """(path, body) for each."""
    infer, predict = "/v2/models/{}/infer".format, "/v1/models/{}:predict".format
    short = {"inputs": [{"name": "x", "shape": [1, 4], "datatype": "FP32", "data": [1]}]}
    return [
        (infer("mpl"), {}),
        (infer("misspelt"), {}),
        (infer("mlp"), "request.json"),
        (infer("mlp"), body_of({"z": noise(1, 4)})),
        (infer("mlp"), body_of({"x": noise(4)})),
        (infer("mlp"), body_of({"x": np.zeros((1, 4))})),
        (infer("mlp"), short),
        (infer("mlp"), {"instances": [[1, 2, 3, 4]]}),
        (infer("mlp"), " " * 5000),
        (infer("lookup"), body_of({"ids": np.array([[0, 10]])})),
        (infer("pairs"), body_of({"x": noise(3)})),
        (infer("busy"), body_of({"steps": np.array(10**12)})),
        (infer("counter"), body_of({"x": noise(1, 1)})),
        (predict("mlp"), {"parameters": {}}),
        (predict("lookup"), {"instances": [[[1, 2], [3, 4]]]}),
        (predict("mlp"), {"instances": [[1, 2, 3, 4]] * 11}),
        (predict("text"), {"instances": ["a taxi " * 9]}),
        (predict("lookup"), {"instances": ["a taxi"]}),
        (predict("pictures"), {"instances": [{"b64": "AAAA"}]}),
        (predict("columns"), {"dataframe_records": [{"aeg": 1, "fare": 2}]}),
        (predict("columns"), {"instances": [{"age": None, "fare": 2}]}),
        (predict("raises"), {"instances": [1]}),
        (predict("exits"), {"instances": [1]}),
        (infer("raises"), {"inputs": []}),
        ("/v1/embeddings", {"input": "a taxi"}),
        ("/v1/embeddings", {"model": "mlp", "input": "a taxi"}),
        ("/v1/embeddings", {"model": "text", "input": [[99_999]]}),
        ("/v2/repository/models/mlp/unload", None),
    ]


def wrong_commands(server, models, folder):
    (folder / "empty").mkdir()
    (rows := folder / "rows.csv").write_text("id,age,fare\n1,2,3\n")
    (folder / "taken.csv").touch()
    url = f"{server.url}/v2/models"
    return [
        ["serve", "--port", server.port],
        ["serve", folder / "absent"],
        ["serve", folder / "empty"],
        ["serve", models / "raises"],
        ["serve", "--set", "precision="],
        ["serve", "--tls-cert-file", rows],
        ["predict", f"{url}/columns", rows, folder / "taken.csv"],
        ["predict", f"{url}/columns", rows, folder / "scores.csv"],
        ["predict", f"{url}/versioned", rows, folder / "other.csv"],
    ]


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    """(status, text) for all that the mistakes bring. What a command prints has no status."""
    folder = tmp_path_factory.mktemp("models")
    save_broken_models(folder)
    save_working_models(folder)
    save_handlers(folder)
    limits = ["--max-body-bytes=4096", "--max-instances=10", "--max-run-seconds=2"]
    with serving(folder, "--api-key=key", "--allow-code", *limits) as server:
        headers = KEY | {"User-Agent": "OpenAI/Python"}
        replies = [server.request("POST", path, body, headers) for path, body in wrong_requests()]
        replies.append(server.get("/v2"))
        printed = [server.stdout, *(line["error"] for line in server.logs("model unavailable"))]
        for arguments in wrong_commands(server, folder, tmp_path_factory.mktemp("files")):
            refused = run_jitney(*arguments, JITNEY_PORT="0", JITNEY_DEVICE="cpu", JITNEY_API_KEY="key")
            assert refused.returncode != 0
            printed.append(refused.stderr)
    return [(reply.status, str(reply.error)) for reply in replies] + [(None, text) for text in printed]


@pytest.fixture(scope="module")
def source_strings():
    files = [path for name in ("service", "runtime") for path in (ROOT / name).rglob("*.py")]
    nodes = [node for path in files for node in ast.walk(ast.parse(path.read_text()))]
    parts = [node.values if isinstance(node, ast.JoinedStr) else [node] for node in nodes]
    texts = ("".join(str(part.value) if isinstance(part, ast.Constant) else "?" for part in each) for each in parts)
    return "\n".join(set(texts))


@pytest.mark.parametrize("message", [message for message in STATUSES if message not in NOT_PROVOKED])
def test_a_mistake_brings_its_message(seen, message):
    texts = [text for status, text in seen if status == STATUSES[message]]
    assert any(re.search(pattern_of(message.strip(".")), text) for text in texts), "\n".join(texts)


@pytest.mark.parametrize("message", sorted(NOT_PROVOKED))
def test_any_other_message_is_in_the_source(source_strings, message):
    assert message in STATUSES
    assert re.search(pattern_of(message.strip(".")), source_strings)
