"""Reads the settings of a Transformers image processor, field by field."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field

from jitney_runtime.config.model_yaml import Positive
from jitney_runtime.core.errors import LoadError
from jitney_runtime.core.tasks.resizing import ALIASED, FILTERS, Resizing, Size
from jitney_runtime.tasks import processor_defaults as table
from jitney_runtime.tasks.context import Context
from jitney_runtime.tasks.fields import RefusedError, UnreadableError
from jitney_runtime.tasks.recipe import (
    DESCRIBE_IT,
    IMAGENET_STD,
    CropShare,
    Deviations,
    Fields,
    Means,
    Pixels,
    Recipe,
    read_fields,
)

_TYPE_FIELDS = ("image_processor_type", "feature_extractor_type")
# These concern annotations, masks, text, or the form of the library's own result. Every picture is made RGB first.
HARMLESS = (
    *("processor_class", "do_convert_rgb", "data_format", "input_data_format", "device", "return_tensors"),
    *("disable_grouping", "image_seq_length", "format", "do_convert_annotations", "return_segmentation_masks"),
    *("do_reduce_labels", "reduce_labels", "ignore_index", "num_labels", "mask_size", "mask_pad_size"),
    *("codebook_*", "mask_group_*", "return_image_mask", "return_codebook_pixels", "*_patches", "_*"),
    *("apply_ocr", "ocr_lang", "tesseract_config", "pan_and_scan_*"),
)
# If one is set where the processor is not among those that jitney follows, it is refused.
STEPS = (
    *("do_thumbnail", "do_pad", "keep_aspect_ratio", "ensure_multiple_of", "size_divisor", "size_divisibility"),
    *("do_align_long_axis", "do_crop_margin", "do_color_quantize", "do_grayscale", "do_image_splitting"),
    *("do_pan_and_scan", "crop_to_patches", "do_affine_transform", "include_top", "rescale_offset", "use_square_size"),
    "max_size",
)
# These are refused even where jitney follows the rest of their processor.
_LACKED = ("do_pan_and_scan", "crop_to_patches", "do_grayscale")
_SET_FIT = "send tensors, or set image.fit in model.yaml"
# ConvNeXT's processor, which ResNet uses too, stops cropping at this size.
CONVNEXT_STRETCHES_FROM = 384

Sides = Pixels | tuple[Pixels, Pixels] | dict[str, Pixels | None]


class _Common(Fields):
    """The base class's fields."""

    do_resize: bool = False
    size: Sides | None = None
    default_to_square: bool = False
    resample: Annotated[int, Field(ge=0, lt=len(FILTERS))] = FILTERS.index("bilinear")
    do_center_crop: bool = False
    crop_size: Sides | None = None
    do_rescale: bool = False
    rescale_factor: Annotated[Positive, Field(le=1e6)] = 1 / 255
    do_normalize: bool = False
    image_mean: Means | None = None
    image_std: Deviations | None = None
    do_pad: bool = False
    pad_size: Sides | None = None


class _Processor(_Common):
    crop_pct: CropShare | None = None
    use_square_size: bool = False
    max_size: Pixels | None = None
    keep_aspect_ratio: bool = False
    ensure_multiple_of: Pixels = 1
    size_divisor: Pixels = 1
    do_flip_channel_order: bool = False
    rescale_offset: bool = False
    include_top: bool = False


def settings(context: Context) -> tuple[str, dict[str, Any]]:
    """The file that Transformers would take them from, and the settings; empty if there are none."""
    try:
        nested = context.settings("processor_config.json").get("image_processor")
    except LoadError as error:
        raise UnreadableError(str(error)) from error
    if isinstance(nested, dict):
        return "processor_config.json", nested
    return "preprocessor_config.json", context.settings("preprocessor_config.json")


def kind_of(context: Context) -> str | None:
    """The processor's name in `processor_defaults`, if it is one of Transformers' own."""
    stated, model = settings(context)[1], context.settings("config.json")
    if name := next(filter(None, map(stated.get, _TYPE_FIELDS)), model.get("image_processor_type")):
        return table.of_class(str(name))
    return table.of_model_type(str(model.get("model_type")))


