"""preprocess and postprocess around an ONNX model, and handlers in pipelines."""

import httpx
import numpy as np
import pytest
import yaml
from PIL import Image

from tests.support.graphs import echo, graph, plus, save, solo
from tests.support.handlers import SERVERS, save_handler, together
from tests.support.servers import body_of, serving
from tests.support.task_models import (
    WORDS,
    b64,
    colour_classifier,
    detector,
    encoder,
    file_of,
    text_scorer,
    token_inputs,
    with_files,
)

PRE = """
def preprocess(self, row):
    if isinstance(row, bytes):
        return {"x": np.frombuffer(row, np.uint8)}
    if row == "bad":
        raise ValueError("not this one")
    if isinstance(row, dict):
        return row
    self.same = getattr(self, "same", np.zeros(4))
    self.same[:] = row
    return {"x": self.same}
"""
POST = """
def postprocess(self, outputs, row):
    if row == 13:
        raise KeyError(row)
    return {"row": len(row) if isinstance(row, bytes) else row, **outputs}
"""
TOKENS = f"""
def preprocess(self, row):
    ids = [2, *map({WORDS}.index, row["text"].split()), 3]
    return {{"input_ids": ids, "attention_mask": [1] * len(ids)}}
"""
FLAT = "def preprocess(self, row): return np.ones((3, {0}, {0})) * np.reshape(row, (3, 1, 1))"
BOXES, SCORES = np.array([[0.25, 0.25, 0.5, 0.75], [0, 0, 1, 1]]), np.array([[0.1, 0.9], [0.1, 0.1]])
LEVELS = {"image": {"mean": 0, "std": 1, "divide_by": 1}}
COLOURS = ["red", "green", "blue"]
DOUBLING = "def preprocess(self, row): return {'x': np.multiply(row['x'], 2)}\n"
SCALING = "def postprocess(self, outputs, row): return {'y': outputs['y'] * 10 + row['x'][0]}\n"
STEPS = {"doubling": DOUBLING, "scaling": SCALING, "doubling-scaling": DOUBLING + SCALING}
FOLLOWING = {"inputs": {"x": "y"}, "outputs": {"y": "z"}}
MEASURED = """
def preprocess(self, row): return [len(row["word"])] * 4
def postprocess(self, outputs, row): return 2**24 + int(outputs["y"][0])
"""


def save_pipeline(folder, steps):
    folder.mkdir()
    (folder / "model.yaml").write_text(yaml.safe_dump({"pipeline": steps}))
    return folder


