"""Writes the folders under models/ that are not there yet. One that exists is never touched.

Run it as `python -m tests.released.make_models`, with the release that is being pinned installed.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import joblib
import numpy as np
import onnx
import onnx.parser
import pandas
from PIL import Image
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from .helpers import JITNEY, MODELS, PICTURE

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "a", "shared", "taxi", "bird"]
COLOURS = "red\ngreen\nblue\n"


def graph(text, **weights):
    """`text` is "(inputs) => (outputs) { nodes }", in ONNX's text syntax."""
    opsets = '"": 18'
    for domain, version in (("ai.onnx.ml", 3), ("ai.jitney", 1)):
        if domain in text:
            opsets += f', "{domain}": {version}'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]> stored {text}")
    for name, value in weights.items():
        array = np.asarray(value)
        if array.dtype == np.float64:
            array = array.astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    for node in model.graph.node:
        node.name = f"make/{node.output[0]}"
    return model


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape).round(2)


def plus(amount):
    return graph("(float[N, 2] x) => (float[N, 2] y) { y = Add(x, amount) }", amount=float(amount))


def layers(rows="N"):
    """Whole weights, so that its answers are the same to the last bit on any CPU."""
    return graph(
        f"""(float[{rows}, 2] x) => (float[{rows}, 3] y) {{
            sums = MatMul(x, w)  hidden = Relu(sums)  y = Add(hidden, b)
        }}""",
        w=[[1.0, -1.0, 2.0], [3.0, 1.0, -2.0]],
        b=[0.0, 1.0, 2.0],
    )


def two_outputs():
    return graph("(float[N, 2] x) => (float[N, 2] y, float[N, 2] z) { y = Neg(x)  z = Add(x, x) }")


def running_sum():
    return graph(
        "(float[N, 1] x, float[N, 1] sum) => (float[N, 1] y, float[N, 1] next) { y = Add(x, sum)  next = Identity(y) }"
    )


def weighted_sum():
    """Shows what it was padded with, and on which side."""
    return graph("(float[N, 4] x) => (float[N, 1] y) { y = MatMul(x, w) }", w=[[1000.0], [100.0], [10.0], [1.0]])


def every_type():
    kinds = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 float double bfloat16 string"
    inputs = ", ".join(f"{kind}[N] in_{kind}" for kind in kinds.split())
    nodes = " ".join(f"out_{kind} = Identity(in_{kind})" for kind in kinds.split())
    return graph(f"({inputs}) => ({inputs.replace(' in_', ' out_')}) {{ {nodes} }}")


def convolution():
    # Each pair of weights differs in sign, so the 16-bit sums of CPUs without VNNI cannot overflow.
    kernels = np.reshape([1.0, -0.5, -0.75, 1.0], (2, 2, 1, 1))
    return graph("(float[N, 2, 1, 2] x) => (float[N, 2, 1, 2] y) { y = Conv(x, kernels) }", kernels=kernels)


def encoder():
    return graph(
        """(int64[N, S] input_ids, int64[N, S] attention_mask) => (float[N, S, 4] last_hidden_state) {
            last_hidden_state = Gather(table, input_ids)
        }""",
        table=noise(len(WORDS), 4),
    )


def text_scorer(classes):
    return graph(
        f"""(int64[N, S] input_ids, int64[N, S] attention_mask) => (float[N, {classes}] logits) {{
            words = Gather(table, input_ids)
            flat = Cast<to = 1>(attention_mask)
            mask = Unsqueeze(flat, last)
            seen = Mul(words, mask)
            logits = ReduceSum<keepdims = 0>(seen, length)
        }}""",
        table=noise(len(WORDS), classes) / 2,
        last=[2],
        length=[1],
    )


def tokenizer():
    made = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "[UNK]"))
    made.normalizer = normalizers.Lowercase()
    made.pre_tokenizer = pre_tokenizers.Whitespace()
    made.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", [("[CLS]", 2), ("[SEP]", 3)]
    )
    return {"tokenizer.json": made.to_str()}


