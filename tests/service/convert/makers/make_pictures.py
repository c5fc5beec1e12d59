"""Picture processors and tiny picture models, with their libraries' answers from the raw pictures."""

import json
import platform
import warnings

import numpy as np
import torch
from PIL import Image
from reference import FOLDER, RANDOM

if torch.__version__.endswith("+cpu") and platform.machine() == "x86_64":
    # There PyPI's torchvision cannot load its compiled ops, and its import wants two declared. Transforms use neither.
    for op in ("nms", "qnms"):
        torch.library.define(f"torchvision::{op}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")

import timm
import transformers
from picture_settings import PROCESSORS, TIMM
from timm.models._hub import save_for_hf
from transformers.models.auto.image_processing_auto import IMAGE_PROCESSOR_MAPPING_NAMES

warnings.simplefilter("ignore")
transformers.logging.set_verbosity_error()
torch.manual_seed(0)
torch.set_num_threads(1)


def picture(width, height):
    """It has detail at every scale, so that a crop that is a pixel out shows."""
    layers = [RANDOM.integers(20, 236, (side, side, 3), np.uint8) for side in (5, 20, 80)]
    return Image.fromarray(np.mean([Image.fromarray(each).resize((width, height)) for each in layers], 0).astype("u1"))


PICTURES = [picture(400, 200), picture(173, 291), picture(67, 50)]
for number, each in enumerate(PICTURES):
    each.save(FOLDER / f"{number}.png")


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def save_pixels(folder, prepare):
    np.savez(folder / "pixels.npz", *(prepare(each).numpy() for each in PICTURES))


for name, files in PROCESSORS.items():
    folder = FOLDER / "pixels" / name
    for file, content in files.items():
        write(folder / file, content)
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    save_pixels(folder, lambda each, made=processor: made(each, return_tensors="pt")["pixel_values"][0])

for name, stated in TIMM.items():
    folder = FOLDER / "pixels" / name
    write(folder / "config.json", {"architecture": "resnet18", "pretrained_cfg": stated})
    save_pixels(folder, timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=stated)))

classes = {kind: [*filter(None, names.values())] for kind, names in IMAGE_PROCESSOR_MAPPING_NAMES.items()}
write(FOLDER / "processors.json", {kind: names[0] for kind, names in classes.items() if names})


class Named(torch.nn.Module):
    def __init__(self, model, outputs):
        super().__init__()
        self.model, self.outputs = model, outputs

    def forward(self, *inputs):
        found = self.model(*inputs)
        return tuple(found[name] for name in self.outputs)


def export(folder, model, inputs, outputs, axes=("batch",)):
    """The older exporter takes a tenth of the time."""
    variable = {name: {0: "batch"} for name in outputs}
    for name, tensor in inputs.items():
        variable[name] = {0: "batch"} | dict(zip((tensor.ndim - 2, tensor.ndim - 1), axes[1:], strict=False))
    torch.onnx.export(
        model.eval(),
        tuple(inputs.values()),
        folder / "model.onnx",
        input_names=list(inputs),
        output_names=outputs,
        dynamic_axes=variable,
        dynamo=False,
    )


def save(name, model, processor, outputs, answer, inputs=("pixel_values",), axes=("batch",)):
    folder = FOLDER / "models" / name
    model.eval().config.architectures = [type(model).__name__]
    model.config.save_pretrained(folder)
    processor.save_pretrained(folder)
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    with torch.no_grad():
        write(folder / "answers.json", [answer(model, processor, each) for each in PICTURES])
    example = processor([PICTURES[0]] * 2, return_tensors="pt")
    export(folder, Named(model, outputs), {key: example[key] for key in inputs}, outputs, axes)


def labelled(model, processor, each):
    return transformers.pipeline("image-classification", model=model, image_processor=processor)(each)


def vector(output):
    return lambda model, processor, each: model(**processor(each, return_tensors="pt"))[output].ravel().tolist()


def detected(model, processor, each):
    outputs = model(**processor(each, return_tensors="pt"))
    (found,) = processor.post_process_object_detection(outputs, 0.2, [each.size[::-1]])
    rows = zip(*(found[key].tolist() for key in ("labels", "scores", "boxes")), strict=True)
    return [{"label": model.config.id2label[label], "score": score, "box": box} for label, score, box in rows]


TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
PATCHES = {"image_size": 32, "patch_size": 8, "initializer_range": 0.3, **TINY}
LABELS = {"id2label": {0: "bus", 1: "cab", 2: "van"}}
SQUARE = {"size": {"height": 32, "width": 32}}
CROPPED = {"size": {"shortest_edge": 36}, "crop_size": 32}
T = transformers

