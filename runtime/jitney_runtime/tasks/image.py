"""classify-image, embed-image, and pictures into any other model."""

from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

import jitney_ops
from jitney_runtime.audit.samples import Packed, Style
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.errors import LoadError
from jitney_runtime.core.signature import VARIABLE, TensorSpec
from jitney_runtime.core.tasks.heads import Embedder
from jitney_runtime.core.tasks.pictures import PictureReader
from jitney_runtime.graph.editor import Editor
from jitney_runtime.tasks import timm_config
from jitney_runtime.tasks.context import Attached, Context, Draft
from jitney_runtime.tasks.preprocessing import Preprocessing, is_published, resolve
from jitney_runtime.tasks.recipe import IMAGENET_MEAN, IMAGENET_STD
from jitney_runtime.tasks.scores import open_classifier

IMAGENET = {"size": 224, "fit": "crop", "divide_by": 255, "mean": IMAGENET_MEAN, "std": IMAGENET_STD}
YOLO_CLASSIFIER = {"fit": "crop", "divide_by": 255, "mean": 0, "std": 1}
# On a GPU, a batch of more pixels than this is cut short, and one larger picture runs outside the buckets.
BUCKET_BYTES = 2**26
MASK = "pixel_mask"
_OF_TEXT = ("input_ids", "attention_mask", "token_type_ids", "position_ids")
TOKENS = "last_hidden_state"
VECTORS = ("image_embeds", "pooler_output")
# Their pooler_output is their first token, so an export that lacks it loses nothing.
_DINO = ("dinov2", "dinov2_with_registers", "dinov3_vit")
_WITH_A_CLASS_TOKEN = (*_DINO, "vit", "deit", "vit_msn")


def guess(context: Context) -> str | None:
    outputs = context.signature.outputs
    if _gives_vectors(context) and not (context.config.activation or context.source.side_file("labels.txt")):
        return "embed-image"
    has_other_head = context.architecture_is("Model") or len(outputs) > 1
    if context.architecture_is("Classification") or (context.float_outputs(2) and not has_other_head):
        return "classify-image"
    return "pictures" if context.config.image or is_published(context) else None


def _gives_vectors(context: Context) -> bool:
    outputs, rows = context.signature.outputs.keys(), _rows(context)
    if _is_a_pair(context):
        return True
    # With these settings a model answers with all of its outputs, and its callers rely on that.
    has_settings = context.config.image or context.settings("preprocessor_config.json")
    if has_settings and (len(outputs) > 1 or not rows) and not context.architecture_is("Classification"):
        return False
    # Any other output, such as scores or a mask, would be what the model is for.
    if outputs <= {*VECTORS, TOKENS} and (rows or _model_type(context) in _DINO):
        return True
    return len(outputs) == len(rows) == 1 and timm_config.gives_features(context, (rows[0].shape or ())[1])


def _is_a_pair(context: Context) -> bool:
    """Whether it is both halves of CLIP or its kin, in one graph."""
    return {
        "image_embeds",
        "text_embeds",
    } <= context.signature.outputs.keys() and "pred_boxes" not in context.signature.outputs


def open_classify(context: Context) -> Draft:
    output = context.choose_output(context.float_outputs(2) or _rows(context), ("logits",), "a row of scores")
    usual: tuple[dict[str, Any], str] = (IMAGENET, "ImageNet's")
    if context.metadata.get("task") == "classify" and (trained := context.trained_size):
        usual = (YOLO_CLASSIFIER | trained | {"shortest_edge": min(trained["size"])}, "YOLO's")
    editor, reader, settings = begin(context, *usual)
    if not context.needs_head:
        return without_head(context, editor, reader, settings)
    editor.keep_outputs({output.name: output.datatype.onnx_type})
    attached = finish(context, editor, reader, settings)
    trial = attached.examined.try_once()
    head = open_classifier(context, output.name, trial, lambda classes: timm_config.labels(context, classes))
    return Draft(reader, head, [str(settings), *head.details], attached)