def read(context: Context, owners: Mapping[str, Any]) -> Recipe | None:
    """`owners` is model.yaml's `image`. Its `fit` takes the place of any step that moves pixels."""
    (file, stated), kind = settings(context), kind_of(context)
    if not stated:
        return None
    is_followed = kind in table.DEFAULTS
    defaults = {"do_resize": True, "do_rescale": True, "default_to_square": True}
    defaults |= table.DEFAULTS[kind] if kind and is_followed else _guessed_defaults(stated, kind)
    applied = {*_Common.model_fields, *defaults}
    legacy = ("do_flip_channels", "pad_and_return_pixel_mask")
    refused = () if is_followed else STEPS
    context.findings.account_for(file, stated, (*applied, *_TYPE_FIELDS, "auto_map", *legacy, *refused, *HARMLESS))
    if not is_followed:
        _refuse_other_steps(file, stated, kind, owners)
    # As in the library, a null turns a step off, where a field that is left out has its default.
    given = defaults | {name: value for name, value in stated.items() if name in applied}
    for name in _LACKED:
        if given.get(name) and "fit" not in owners:
            raise RefusedError(file, name, given[name], f"which is a step that jitney lacks; {_SET_FIT}")
    if kind in table.MASKFORMERS:
        given |= {"do_pad": True, "size_divisor": given["size_divisor"] or 1}
        if not stated.get("size"):
            given["size"] = {"shortest_edge": 800, "longest_edge": given["max_size"] or 1333}
    if kind in table.NEVER_CROP:
        given["do_center_crop"] = False
    if kind in table.NEVER_NORMALIZE:
        given["do_normalize"] = False
    fields = read_fields(_Processor, file, given)
    try:
        resizing = _resizing(file, fields, kind if is_followed else None)
    except RefusedError:
        if "fit" not in owners:
            raise
        resizing = None
    if fields.do_pad and "fit" not in owners:
        _refuse_padding(file, fields, kind, resizing)
    if resizing and resizing.crop and fields.do_center_crop:
        name = "crop_size"
    elif fields.keep_aspect_ratio:
        name = "keep_aspect_ratio"
    else:
        name = "size" if fields.do_resize else "do_resize"
    filter = FILTERS[fields.resample]
    if kind in table.NEVER_ANTIALIAS and "filter" not in owners:
        if filter != "bilinear":
            why = f"which {kind} applies with no antialiasing; set image.filter in model.yaml"
            raise RefusedError(file, "resample", fields.resample, why)
        filter = ALIASED
    levels = _levels(file, fields, kind, owners)
    return Recipe(file, levels, filter, resizing, (name, given.get(name)), name in stated)


def _guessed_defaults(stated: dict[str, Any], kind: str | None) -> dict[str, Any]:
    """With no known processor, a step is taken if its values are there."""
    # A file that Transformers saved lists every step. In any other, its processor may normalise unasked.
    is_partial = kind is not None and "do_rescale" not in stated
    return {
        "do_normalize": "image_mean" in stated or is_partial,
        "image_std": IMAGENET_STD,
        "do_center_crop": bool(stated.get("crop_size")),
        "default_to_square": not (stated.get("crop_size") and stated.get("do_center_crop", True)),
        "crop_pct": None,
        "do_flip_channel_order": stated.get("do_flip_channels", False),
    }


def _refuse_other_steps(file: str, stated: dict[str, Any], kind: str | None, owners: Mapping[str, Any]) -> None:
    names = [name for name in STEPS if stated.get(name) and not (stated[name] == 1 and stated[name] is not True)]
    if "fit" in owners:
        names = [name for name in names if name in ("include_top", "rescale_offset") and "mean" not in owners]
    elif kind:
        names.append(next((name for name in _TYPE_FIELDS if stated.get(name)), ""))
    elif any(name in str(stated.get("auto_map")) for name in ("AutoImageProcessor", "AutoFeatureExtractor")):
        names.append("auto_map")
    if not names:
        return
    others = "".join(f"and {name}: {json.dumps(stated[name])[:60]}, " for name in names[1:] if name)
    why = f"{others}so its pictures need a step that jitney lacks; {_SET_FIT}"
    if names[0]:
        raise RefusedError(file, names[0], stated[names[0]], why)
    raise RefusedError("config.json", "model_type", kind, why)


def _refuse_padding(file: str, fields: _Processor, kind: str | None, resizing: Resizing | None) -> None:
    """Most processors pad only to a batch's largest picture, which leaves a picture that is alone as it is."""
    size = resizing.output_size if resizing else None
    if kind == "DPT":
        sides = size or (fields.ensure_multiple_of if fields.do_resize else 1,)
        pads = any(side % fields.size_divisor for side in sides)
    else:
        pads = kind == "Llava" or bool(fields.pad_size and _height_and_width(fields.pad_size) != size)
    if pads:
        named = {"pad_size": fields.pad_size} if kind != "DPT" else {"size_divisor": fields.size_divisor}
        others = "".join(f"and {name}: {json.dumps(value)}, " for name, value in named.items() if value)
        why = f"{others}and jitney lacks that padding; {_SET_FIT}"
        raise RefusedError(file, "do_pad", True, why)


