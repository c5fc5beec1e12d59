"""timm's config.json: its transform for evaluation, its labels, and whether it has a classifier."""

import math
from dataclasses import replace
from typing import Any, Literal

from jitney_runtime.core.tasks.heads import Labels
from jitney_runtime.core.tasks.resizing import Resizing, Size
from jitney_runtime.tasks.context import Context
from jitney_runtime.tasks.fields import RefusedError
from jitney_runtime.tasks.recipe import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    CropShare,
    Deviations,
    Fields,
    Means,
    Pixels,
    Recipe,
    read_fields,
)

FILE = "config.json"
# These say how the model was built or where it came from. The graph already shows the one, and needs neither.
HARMLESS = (
    *("architecture", "num_features", "global_pool", "model_args", "first_conv", "classifier", "*pool_size"),
    *("fixed_input_size", "min_input_size", "label_offset", "label_descriptions", "custom_load"),
    *("tag", "source", "url", "file", "hf_hub_*", "license", "description", "origin_url", "paper_*", "notes"),
    # Transformers adds these as it saves a timm model.
    *("architectures", "model_type", "do_pooling", "initializer_range", "*dtype", "transformers_version", "_*"),
)
_OF_THE_HEAD = ("pretrained_cfg", "num_classes", "label_names", "labels", "id2label", "label2id", "problem_type")


class _Data(Fields):
    input_size: tuple[Literal[3], Pixels, Pixels] = (3, 224, 224)
    test_input_size: tuple[int, Pixels, Pixels] | None = None
    interpolation: Literal["nearest", "bilinear", "bicubic", "box", "hamming", "lanczos"] = "bicubic"
    crop_pct: CropShare = 0.875
    test_crop_pct: CropShare | None = None
    crop_mode: Literal["center", "squash", "border"] = "center"
    mean: Means = IMAGENET_MEAN
    std: Deviations = IMAGENET_STD


def settings(context: Context) -> dict[str, Any]:
    """Both levels as one; empty if the file is not timm's. Its oldest files have only the inner one."""
    outer = context.settings(FILE)
    inner = outer.get("pretrained_cfg")
    if not isinstance(inner, dict):
        return outer if {"architecture", "input_size"} <= outer.keys() else {}
    head = {name: outer[name] for name in (*_OF_THE_HEAD, "num_features") if outer.get(name) is not None}
    return inner | head


def read(context: Context, declared: Size) -> Recipe | None:
    """`declared` is the graph's own size."""
    stated, outer = settings(context), context.settings(FILE)
    if not stated:
        return None
    known = (*HARMLESS, *_OF_THE_HEAD)
    if "pretrained_cfg" in stated:
        context.findings.account_for(FILE, outer, known)
    within = "pretrained_cfg." if "pretrained_cfg" in stated else ""
    context.findings.account_for(FILE, stated, (*known, *_Data.model_fields), within)
    data = read_fields(_Data, FILE, stated)
    size, share = data.input_size[1:], data.crop_pct
    # A graph that was exported at another size is run as timm runs a model that is given that size.
    if min(declared) > 0 and declared != size:
        size = declared
        if data.test_input_size and size == data.test_input_size[1:]:
            share = data.test_crop_pct or share
    scaled = (math.floor(size[0] / share), math.floor(size[1] / share))
    resizing = Resizing("edges" if scaled[0] == scaled[1] else "cover", scaled, size, crop_rounds_to_even=True)
    if data.crop_mode == "squash":
        resizing = replace(resizing, rule="stretch")
    elif data.crop_mode == "border":
        resizing = replace(resizing, rule="contain", fill=tuple(round(255 * level) for level in data.mean))
    levels = {"divide_by": 255, "mean": data.mean, "std": data.std}
    return Recipe(FILE, levels, data.interpolation, resizing, ("input_size", data.input_size))


def gives_features(context: Context, width: int) -> bool:
    """A model made with num_classes=0 is often exported beside the config.json that it was published with."""
    stated = settings(context)
    classes = stated.get("num_classes")
    return classes == 0 or (classes != width and stated.get("num_features") == width and not _names(stated))


def labels(context: Context, classes: int) -> Labels | None:
    names = _names(settings(context))
    if not names:
        return None
    numbers = [str(number) for number in range(classes)]
    if isinstance(names, list) and len(names) == classes:
        return Labels([str(name) for name in names], FILE)
    # Keyed by number, some classes may have no name.
    if isinstance(names, dict) and names.keys() <= set(numbers):
        return Labels([str(names.get(number, number)) for number in numbers], FILE)
    why = f"which does not name the model's {classes} classes; correct it, or add labels.txt"
    raise RefusedError(FILE, "label_names", names, why)


def _names(stated: dict[str, Any]) -> Any:
    return stated.get("label_names") or stated.get("labels")
