"""classify-image, and pictures into any other model.

How a picture becomes the input is read from model.yaml, else preprocessor_config.json, else the usual values.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pydantic
from onnx import TensorProto

import jitney_ops
from jitney_runtime.audit.samples import Packed, Style
from jitney_runtime.config.model_yaml import ImageConfig, explain
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.errors import LoadError
from jitney_runtime.core.signature import VARIABLE, TensorSpec
from jitney_runtime.core.tasks.pictures import PictureReader
from jitney_runtime.graph.editor import Editor
from jitney_runtime.tasks.context import Context, Draft
from jitney_runtime.tasks.scores import open_classifier

_UNCHANGED = {"divide_by": 1, "mean": 0, "std": 1}
IMAGENET = {"size": 224, "fit": "crop", "divide_by": 255, "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
IMAGENET_CROP_SHARE = 0.875
YOLO_CLASSIFIER = {"fit": "crop", "divide_by": 255, "mean": 0, "std": 1}
# On a GPU, a batch of more pixels than this is cut short, and one larger picture runs outside the buckets.
BUCKET_BYTES = 2**26
# Processors that use the usual keys with another meaning.
_OWN_METHODS = ("deit", "efficientnet", "levit", "poolformer")


@dataclass(frozen=True)
class Preprocessing:
    height: int
    width: int
    fit: str
    shortest_edge: int
    filter: str
    divide_by: float
    mean: tuple[float, ...]
    std: tuple[float, ...]
    fill: float
    channels: str
    layout: str
    origin: str

    def __str__(self) -> str:
        resized = f" after resizing the shorter side to {self.shortest_edge}" if self.shortest_edge else ""
        mean, std = (", ".join(f"{level:g}" for level in levels) for levels in (self.mean, self.std))
        return (
            f"pictures, from {self.origin}: {self.fit} to {self.width}x{self.height}{resized}, {self.filter}, "
            f"{self.channels}, {self.layout}, (level / {self.divide_by:g} - [{mean}]) / [{std}]"
        )


def open_classify(context: Context) -> Draft:
    # Some exporters leave the scores as [batch, classes, 1, 1].
    possible = context.float_outputs(2) or [
        spec for spec in context.float_outputs(4) if spec.shape and spec.shape[2:] == (1, 1)
    ]
    output = context.choose_output(possible, ("logits",), "a row of scores")
    usual: tuple[dict[str, Any], str] = (IMAGENET, "ImageNet's")
    if context.metadata.get("task") == "classify" and (trained := context.trained_size):
        usual = (YOLO_CLASSIFIER | trained | {"shortest_edge": min(trained["size"])}, "YOLO's")
    editor, reader, settings = attach(context, *usual)
    editor.keep_outputs({output.name: output.datatype.onnx_type})
    attached = context.attach(editor, packed(reader, settings))
    head = open_classifier(context, output.name, attached.examined.try_once())
    return Draft(reader, head, [str(settings), *head.details], attached)


def open_pictures(context: Context) -> Draft:
    editor, reader, settings = attach(context, IMAGENET, "ImageNet's")
    attached = context.attach(editor, packed(reader, settings))
    attached.examined.try_once()
    return Draft(reader, None, [str(settings)], attached)


def picture_input(context: Context) -> TensorSpec | None:
    """The model's only input, if that takes a batch of colour pictures."""
    required = context.signature.required
    shape = required[0].shape or () if len(required) == 1 else ()
    if len(shape) != 4 or required[0].datatype.name not in ("FP32", "FP16", "FP64", "UINT8"):
        return None
    is_described = context.config.image or context.config.task or context.settings("preprocessor_config.json")
    return required[0] if 3 in (shape[1], shape[3]) or (is_described and VARIABLE in (shape[1], shape[3])) else None


