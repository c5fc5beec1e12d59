"""Small models with the files that give them a task."""

import base64
import io
import json

import numpy as np
from onnx import helper
from PIL import Image
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from tests.support import graphs
from tests.support.graphs import graph, noise, save

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "a", "shared", "taxi", "bird", "what", "is", "jitney", "good", "bad"]


def tokenizer():
    made = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "[UNK]"))
    made.normalizer, made.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.Whitespace()
    made.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", [("[CLS]", 2), ("[SEP]", 3)]
    )
    return made


def token_inputs(*texts):
    ids = np.array([tokenizer().encode(*texts).ids])
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def encoder(**sizes):
    model = graphs.transformer(**sizes)
    del model.graph.output[1]
    return model


def text_scorer(classes):
    model = graphs.transformer()
    model.graph.node.append(helper.make_node("MatMul", ["first", "head"], ["logits"]))
    model.graph.initializer.extend(graph("(float x) => (float x) {}", head=noise(8, classes)).graph.initializer)
    del model.graph.output[:]
    model.graph.output.append(helper.make_tensor_value_info("logits", 1, ["N", classes]))
    return model


def with_files(folder, model, config=None, **files):
    """Each keyword is a JSON file's name without its ending; `labels` is labels.txt, and `pooling` 1_Pooling's."""
    save(folder, model, config)
    if "input_ids" in [value.name for value in model.graph.input]:
        # As published tokenizers often do, this one would cut and pad silently.
        saved = tokenizer()
        saved.enable_truncation(6), saved.enable_padding(length=6), saved.save(str(folder / "tokenizer.json"))
    for name, content in files.items():
        path = folder / {"labels": "labels.txt", "pooling": "1_Pooling/config.json", "about": "config.json"}.get(
            name, f"{name}.json"
        )
        path.parent.mkdir(exist_ok=True)
        path.write_text("\n".join(content) if name == "labels" else json.dumps(content))
    return folder


def picture_echo(shape="[N, 3, 8, 12]", kind="float"):
    return graph(f"({kind}{shape} x) => ({kind}{shape} y) {{ y = Identity(x) }}")


def colour_classifier(rows="N"):
    """Its scores are the mean of each channel."""
    return graph(f"(float[{rows}, 3, 16, 16] x) => (float[{rows}, 3] y) {{ p = GlobalAveragePool(x)  y = Flatten(p) }}")


def detector(shape="[N, 3, 64, 64]", **outputs):
    """Gives the same `outputs` for any picture."""
    declared = ", ".join(f"float[N, {value.shape[0]}, {value.shape[1]}] {name}" for name, value in outputs.items())
    nodes = " ".join(f"{name} = Add(none, all_{name})" for name in outputs)
    zeros = "m = ReduceMean(x, axes)  s = Squeeze(m, last)  none = Mul(s, zero)"
    text = f"(float{shape} x) => ({declared}) {{ {zeros} {nodes} }}"
    return graph(
        text,
        axes=[1, 2, 3],
        last=[3],
        zero=0.0,
        **{f"all_{name}": value.astype("f4") for name, value in outputs.items()},
    )


def photo(width=40, height=30, seed=0):
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 5, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def file_of(picture, kind="PNG", **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def b64(content):
    return {"b64": base64.b64encode(content).decode()}