def colour_scorer():
    return graph(
        """(float[N, 3, 8, 8] x) => (float[N, 3] means) {
            pooled = GlobalAveragePool(x)  means = Flatten(pooled)
        }"""
    )


def two_colour_scorers():
    return graph(
        """(float[N, 3, 8, 8] x) => (float[N, 3] means, float[N, 3] peaks) {
            pooled = GlobalAveragePool(x)  means = Flatten(pooled)  best = GlobalMaxPool(x)  peaks = Flatten(best)
        }"""
    )


def picture_echo(shape="[N, 3, H, W]"):
    return graph(f"(float{shape} x) => (float{shape} y) {{ y = Identity(x) }}")


def detector(**outputs):
    """Gives the same `outputs` for any picture."""
    declared = ", ".join(f"float[N, {len(rows)}, {len(rows[0])}] {name}" for name, rows in outputs.items())
    nodes = " ".join(f"{name} = Add(zeros, all_{name})" for name in outputs)
    return graph(
        f"""(float[N, 3, 16, 16] x) => ({declared}) {{
            mean = ReduceMean(x, axes)  each = Squeeze(mean, last)  zeros = Mul(each, zero)  {nodes}
        }}""",
        axes=[1, 2, 3],
        last=[3],
        zero=0.0,
        **{f"all_{name}": np.array(rows, np.float32) for name, rows in outputs.items()},
    )


def folder(model, settings=None, files=None):
    contents = {"model.onnx": model, **(files or {})}
    if settings is not None:
        contents["model.yaml"] = settings
    return contents


def versions(settings, count=3):
    """Version n adds n."""
    contents = {f"{number}/model.onnx": plus(number) for number in range(1, count + 1)}
    if settings is not None:
        contents["model.yaml"] = settings
    return contents


def layouts():
    zip_map = """(float[N, 2] x) => (seq(map(string, float)) y) {
        y = ai.onnx.ml.ZipMap<classlabels_strings = ["no", "yes"]>(x)
    }"""
    own_op = """(float[N, S, 2] hidden, int64[N, S] mask) => (float[N, 2] y) {
        y = ai.jitney.MaskedPool<mode = "mean", normalize = 1>(hidden, mask)
    }"""
    optional = graph("(float[N, 2] x, float[1] amount) => (float[N, 2] y) { y = Add(x, amount) }", amount=[5.0])
    return {
        "bare.onnx": plus(1),
        "types.onnx": every_type(),
        "fixed-batch.onnx": layers(rows=1),
        "optional.onnx": optional,
        "zip-map.onnx": graph(zip_map),
        "own-op.onnx": graph(own_op),
        "plain": folder(layers(), files={"labels.txt": COLOURS}),
        "any-name": {"network.onnx": two_outputs(), "model.yml": "outputs: z\nbatching:\n"},
        "external": write_external,
        "converted": write_converted,
    }


def roll_outs():
    return {
        "versions-default": versions(None, 2) | {"10/model.onnx": plus(10)},
        "versions-latest": versions("versions: latest", 2),
        "versions-all": versions("versions: all", 1) | {"2/model.onnx": two_outputs(), "2/model.yaml": "outputs: [z]"},
        "versions-listed": versions("versions: [1, 2]"),
        "versions-one": versions("versions: 1", 2),
        "versions-newest": versions("versions: {latest: 2}"),
        "canary-always": versions("canary: {version: 2, share: 1}", 2),
        "canary-never": versions("canary: {version: 2, share: 0}", 2),
        "shadow": versions("shadow: {version: 2, tolerance: 0.5}", 2),
    }