def attach(context: Context, usual: dict[str, Any], whose: str) -> tuple[Editor, PictureReader, Preprocessing]:
    """Put ResizeNormalize before the model. `usual` fills what neither file says."""
    spec = picture_input(context)
    if spec is None:
        raise LoadError("it needs a model whose only input is [batch, 3, height, width] or [batch, height, width, 3]")
    settings = _resolve(context, spec, usual, whose)
    editor = Editor(context.graph)
    editor.insert_before(0)
    editor.remove_input(spec.name)
    pixels = editor.add_input("pixels", TensorProto.UINT8, [None])
    table = editor.add_input("pictures", TensorProto.INT64, ["batch", 3])
    batch = editor.add(
        jitney_ops.resize_normalize(
            pixels,
            table,
            editor.new_name(),
            height=settings.height,
            width=settings.width,
            fit=settings.fit,
            shortest_edge=settings.shortest_edge,
            filter=settings.filter,
            mean=[level * settings.divide_by for level in settings.mean],
            std=[level * settings.divide_by for level in settings.std],
            fill=settings.fill,
            layout=settings.layout,
            channels=settings.channels,
            dtype="float16" if spec.datatype.name == "FP16" else "float32",
        )
    )
    if spec.datatype.name == "UINT8":
        batch = editor.op("Add", batch, editor.op("Cast", editor.constant(0.5), to=TensorProto.FLOAT))
    editor.name_as(editor.op("Cast", batch, to=spec.datatype.onnx_type), spec.name)
    editor.insert_before(None)
    return editor, PictureReader(pixels, table), settings


def packed(reader: PictureReader, settings: Preprocessing) -> Packed:
    def sample(rows: int, style: Style, random: np.random.Generator) -> Tensors:
        darkest, lightest = {"large": (255, 255), "zero": (0, 0)}.get(style, (0, 255))
        sizes = random.integers(200, 300, (rows, 2))
        return reader.pack([random.integers(darkest, lightest, (*size, 3), np.uint8, endpoint=True) for size in sizes])

    return Packed(
        reader.table, (reader.pixels,), sample, BUCKET_BYTES, row_bytes=settings.height * settings.width * 3 * 4
    )


def _resolve(context: Context, spec: TensorSpec, usual: dict[str, Any], whose: str) -> Preprocessing:
    owners = (context.config.image or ImageConfig()).model_dump(exclude_none=True)
    published = context.settings("preprocessor_config.json")
    is_bytes = spec.datatype.name == "UINT8"
    try:
        fallback = _from_transformers(published, owners) if published else usual
        fallback = ImageConfig.model_validate(fallback | (_UNCHANGED if is_bytes else {})).model_dump(exclude_none=True)
    except pydantic.ValidationError as error:
        raise LoadError(f"preprocessor_config.json: {explain(error)}") from error
    except (KeyError, TypeError, ValueError, ZeroDivisionError) as error:
        raise LoadError(
            f"preprocessor_config.json: {error}; describe the pictures under `image` in model.yaml"
        ) from error
    chosen = fallback | owners
    if is_bytes and (chosen["divide_by"], chosen["mean"], chosen["std"]) != (1, (0, 0, 0), (1, 1, 1)):
        raise LoadError("the model takes UINT8 levels, so image.divide_by, mean and std cannot apply")

    shape = spec.shape or ()
    layout = chosen.get("layout", "nhwc" if shape[3] == 3 and shape[1] != 3 else "nchw").upper()
    declared = shape[2:] if layout == "NCHW" else shape[1:3]
    stated = owners.get("size") or (fallback.get("size") if published else None)
    size = stated or tuple(
        fixed if fixed > 0 else free for fixed, free in zip(declared, chosen.get("size", declared), strict=True)
    )
    if not spec.accepts((max(shape[0], 1), *((3, *size) if layout == "NCHW" else (*size, 3)))) or VARIABLE in size:
        raise LoadError(f"pictures of {list(size)} in {layout} do not fit {spec}; set image.size in model.yaml")
    if "shortest_edge" in owners and chosen["fit"] != "crop":
        raise LoadError(f"image.shortest_edge is for the fit crop, not {chosen['fit']}")
    is_resized_by_owner = "size" in owners or "fit" in owners
    edge = owners.get("shortest_edge") or (0 if is_resized_by_owner else fallback.get("shortest_edge", 0))
    if not (edge or published or is_resized_by_owner) and chosen["fit"] == "crop" and size[0] == size[1]:
        edge = int(size[0] / IMAGENET_CROP_SHARE)
    source = "preprocessor_config.json" if published else f"{whose} usual values"
    return Preprocessing(
        *(size[0], size[1], chosen["fit"], edge, chosen.get("filter", "bilinear")),
        *(chosen["divide_by"], chosen["mean"], chosen["std"], chosen.get("fill", 0)),
        channels=chosen.get("channels", "rgb").upper(),
        layout=layout,
        origin=f"model.yaml, then {source}" if owners else source,
    )