@pytest.fixture(scope="module", params=SERVERS)
def server(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("around")
    for name, methods in {"both": PRE + POST, "pre": PRE, "post": POST, "neither": "pass"}.items():
        save_handler(save(folder / name, plus(1)), methods)
    save_handler(save(folder / "integers", echo("INT8", "[N, L]")), PRE + POST)
    whole = graph("(float[2, 2] x) => (float[2, 2] y) { y = MatMul(x, x) }")
    save_handler(save(folder / "whole", whole), PRE + POST)
    columns = graph("(float[2, N] x, float by) => (float[2, N] y) { y = Mul(x, by) }")
    save_handler(save(folder / "columns", columns), PRE + POST)
    for name, methods in {"text-pre": TOKENS, "text-post": POST}.items():
        save_handler(with_files(folder / name, encoder(), {"text": {"pooling": "mean", "normalize": False}}), methods)
    for name, methods in {"picture-pre": FLAT.format(16), "picture-post": POST}.items():
        save_handler(with_files(folder / name, colour_classifier(), LEVELS, labels=COLOURS), methods)
    for name, methods in {"boxes-pre": FLAT.format(64), "boxes-post": POST}.items():
        save_handler(with_files(folder / name, detector(scores=SCORES, boxes=BOXES), labels=["cat", "dog"]), methods)
    save_handler(with_files(folder / "scorer", text_scorer(2), labels=["no", "yes"]), TOKENS)
    save_handler(folder / "twice", "def predict(self, rows): return [np.multiply(row['v'], 2) for row in rows]")
    steps = [
        {"model": "twice", "inputs": {"v": "raw"}, "outputs": {"w": "x"}},
        {"model": "neither"},
        {"model": "twice", "name": "again", "inputs": {"v": "y"}, "outputs": {"w": "z"}},
    ]
    save_handler(folder / "chain", POST, {"pipeline": steps})
    save_handler(folder / "unnamed", "pass", {"pipeline": [{"model": "twice"}]})
    for name, methods in STEPS.items():
        save_handler(save(folder / name, plus(1)), methods)
        save_pipeline(folder / f"through-{name}", [{"model": name}, {"model": "neither", **FOLLOWING}])
    save_handler(save(folder / "measured", plus(1)), MEASURED)
    measuring = [{"model": "measured", "inputs": {"word": "text"}, "outputs": {"size": "size"}}]
    for name, output in {"words": 'output { name: "size" data_type: TYPE_INT64 dims: -1 }', "rounded": ""}.items():
        declared = f'input {{ name: "text" data_type: TYPE_STRING dims: -1 }}\n{output}'
        (save_pipeline(folder / name, measuring) / "config.pbtxt").write_text(declared)
    save_handler(save(folder / "bare", plus(1)), "def preprocess(self, row): return np.array(row, 'f4')")
    save_pipeline(folder / "through-bare", [{"model": "bare"}])
    save_pipeline(folder / "through-task", [{"model": "scorer"}])
    with serving(folder, "--allow-code", *request.param) as started:
        yield started


def test_each_step_is_the_handlers_or_else_the_plain_row_form(server):
    assert server.predict("both", [1, 2]).predictions == [{"row": 1, "y": [2] * 4}, {"row": 2, "y": [3] * 4}]
    assert server.predict("pre", [1, 2]).predictions == [[2] * 4, [3] * 4]
    rows = [{"x": [1, 2, 3, 4]}, {"x": [0, 0, 0, 0]}]
    expected = [{"row": rows[0], "y": [2, 3, 4, 5]}, {"row": rows[1], "y": [1] * 4}]
    assert server.predict("post", rows).predictions == expected
    assert server.predict("post", {"inputs": {"x": [row["x"] for row in rows]}}).json() == {"outputs": expected}
    from_csv = server.predict("post", b"1,2,3,4\n", {"Content-Type": "text/csv; header=absent"})
    assert from_csv.predictions == [{"row": [1, 2, 3, 4], "y": [2, 3, 4, 5]}]
    assert server.predict("neither", [[0, 0, 0, 0]]).predictions == [[1] * 4]
    assert server.predict("both", b"\1\2\3\4").predictions == [{"row": 4, "y": [2, 3, 4, 5]}]


@pytest.mark.parametrize("model", ["both", "pre", "post"])
def test_v2_serves_the_models_own_tensors(server, model):
    assert server.infer(model, {"x": np.zeros((2, 4), "f4")})["y"].tolist() == [[1] * 4] * 2
    assert server.post(model, body_of({"\0row": np.array(["1"], object)})).refuses("unknown input")


def test_rows_on_another_axis_and_an_input_with_none(server):
    rows = [{"x": [1, 2], "by": 10}, {"x": [3, 4], "by": 2}]
    assert [each["y"] for each in server.predict("columns", rows).predictions] == [[10, 20], [6, 8]]
    assert server.predict("whole", [{"x": [[1, 2], [3, 4]]}]).predictions[0]["y"] == [[7, 10], [15, 22]]


@pytest.mark.parametrize(
    ("row", "words", "status"),
    [
        ("bad", "item 1: not this one", 400),
        ({"x": [300]}, "INT8 cannot hold 300", 400),
        ({"x": [1.5]}, "INT8 cannot hold 1.5", 400),
        ({"x": ["1"]}, "got texts", 400),
        ({"x": [1, None]}, "got NoneType", 400),
        ({"x": [[1]]}, "with no batch axis, got [1, 1]", 400),
        ({"z": [1]}, 'gave none for "x"', 500),
        ({"x": [1], "z": [1]}, "no input of the model", 500),
        (13, "the server's log has the cause", 500),
    ],
)
def test_what_preprocess_gives_is_never_changed_in_silence(server, row, words, status):
    assert server.predict("integers", [{"x": [1]}, row]).refuses(words, status)


def test_callers_never_get_each_others_rows(server):
    random = np.random.default_rng(0)
    for lengths in ([3], [1, 2, 3], [3], [3]):
        rows = [{"x": random.integers(0, 133, random.choice(lengths)).tolist()} for _ in range(40)]
        rows[random.integers(40)] = "bad"
        for row, reply in zip(rows, together(server, rows, "integers"), strict=True):
            if row == "bad" or max(row["x"]) > 127:
                assert reply.status == 400
            else:
                assert reply.predictions == [{"row": row, "y": row["x"]}]
        for model in ("both", "pre"):
            for row, reply in enumerate(together(server, list(range(20, 50)), model), 20):
                assert reply.predictions == [{"row": row, "y": [row + 1] * 4} if model == "both" else [row + 1] * 4]


def test_a_text_task_does_the_step_that_is_missing(server):
    texts = ["a shared taxi", "bird"]
    hidden = [solo(encoder())(token_inputs(text))["hidden"][0] for text in texts]
    vectors = server.predict("text-pre", [{"text": text} for text in texts]).predictions
    np.testing.assert_allclose(vectors, [each.mean(0) for each in hidden], atol=1e-5)
    for text, expected, found in zip(texts, hidden, server.predict("text-post", texts).predictions, strict=True):
        assert found["row"] == text
        np.testing.assert_allclose(found["hidden"], expected, atol=1e-5)
    assert server.predict("text-post", texts, query="?dimensions=2").refuses("does not apply")
    logits = solo(text_scorer(2))(token_inputs("bird"))["logits"][0]
    for reply in together(server, [{"text": "bird"}] * 4, "scorer"):
        assert reply.predictions[0][0]["label"] == ["no", "yes"][logits.argmax()]


def test_a_picture_task_does_the_step_that_is_missing(server):
    best = server.predict("picture-pre", [[0, 9, 1], [0, 1, 9]], query="?top_k=1").predictions
    assert [[each["label"] for each in row] for row in best] == [["green"], ["blue"]]
    ((found,),) = server.predict("boxes-pre", [[0, 0, 0]]).predictions
    assert (found["label"], found["box"]) == ("dog", [16, 16, 32, 48])
    picture = file_of(Image.new("RGB", (20, 30), (10, 20, 30)))
    uploaded = httpx.post(f"{server.url}/v1/models/picture-post:predict", files=[("file", picture)]).json()
    assert uploaded == {"predictions": [{"row": len(picture), "y": pytest.approx([10, 20, 30], abs=1e-3)}]}
    (raw,) = server.predict("boxes-post", [b64(picture)]).predictions
    assert (raw["row"], raw["boxes"]) == (b64(picture), BOXES.tolist())


def test_a_handler_is_a_step_and_may_surround_a_pipeline(server):
    raw = np.array([[1, 2, 3, np.inf], [0, 0, 0, 0.5]], "f4")
    body = body_of({"raw": raw})
    assert server.post("chain", body).outputs["z"].tolist() == (2 * (2 * raw + 1)).tolist()
    assert server.predict("chain", [[0, 0, 0, 1]]).predictions == [{"row": [0, 0, 0, 1], "z": [2, 2, 2, 6]}]
    assert server.predict("chain", [[0, 0]]).refuses('step "neither"')
    assert "name its tensors under `inputs` and `outputs`" in server.index()["unnamed", "1"][1]


@pytest.mark.parametrize("model", STEPS)
def test_a_step_answers_as_its_predict_does(server, model):
    x = np.arange(12, dtype="f4").reshape(3, 4)
    y = (2 * x if "doubling" in model else x) + 1
    y = 10 * y + x[:, :1] if "scaling" in model else y
    assert server.infer(f"through-{model}", {"x": x})["z"].tolist() == (y + 1).tolist()
    assert server.predict(f"through-{model}", x.tolist()).predictions == (y + 1).tolist()


def test_a_steps_handler_may_take_and_give_other_tensors_than_its_model(server):
    assert server.predict("words", ["taxi", "bus"]).predictions == [2**24 + 5, 2**24 + 4]
    assert server.predict("rounded", ["taxi"]).refuses("FP32 would round", 500)
    assert server.predict("through-bare", [[0] * 4]).refuses('row is an object with "x"', 500)
    assert "give its handler.py a postprocess" in server.index()["through-task", "1"][1]


@pytest.mark.parametrize("model", ["text-pre", "text-post"])
def test_no_text_route_answers_without_the_handler(server, model):
    bodies = {"/v1/embeddings": {"input": "bird"}} | {key: {"inputs": "bird"} for key in ["/embed", "/", "/tokenize"]}
    for path, body in bodies.items():
        reply = server.request("POST", f"{path}?model={model}", body)
        assert reply.status in (400, 422) and f"{model}:predict".encode() in reply.body, (path, reply.body)