def settings():
    wide = graph("(float[N, 2] x) => (float[N, 3] y) { y = MatMul(x, w) }", w=noise(2, 3))
    mixes_rows = graph("(float[N, 2] x) => (float[N, 2] y) { y = Softmax<axis = 0>(x) }")
    grid = graph("(float[N, 1, S] x) => (float[N, 1, S] y) { y = Add(x, x) }")
    samples = {
        "samples/1.npz": {"x": np.float32([[[[2, -2]], [[-2, 2]]]])},
        "samples/2.npz": {"x": np.float32([[[[1, 0.5]], [[-1, 0]]]])},
    }
    pipeline = """
pipeline:
  - {model: versions-listed, name: first, version: 1, inputs: {x: features}, outputs: {y: shifted}}
  - {model: plain, inputs: {x: shifted}, outputs: {y: scores}}
outputs: [scores]
"""
    tuned = """
device: [cpu:0, CPU:1]
threads: 3
runner: bucketed
cuda_graphs: false
precision: fp32
batching: {max_rows: 4, max_delay_ms: 2}
"""
    return {
        "tuned": folder(layers(), tuned),
        "gpu-keys": folder(layers(), "{device: auto, runner: auto, cuda_graphs: true, tf32: true}"),
        "unbatched": folder(layers(), "{device: cpu, runner: plain, batching: {enabled: false}}"),
        "mixes-rows": folder(mixes_rows),
        "forced": folder(mixes_rows, "batching: {enabled: true}"),
        "pruned": folder(layers(), "outputs: [hidden]"),
        "fp16": folder(wide, "precision: FP16"),
        "int8": folder(wide, "precision: int8"),
        "int8-samples": folder(convolution(), "{precision: int8, precision_tolerance: 0.2}", samples),
        "padding-right": folder(weighted_sum(), "padding: {values: {x: 9}, length: 4, truncate: true}"),
        "padding-left": folder(weighted_sum(), "padding: {values: {x: 0}, side: left, length: 4}"),
        "padding-longest": folder(
            grid, "padding: {values: {x: 0}, side: right, length: longest, max_length: 3, axes: {x: 2}}"
        ),
        "padding-untrimmed": folder(plus(1), "padding: {values: {x: 5}, length: 2, axes: {y: null}}"),
        "sequence": folder(running_sum(), "sequence: {state: {sum: next}, max_sequences: 2, idle_seconds: 90}"),
        "pipeline": {"model.yaml": pipeline},
        "placement": folder(layers(), 'placement: {"make/sums": "cpu:0", "make/h*": "cpu:1"}'),
        "sparse": folder(layers(), "sparse: [x]"),
    }