def open_embed(context: Context) -> Draft:
    rows, named = _rows(context), context.config.task_output
    tokens = [spec for spec in context.float_outputs(3) if spec.name == TOKENS]
    is_token = bool(tokens) and _model_type(context) in _WITH_A_CLASS_TOKEN and (named == TOKENS or not rows)
    spec = context.choose_output(tokens if is_token else rows, VECTORS, "one vector for each picture")
    editor, reader, settings = begin(context, IMAGENET, "ImageNet's")
    if not context.needs_head:
        return without_head(context, editor, reader, settings)
    output = editor.op("Flatten", editor.slice(spec.name, 1, 0, 1) if is_token else spec.name)
    editor.keep_outputs({output: spec.datatype.onnx_type})
    unneeded = [name for name in _OF_TEXT if name in context.signature.inputs]
    for name in unneeded:
        if any(name in node.input for node in editor.graph.node):
            raise LoadError(f"{spec.name} depends on the input {name}, which a picture cannot supply")
        editor.remove_input(name)
    attached = finish(context, editor, reader, settings, is_cut_out=bool(unneeded))
    vector = attached.examined.try_once()[output][0].astype(np.float32)
    head = Embedder(output, vector.size, bool(abs(np.linalg.norm(vector) - 1) < 1e-2))
    how = f"the first token of {spec.name}" if is_token else spec.name
    return Draft(reader, head, [str(settings), f"{vector.size} dimensions: {how}"], attached)


def open_pictures(context: Context) -> Draft:
    return without_head(context, *begin(context, IMAGENET, "ImageNet's"))


def without_head(context: Context, editor: Editor, reader: PictureReader, settings: Preprocessing) -> Draft:
    attached = finish(context, editor, reader, settings)
    attached.examined.try_once()
    return Draft(reader, None, [str(settings)], attached)


def _rows(context: Context) -> list[TensorSpec]:
    """Outputs with one row for each picture. Some exporters leave it as [batch, width, 1, 1]."""
    pooled = [spec for spec in context.float_outputs(4) if spec.name in VECTORS or (spec.shape or ())[2:] == (1, 1)]
    return context.float_outputs(2) + pooled


def _model_type(context: Context) -> str:
    return str(context.settings("config.json").get("model_type"))


def picture_input(context: Context) -> TensorSpec | None:
    """The model's only input but for DETR's mask or CLIP's text, if that takes a batch of colour pictures."""
    others = _OF_TEXT if _is_a_pair(context) else ()
    required = [
        spec for spec in context.signature.required if spec is not mask_input(context) and spec.name not in others
    ]
    shape = required[0].shape or () if len(required) == 1 else ()
    if len(shape) != 4 or required[0].datatype.name not in ("FP32", "FP16", "FP64", "UINT8"):
        return None
    if 3 in (shape[1], shape[3]):
        return required[0]
    is_described = context.config.image or context.config.task or is_published(context)
    return required[0] if is_described and VARIABLE in (shape[1], shape[3]) else None


def mask_input(context: Context) -> TensorSpec | None:
    return next((spec for spec in context.signature.required if spec.name == MASK and len(spec.shape or ()) == 3), None)


def begin(context: Context, usual: dict[str, Any], whose: str) -> tuple[Editor, PictureReader, Preprocessing]:
    """Put the steps from pixels to its input before the model. `usual` fills what no file says."""
    spec = picture_input(context)
    if spec is None:
        raise LoadError("it needs a model whose only input is [batch, 3, height, width] or [batch, height, width, 3]")
    settings = resolve(context, spec, usual, whose)
    editor = Editor(context.graph)
    if not context.needs_reader:
        return editor, PictureReader("pixels", "pictures", settings.resizing), settings
    editor.insert_before(0)
    editor.remove_input(spec.name)
    if resizing := settings.resizing:
        pixels = editor.add_input("pixels", TensorProto.UINT8, ["batch", *(resizing.output_size or (None, None)), 3])
    else:
        pixels = editor.add_input("pixels", TensorProto.UINT8, [None])
    table = editor.add_input("pictures", TensorProto.INT64, ["batch", 3])
    if resizing:
        batch = _normalize(editor, pixels, settings)
    else:
        batch = _resize_and_normalize(editor, pixels, table, settings, spec)
    if spec.datatype.name == "UINT8":
        batch = editor.op("Add", batch, editor.op("Cast", editor.constant(0.5), to=TensorProto.FLOAT))
    editor.name_as(editor.op("Cast", batch, to=spec.datatype.onnx_type), spec.name)
    if mask := mask_input(context):
        _show_every_pixel(editor, mask, batch, settings)
    editor.insert_before(None)
    return editor, PictureReader(pixels, table, resizing), settings