def _from_transformers(stated: dict[str, Any], owners: dict[str, Any]) -> dict[str, Any]:
    kind = str(stated.get("image_processor_type") or stated.get("feature_extractor_type")).lower()
    if kind.startswith(_OWN_METHODS) or stated.get("include_top") or stated.get("rescale_offset"):
        if not {"fit", "mean", "std"} <= owners.keys():
            raise ValueError("its processor has steps of its own, so image.fit, mean and std must be given")
        return {**_UNCHANGED, "divide_by": 255, "fit": owners["fit"]}
    if stated.get("do_normalize") and "image_mean" not in stated and "mean" not in owners:
        raise ValueError("it normalises, but leaves the mean to its processor's code")
    resample = stated.get("resample", 2)
    if resample not in (2, 3) and "filter" not in owners:
        raise ValueError(f"resample {resample} is neither bilinear (2) nor bicubic (3)")
    settings = {
        **_UNCHANGED,
        "filter": "bicubic" if resample == 3 else "bilinear",
        "channels": "bgr" if stated.get("do_flip_channel_order", stated.get("do_flip_channels")) else "rgb",
    }
    if stated.get("do_rescale", True):
        settings["divide_by"] = round(1 / stated.get("rescale_factor", 1 / 255), 9)
    if stated.get("do_normalize", "image_mean" in stated):
        settings |= {
            "mean": stated.get("image_mean", IMAGENET["mean"]),
            "std": stated.get("image_std", IMAGENET["std"]),
        }
    return settings | ({"fit": "stretch"} if "size" in owners and "fit" in owners else _geometry(stated, owners))


def _geometry(stated: dict[str, Any], owners: dict[str, Any]) -> dict[str, Any]:
    def sides(value: Any) -> Any:
        return [value["height"], value["width"]] if isinstance(value, dict) else value

    size = stated.get("size")
    edge = size.get("shortest_edge") if isinstance(size, dict) else size
    crop = stated.get("crop_size") if stated.get("do_center_crop", True) else None
    if not stated.get("do_resize", True) or size is None:
        return {"fit": "center", "size": sides(crop)} if crop else {"fit": "stretch"}
    if stated.get("crop_pct") and isinstance(edge, int):
        # ConvNeXT's processor, which ResNet uses too, stops cropping at 384.
        cropped = {"fit": "crop", "shortest_edge": int(edge / stated["crop_pct"])}
        return {"size": edge, **(cropped if edge < 384 else {"fit": "stretch"})}
    if crop and isinstance(edge, int):
        return {"fit": "crop", "size": sides(crop), "shortest_edge": edge}
    if isinstance(size, dict) and "height" not in size:
        if "size" in owners:
            return {"fit": "stretch"}
        raise ValueError("it keeps each picture's own proportions, and a batch needs one size")
    if crop and sides(crop) not in (sides(size), size):
        raise ValueError("it stretches and then crops, which ResizeNormalize does not do")
    return {"fit": "stretch", "size": sides(size)}