def triton():
    model = """
name: "triton"
platform: "onnxruntime_onnx"
max_batch_size: 4
default_model_filename: "network.onnx"
version_policy { specific { versions: [1] } }
input [ { name: "x" data_type: TYPE_FP32 dims: [1, 2] reshape { shape: [2] } } ]
output [ { name: "z" data_type: TYPE_FP32 dims: [2] label_filename: "classes.txt" } ]
dynamic_batching {
  preferred_batch_size: [2, 4]
  max_queue_delay_microseconds: 100
  priority_levels: 2
  default_priority_level: 1
  default_queue_policy { default_timeout_microseconds: 60000000 max_queue_size: 16 }
}
instance_group [ { count: 2 kind: KIND_CPU } ]
model_warmup [
  { name: "zeros" batch_size: 1 inputs { key: "x" value { data_type: TYPE_FP32 dims: [1, 2] zero_data: true } } },
  { name: "noise" batch_size: 2 inputs { key: "x" value { data_type: TYPE_FP32 dims: [1, 2] random_data: true } } },
  { name: "file" batch_size: 1 inputs { key: "x" value { data_type: TYPE_FP32 dims: [1, 2] input_data_file: "x" } } }
]
parameters { key: "intra_op_thread_count" value { string_value: "2" } }
parameters { key: "inter_op_thread_count" value { string_value: "1" } }
parameters { key: "execution_mode" value { string_value: "0" } }
parameters { key: "enable_mem_arena" value { string_value: "1" } }
parameters { key: "enable_mem_pattern" value { string_value: "0" } }
optimization { graph { level: 1 } }
response_cache { enable: true }
"""
    stateful = """
backend: "onnxruntime"
max_batch_size: 4
input [ { name: "x" data_type: TYPE_FP32 dims: [1] } ]
output [ { name: "y" data_type: TYPE_FP32 dims: [1] } ]
sequence_batching {
  max_sequence_idle_microseconds: 30000000
  state [ { input_name: "sum" output_name: "next" data_type: TYPE_FP32 dims: [1] } ]
}
"""
    ensemble = """
platform: "ensemble"
max_batch_size: 4
input [ { name: "IN" data_type: TYPE_FP32 dims: [2] } ]
output [ { name: "OUT" data_type: TYPE_FP32 dims: [3] } ]
ensemble_scheduling {
  step [
    { model_name: "versions-listed" model_version: 1
      input_map { key: "x" value: "IN" } output_map { key: "y" value: "shifted" } },
    { model_name: "plain" model_version: -1
      input_map { key: "x" value: "shifted" } output_map { key: "y" value: "OUT" } }
  ]
}
"""
    return {
        "triton": {
            "config.pbtxt": model,
            "1/network.onnx": two_outputs(),
            "2/network.onnx": plus(2),
            "classes.txt": "no\nyes\n",
            "warmup/x": np.float32([1, 2]).tobytes(),
        },
        "triton-overruled": {
            "config.pbtxt": "max_batch_size: 8\nversion_policy { all {} }",
            "model.yaml": "batching: {max_rows: 2}",
            "1/model.onnx/model.onnx": plus(1),
            "2/model.onnx": plus(2),
        },
        "triton-sequence": {"config.pbtxt": stateful, "1/model.onnx": running_sum()},
        "triton-ensemble": {"config.pbtxt": ensemble},
    }


def text_tasks():
    published = {
        "onnx/model.onnx": encoder(),
        "config.json": '{"architectures": ["BertModel"]}',
        "1_Pooling/config.json": '{"pooling_mode_cls_token": true, "pooling_mode_mean_tokens": false}',
        "modules.json": json.dumps(
            [{"type": f"sentence_transformers.models.{each}"} for each in ("Transformer", "Pooling")]
        ),
        "sentence_bert_config.json": '{"max_seq_length": 6}',
    }
    sentiment = {
        "config.json": '{"id2label": {"0": "bad", "1": "fair", "2": "good"}}',
        "tokenizer_config.json": '{"model_max_length": 7}',
    }
    cut = "{task: embed, text: {pooling: mean, normalize: false, max_length: 6, truncate: true}}"
    return {
        "embed": folder(encoder(), files=tokenizer()),
        "embed-published": published | tokenizer(),
        "embed-mean": folder(encoder(), cut, tokenizer()),
        "embed-first": folder(encoder(), "text: {pooling: first, normalize: true}", tokenizer()),
        "embed-last": folder(encoder(), "text: {pooling: last}", tokenizer()),
        "rerank": folder(text_scorer(1), files=tokenizer()),
        "rerank-two-classes": folder(text_scorer(2), "{task: rerank, activation: softmax}", tokenizer()),
        "classify-text": folder(text_scorer(3), files=tokenizer() | sentiment),
        "classify-text-sigmoid": folder(text_scorer(3), "{task: classify-text, activation: sigmoid}", tokenizer()),
        "no-task": folder(text_scorer(3), "task: none", tokenizer()),
    }