for kind in ("single_label_classification", "multi_label_classification"):
    model = T.ViTForImageClassification(T.ViTConfig(problem_type=kind, **PATCHES, **LABELS))
    save(f"vit-{kind}", model, T.ViTImageProcessor(**SQUARE), ["logits"], labelled)

clip = T.CLIPVisionModelWithProjection(T.CLIPVisionConfig(projection_dim=8, **PATCHES))
whole = T.CLIPProcessor(T.CLIPImageProcessor(**CROPPED), T.CLIPTokenizer())
save("clip", clip, whole, ["image_embeds", "last_hidden_state"], vector("image_embeds"))
assert not (FOLDER / "models" / "clip" / "preprocessor_config.json").exists()
siglip = T.SiglipVisionModel(T.SiglipVisionConfig(**PATCHES))
save("siglip", siglip, T.SiglipImageProcessor(**SQUARE), ["pooler_output"], vector("pooler_output"))
dino = T.Dinov2Model(T.Dinov2Config(**PATCHES))
for name, outputs in {"dinov2": ["last_hidden_state", "pooler_output"], "dinov2-tokens": ["last_hidden_state"]}.items():
    save(name, dino, T.BitImageProcessor(**CROPPED), outputs, vector("pooler_output"))
backbone = {"embedding_size": 8, "hidden_sizes": [8, 8], "depths": [1, 1], "layer_type": "basic"}
resnet = T.ResNetModel(T.ResNetConfig(**backbone))
save(
    "resnet", resnet, T.ConvNextImageProcessor(size=32), ["last_hidden_state", "pooler_output"], vector("pooler_output")
)
for name in ("dinov2", "dinov2-tokens", "resnet"):
    write(FOLDER / "models" / name / "model.yaml", {"task": "embed-image"})

BOTH = T.CLIPConfig(
    text_config={"vocab_size": 9, "bos_token_id": 0, "eos_token_id": 1, **TINY}, vision_config=PATCHES, projection_dim=8
)
both, folder = T.CLIPModel(BOTH).eval(), FOLDER / "models" / "clip-with-text"
both.config.save_pretrained(folder)
whole.image_processor.save_pretrained(folder)
inputs = {"input_ids": torch.tensor([[0, 4, 1]] * 2), **whole.image_processor(PICTURES[:2], return_tensors="pt")}
with torch.no_grad():
    embeds = both(
        inputs["input_ids"], whole.image_processor(PICTURES, return_tensors="pt")["pixel_values"]
    ).image_embeds
write(folder / "answers.json", embeds.tolist())
outputs = ["logits_per_image", "text_embeds", "image_embeds"]
export(folder, Named(both, outputs), inputs, outputs)

layers = {f"{part}_{key}": size for part in ("encoder", "decoder") for key, size in (("layers", 1), ("ffn_dim", 16))}
DETR = {"d_model": 32, "num_queries": 6, "init_std": 0.3, **layers, **LABELS}
DETR["backbone_config"] = T.ResNetConfig(out_features=["stage2"], **backbone)
EDGES = {"size": {"shortest_edge": 48, "longest_edge": 88}}
detectors = {
    "detr": (T.DetrForObjectDetection(T.DetrConfig(**DETR)), T.DetrImageProcessor, ("pixel_values", "pixel_mask")),
    "conditional-detr": (
        T.ConditionalDetrForObjectDetection(T.ConditionalDetrConfig(**DETR)),
        T.ConditionalDetrImageProcessor,
        ("pixel_values",),
    ),
}
for name, (model, kind, inputs) in detectors.items():
    torch.nn.init.normal_(model.class_labels_classifier.weight, std=0.2)
    torch.nn.init.zeros_(model.class_labels_classifier.bias)
    outputs = ["logits", "pred_boxes", "last_hidden_state"]
    save(name, model, kind(**EDGES), outputs, detected, inputs, ("batch", "height", "width"))
    (FOLDER / "models" / name / "model.yaml").write_text("detection: {score_threshold: 0.2}")


def save_timm(name, model, names=None):
    folder = FOLDER / "models" / name
    folder.mkdir()
    save_for_hf(model.eval(), folder, {"label_names": names}, safe_serialization=True)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    batch = torch.stack([*map(prepare, PICTURES)])
    with torch.no_grad():
        answers = model(batch)
    if model.num_classes:
        best = [zip(*(each.tolist() for each in row.softmax(0).topk(min(5, len(row)))), strict=True) for row in answers]
        answers = [[{"label": names[index], "score": score} for score, index in row] for row in best]
    write(folder / "answers.json", answers if model.num_classes else answers.tolist())
    export(folder, model, {"input": batch}, ["output"])
    (folder / "model.safetensors").unlink()


save_timm("timm-features", timm.create_model("test_resnet", num_classes=0))
save_timm(
    "timm-resnet18",
    timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True),
    timm.data.ImageNetInfo().label_names(),
)