def finish(
    context: Context, editor: Editor, reader: PictureReader, settings: Preprocessing, is_cut_out: bool = False
) -> Attached:
    """`is_cut_out`: only a part of the model is left, which may batch though the whole does not."""
    if not context.needs_reader:
        return context.attach(editor, edits_inside=True, is_new_model=is_cut_out)
    if settings.resizing is None:
        return context.attach(editor, _packed(reader, settings), edits_inside=is_cut_out, is_new_model=is_cut_out)
    if settings.resizing.output_size:
        return context.attach(editor, edits_inside=is_cut_out, is_new_model=is_cut_out)

    def sample(rows: int, style: Style, random: np.random.Generator) -> Tensors:
        pixels = random.integers(0, 256, (rows, settings.height, settings.width, 3), np.uint8)
        return {reader.pixels: pixels, reader.table: np.array([(0, settings.height, settings.width)] * rows, np.int64)}

    # Pictures of different sizes could share a batch only with padding, which would change their answers.
    alone = replace(context.examined, verdict=replace(context.examined.verdict, layout=None))
    packed = Packed(reader.table, (reader.pixels,), sample, BUCKET_BYTES)
    return replace(context, examined=alone).attach(editor, packed, edits_inside=is_cut_out)


def _resize_and_normalize(editor: Editor, pixels: str, table: str, settings: Preprocessing, spec: TensorSpec) -> str:
    return editor.add(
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


def _normalize(editor: Editor, pixels: str, settings: Preprocessing) -> str:
    batch, axis, shape = editor.op("Cast", pixels, to=TensorProto.FLOAT), 3, (1, 1, 1, 3)
    if settings.layout == "NCHW":
        batch, axis, shape = editor.op("Transpose", batch, perm=[0, 3, 1, 2]), 1, (1, 3, 1, 1)
    if settings.channels == "BGR":
        batch = editor.op("Gather", batch, editor.constant([2, 1, 0]), axis=axis)
    mean, std = (np.reshape(levels, shape) * settings.divide_by for levels in (settings.mean, settings.std))
    batch = editor.op("Sub", batch, editor.constant(mean.astype(np.float32)))
    return editor.op("Div", batch, editor.constant(std.astype(np.float32)))


def _show_every_pixel(editor: Editor, mask: TensorSpec, batch: str, settings: Preprocessing) -> None:
    """No picture is padded to its neighbours' size, so the mask is all ones. Some exports fix its size at 64."""
    editor.remove_input(mask.name)
    shape, first = editor.op("Shape", batch), 2 if settings.layout == "NCHW" else 1
    sides = [
        editor.constant([side]) if side > 0 else editor.slice(shape, 0, axis, axis + 1)
        for axis, side in enumerate((mask.shape or ())[1:], first)
    ]
    one = numpy_helper.from_array(np.ones(1, mask.datatype.dtype))
    ones = editor.op("ConstantOfShape", editor.op("Concat", editor.slice(shape, 0, 0, 1), *sides, axis=0), value=one)
    editor.name_as(ones, mask.name)


def _packed(reader: PictureReader, settings: Preprocessing) -> Packed:
    def sample(rows: int, style: Style, random: np.random.Generator) -> Tensors:
        darkest, lightest = {"large": (255, 255), "zero": (0, 0)}.get(style, (0, 255))
        sizes = random.integers(200, 300, (rows, 2))
        return reader.pack([random.integers(darkest, lightest, (*size, 3), np.uint8, endpoint=True) for size in sizes])

    return Packed(
        reader.table, (reader.pixels,), sample, BUCKET_BYTES, row_bytes=settings.height * settings.width * 3 * 4
    )