def picture_tasks():
    processor = {
        "do_resize": True,
        "size": {"height": 8, "width": 8},
        "resample": 3,
        "do_rescale": True,
        "rescale_factor": 1 / 255,
        "do_normalize": True,
        "image_mean": [0.5, 0.5, 0.5],
        "image_std": [0.25, 0.25, 0.25],
    }
    levels = "divide_by: 1, mean: 0, std: 1"
    scaled = "divide_by: 100, mean: [0.1, 0.2, 0.3], std: [1, 2, 4]"
    return {
        "classify-image": folder(colour_scorer(), files={"labels.txt": COLOURS}),
        "classify-image-published": folder(colour_scorer(), files={"preprocessor_config.json": json.dumps(processor)}),
        "classify-image-chosen": folder(
            two_colour_scorers(), "{task: classify-image, task_output: peaks, activation: none}"
        ),
        "image-stretch": folder(
            picture_echo(), f"image: {{size: [1, 2], fit: stretch, filter: bicubic, channels: bgr, {scaled}}}"
        ),
        "image-crop": folder(
            picture_echo(),
            f"image: {{size: 2, fit: crop, shortest_edge: 3, filter: bilinear, channels: rgb, layout: nchw, {levels}}}",
        ),
        "image-letterbox": folder(picture_echo(), f"image: {{size: [3, 2], fit: letterbox, fill: 7, {levels}}}"),
        "image-center": folder(
            picture_echo("[N, H, W, 3]"), f"image: {{size: 2, fit: center, layout: nhwc, {levels}}}"
        ),
    }


def detection_tasks():
    # The first two boxes overlap by 0.75.
    corners = [[0, 0, 8, 8], [0, 0, 8, 6], [8, 8, 16, 16]]
    centres = [[4, 4, 8, 8], [4, 3, 8, 6], [12, 12, 8, 8]]
    scores = [[0.9, 0.1, 0.2], [0.8, 0.7, 0.1], [0.1, 0.3, 0.6]]
    in_pixels = detector(boxes=corners, scores=scores)
    in_fractions = detector(boxes=np.array(centres) / 16, scores=scores)
    loose = """
task: detect
detection:
  score_threshold: 0.25
  iou_threshold: 0.8
  max_detections: 4
  box_format: corners
  box_units: pixels
  background: last
"""
    across = "detection: {across_classes: true, box_format: center, box_units: fractions, background: none}"
    labels = {"labels.txt": COLOURS}
    return {
        "detect": folder(in_pixels, files=labels),
        "detect-loose": folder(in_pixels, loose, labels),
        "detect-across": folder(in_fractions, across, labels),
        "detect-background": folder(in_pixels, "detection: {background: first}", labels),
        "yolo-v8": folder(detector(output0=np.hstack([centres, scores]).T), files=labels),
        "yolo-v5": folder(detector(output0=np.hstack([centres, [[0.5], [1], [1]], scores])), files=labels),
    }


def write_external(path):
    path.mkdir()
    onnx.save(layers(), path / "model.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)


def write_converted(path):
    table = pandas.DataFrame({"miles": [1.0, 2.0, 8.0, 9.0], "day": ["week", "end", "week", "end"]})
    columns = ColumnTransformer([("scaled", StandardScaler(), ["miles"]), ("coded", OneHotEncoder(), ["day"])])
    fitted = make_pipeline(columns, LogisticRegression()).fit(table, ["walk", "walk", "walk", "ride"])
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "fares.joblib")
        joblib.dump(fitted, source)
        subprocess.run([JITNEY, "convert", source, path], check=True)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if callable(content):
        content(path)
    elif path.suffix == ".npz":
        np.savez(path, **content)
    elif isinstance(content, dict):
        for name, each in content.items():
            write(path / name, each)
    elif isinstance(content, onnx.ModelProto):
        onnx.save(content, path)
    elif isinstance(content, bytes):
        path.write_bytes(content)
    else:
        path.write_text(content.strip() + "\n")


def main():
    for kind in (layouts, roll_outs, settings, triton, text_tasks, picture_tasks, detection_tasks):
        for name, content in kind().items():
            if not (MODELS / name).exists():
                write(MODELS / name, content)
    if not PICTURE.exists():
        levels = np.random.default_rng(0).integers(0, 256, (4, 8, 3)) * [1, 0.6, 0.3]
        Image.fromarray(levels.astype(np.uint8)).save(PICTURE)


if __name__ == "__main__":
    main()