def _levels(file: str, fields: _Processor, kind: str | None, owners: Mapping[str, Any]) -> dict[str, Any]:
    mean, std = fields.image_mean, fields.image_std
    for name, value in (("mean", mean), ("std", std)):
        if fields.do_normalize and value is None and name not in owners:
            why = f"but no image_{name}; add it, or set image.{name} in model.yaml"
            raise RefusedError(file, "do_normalize", True, why)
    means = mean if fields.do_normalize and mean else (0, 0, 0)
    deviations = std if fields.do_normalize and std else (1, 1, 1)
    factor = fields.rescale_factor if fields.do_rescale else 1
    levels: dict[str, Any] = {"divide_by": round(1 / factor, 9), "mean": means, "std": deviations}
    if kind == "EfficientNet":
        # It may subtract 1 before it normalises, and divide by std again after. All of that is one mean and one std.
        offset = fields.rescale_offset and fields.do_rescale
        again = std if fields.include_top and std else (1, 1, 1)
        levels["divide_by"] = 255
        levels["mean"] = [(level + offset) / (255 * factor) for level in means]
        levels["std"] = [first * second / (255 * factor) for first, second in zip(deviations, again, strict=True)]
    return levels | {"channels": "bgr" if fields.do_flip_channel_order else "rgb"}


def _resizing(file: str, fields: _Processor, kind: str | None) -> Resizing | None:
    crop = _height_and_width(fields.crop_size) if fields.do_center_crop else None
    if fields.do_center_crop and crop is None and (kind or fields.crop_size):
        raise RefusedError(file, "crop_size", fields.crop_size, f"which is not a height and a width; {DESCRIBE_IT}")
    if not fields.do_resize:
        return Resizing("none", crop=crop)
    if kind == "GLPN":
        return Resizing("none", multiple=fields.size_divisor, snap="down")
    if fields.size is None:
        return Resizing("none", crop=crop) if crop else None
    resizing = _by_size(file, fields)
    if kind == "ConvNext" or (kind is None and fields.crop_pct and not isinstance(fields.size, tuple)):
        edge, is_square = resizing.size[0], resizing.size[0] == resizing.size[1]
        if resizing.rule == "edges" or (isinstance(fields.size, int) and is_square):
            return _as_convnext(file, fields, edge, crop if kind else None)
    if kind == "Levit" and resizing.rule == "edges":
        resizing = _edges(int(256 / 224 * resizing.size[0]))
    elif kind == "PoolFormer" and fields.crop_pct:
        height, width = (int(side / fields.crop_pct) for side in resizing.size)
        resizing = _edges(height) if resizing.size[0] == resizing.size[1] else Resizing("stretch", (height, width))
    elif kind == "DPT" and resizing.rule == "stretch":
        rule: Literal["least change", "stretch"] = "least change" if fields.keep_aspect_ratio else "stretch"
        resizing = replace(resizing, rule=rule, multiple=fields.ensure_multiple_of)
    elif kind in ("TextNet", *table.MASKFORMERS):
        resizing = replace(resizing, multiple=fields.size_divisor, snap="up")
    elif kind == "Yolos" and resizing.rule == "edges":
        resizing = replace(resizing, multiple=16, snap="down")
    return replace(resizing, crop=crop)


def _as_convnext(file: str, fields: _Processor, edge: int, crop: Size | None) -> Resizing:
    if crop and max(crop) > edge < CONVNEXT_STRETCHES_FROM:
        raise RefusedError(file, "crop_size", fields.crop_size, f"which pads a picture after a crop; {DESCRIBE_IT}")
    if edge >= CONVNEXT_STRETCHES_FROM:
        return Resizing("stretch", (edge, edge), crop)
    return replace(_edges(int(edge / (fields.crop_pct or 224 / 256))), crop=crop or (edge, edge))


def _by_size(file: str, fields: _Processor) -> Resizing:
    size = fields.size
    if fields.use_square_size:
        return Resizing("stretch", (224, 224))  # whatever `size` says
    if isinstance(size, int) and (fields.max_size or not fields.default_to_square):
        return _edges(size, fields.max_size or 0)
    if sides := _height_and_width(size):
        return Resizing("stretch", sides)
    given = {name: side for name, side in size.items() if side} if isinstance(size, dict) else {}
    if given.keys() in ({"shortest_edge"}, {"shortest_edge", "longest_edge"}):
        return _edges(given["shortest_edge"], given.get("longest_edge", 0))
    if given.keys() == {"max_height", "max_width"}:
        return Resizing("within", (given["max_height"], given["max_width"]))
    raise RefusedError(file, "size", size, f"and jitney lacks that way to resize; {DESCRIBE_IT}")


def _edges(shortest: int, longest: int = 0) -> Resizing:
    return Resizing("edges", (max(shortest, 1), max(shortest, 1)), longest_edge=longest)


def _height_and_width(size: Sides | None) -> Size | None:
    if isinstance(size, dict):
        height, width = size.get("height"), size.get("width")
        return (height, width) if height and width else None
    return (size, size) if isinstance(size, int) else size
