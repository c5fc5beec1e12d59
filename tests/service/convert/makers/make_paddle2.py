"""One network in each of Paddle's protobuf layouts."""

import zlib  # noqa: F401  Paddle 2 crashes if it is loaded before zlib.

import paddle
from paddle import static
from reference import FOLDER, floats, save_answers

paddle.seed(0)
paddle.enable_static()
x = static.data("x", [None, 6])
scores = static.nn.fc(static.nn.fc(x, 8, activation="tanh"), 3)
executor = static.Executor(paddle.CPUPlace())
executor.run(static.default_startup_program())
inputs = {"x": floats(4, 6)}
outputs = executor.run(feed=inputs, fetch_list=[scores])

static.save_inference_model(str(FOLDER / "two-files" / "inference"), [x], [scores], executor)
graph = (FOLDER / "two-files" / "inference.pdmodel").read_bytes()
program = static.deserialize_program(graph)
for name, joined in (("file-a-weight", None), ("joined-weights", "__params__")):
    static.io.save_vars(executor, str(FOLDER / name), program, predicate=static.io.is_persistable, filename=joined)
    (FOLDER / name / "__model__").write_bytes(graph)
for name in ("two-files", "file-a-weight", "joined-weights"):
    save_answers(name, inputs, outputs)
