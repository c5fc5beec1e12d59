"""detect: a detector's raw boxes and scores, through BatchedNms, to labelled boxes on the original picture."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import TensorProto

import jitney_ops
from jitney_runtime.config.model_yaml import DetectionConfig
from jitney_runtime.core.datatypes import Array, Tensors
from jitney_runtime.core.errors import InvalidRequestError, LoadError
from jitney_runtime.core.signature import TensorSpec
from jitney_runtime.core.tasks.heads import Detector, Labels
from jitney_runtime.graph.editor import Editor
from jitney_runtime.tasks import image, processors
from jitney_runtime.tasks.context import Context, Draft
from jitney_runtime.tasks.preprocessing import Preprocessing
from jitney_runtime.tasks.processor_defaults import DETECTORS
from jitney_runtime.tasks.scores import find_labels

YOLO = {"size": 640, "fit": "letterbox", "fill": 114, "divide_by": 255, "mean": 0, "std": 1}
STRETCHED = image.IMAGENET | {"size": 640, "fit": "stretch"}
YOLO_THRESHOLD = 0.25
USUAL_THRESHOLD = 0.5
# A detector that has done its own selection gives at most this many rows of box, score and class.
MOST_SELECTED = 300
# Boxes in fractions of the picture stray a little past 1; boxes in pixels go far past.
LARGEST_FRACTION = 4
DETR_OUTPUTS = ("logits", "pred_boxes")
# Of Transformers' processors, these take each box's best class after a softmax. The rest take a sigmoid.
_WITH_SOFTMAX = ("Detr", "Yolos")
# These keep the best hundred. The rest keep as many as the model has boxes.
_KEEP_A_HUNDRED = ("ConditionalDetr", "DeformableDetr")


@dataclass(frozen=True)
class _Candidates:
    """A graph's tensors, as BatchedNms takes them."""

    boxes: str
    scores: str
    labels: Labels
    box_format: str
    trial_boxes: Array
    description: str
    usual: dict[str, Any] = field(default_factory=dict)  # its library's values for the keys of `detection`


def is_detector(context: Context) -> bool:
    outputs = _outputs(context)
    if len(outputs) == len(context.signature.outputs) == 1:
        return context.metadata.get("task") == "detect" or "yolo" in context.source.name.lower()
    return len(outputs) == 2 and any("box" in spec.name.lower() for spec in outputs)


def _outputs(context: Context) -> list[TensorSpec]:
    """DETR's exports often have its hidden states too."""
    outputs = context.float_outputs(3)
    own = [spec for spec in outputs if spec.name in DETR_OUTPUTS]
    return own if len(own) == len(DETR_OUTPUTS) else outputs


def open_detect(context: Context) -> Draft:
    config = context.config.detection or DetectionConfig()
    names = [spec.name for spec in _outputs(context)]
    if len(names) not in (1, 2):
        raise LoadError("it needs outputs [batch, boxes, 4] and [batch, boxes, classes], or YOLO's single output")
    usual = (YOLO | context.trained_size, "YOLO's") if len(names) == 1 else (STRETCHED, "ImageNet's")
    editor, reader, settings = image.begin(context, *usual)
    if not context.needs_head:
        return image.without_head(context, editor, reader, settings)
    resizing = settings.resizing
    is_cropped = resizing and resizing.crop and resizing.crop != resizing.size
    if settings.fit not in ("stretch", "letterbox") or is_cropped:
        how = "a crop" if is_cropped else f"the fit {settings.fit}"
        raise settings.misfit(f"{how} would hide part of the picture; set image.fit to stretch or letterbox")
    trial = _trial(context, settings)
    find = _yolo if len(names) == 1 else _separate
    found = find(context, config, editor, {name: trial[name] for name in names})
    config = config.model_copy(update={key: found.usual[key] for key in found.usual.keys() - config.model_fields_set})
    usual_threshold = YOLO_THRESHOLD if len(names) == 1 else USUAL_THRESHOLD
    threshold = usual_threshold if config.score_threshold is None else config.score_threshold
    outputs = [editor.new_name() for _ in range(4)]
    editor.add(
        jitney_ops.batched_nms(
            found.boxes,
            found.scores,
            outputs,
            iou_threshold=config.iou_threshold,
            score_threshold=threshold,
            max_detections=config.max_detections,
            across_classes=config.across_classes,
            box_format=found.box_format,
        )
    )
    editor.keep_outputs(dict(zip(outputs, [TensorProto.FLOAT] * 2 + [TensorProto.INT64] * 2, strict=True)))
    attached = image.finish(context, editor, reader, settings)
    attached.examined.try_once()
    units = config.box_units or ("fractions" if np.abs(found.trial_boxes).max() <= LARGEST_FRACTION else "pixels")
    if units == "pixels" and resizing and not resizing.output_size:
        raise settings.misfit("its boxes are in pixels, so its pictures need one size; set image.size in model.yaml")
    size, is_letterboxed = (settings.height, settings.width), settings.fit == "letterbox"
    head = Detector(reader.table, outputs, found.labels, size, is_letterboxed, units == "fractions", threshold)
    boxes = f"{found.description}; boxes as {found.box_format}, in {units}"
    overlap = "with no suppression" if config.iou_threshold == 1 else f"at IoU {config.iou_threshold:g}"
    kept = f"keeps up to {config.max_detections} above {threshold:g}, {overlap}"
    return Draft(reader, head, [str(settings), str(found.labels), boxes, kept], attached)


def _trial(context: Context, settings: Preprocessing) -> Tensors:
    """The model's own outputs for one noisy picture."""
    spec = image.picture_input(context)
    assert spec is not None
    size = (settings.height, settings.width)
    shape = (1, 3, *size) if settings.layout == "NCHW" else (1, *size, 3)
    inputs = {spec.name: np.random.default_rng(0).random(shape).astype(spec.datatype.dtype)}
    if mask := image.mask_input(context):
        sides = [fixed if fixed > 0 else free for fixed, free in zip((mask.shape or ())[1:], size, strict=True)]
        inputs[mask.name] = np.ones((1, *sides), mask.datatype.dtype)
    try:
        return context.examined.verdict.runner.run(inputs)
    except InvalidRequestError as error:
        raise LoadError(f"a trial picture of {list(shape)} failed: {error}") from error


def _separate(context: Context, config: DetectionConfig, editor: Editor, trial: Tensors) -> _Candidates:
    boxes, scores = sorted(trial, key=lambda name: (trial[name].shape[2] != 4, "box" not in name.lower()))
    if trial[boxes].shape[2] != 4 or trial[boxes].shape[1] != trial[scores].shape[1]:
        shapes = " and ".join(str(list(array.shape)) for array in trial.values())
        raise LoadError(f"outputs of shapes {shapes} are not [batch, boxes, 4] and [batch, boxes, classes]")
    values, labels = trial[scores].astype(np.float64), find_labels(context)
    columns, is_detr = values.shape[2], boxes == "pred_boxes"
    # DETR's softmax has one more class than its labels, for "no object"; its descendants use a sigmoid.
    kind = processors.kind_of(context) if is_detr else None
    has_no_object = kind in _WITH_SOFTMAX if kind in DETECTORS else is_detr and len(labels.names) != columns
    are_logits = is_detr or values.min() < 0 or values.max() > 1
    activation = context.config.activation
    if activation is None and are_logits:
        activation = "softmax" if has_no_object else "sigmoid"
    activation = activation or "none"
    sum_to_one = activation == "softmax" or (activation == "none" and np.allclose(values.sum(2), 1, atol=1e-2))
    # If every box must be something, one class has to mean "nothing".
    background = config.background or "none"
    if config.background is None and sum_to_one and columns > 1:
        background = "last" if is_detr else "first"
    start, stop = {"first": (1, columns), "last": (0, columns - 1), "none": (0, columns)}[background]
    if len(labels.names) != stop - start:
        every = labels.checked(columns)
        labels = Labels(every.names[start:stop], every.origin)
    tensor = editor.op("Cast", scores, to=TensorProto.FLOAT)
    if activation != "none":
        tensor = editor.op("Softmax", tensor, axis=2) if activation == "softmax" else editor.op("Sigmoid", tensor)
    usual: dict[str, Any] = {}
    if is_detr:
        # It is trained to give each object one box, so boxes that overlap are different objects.
        usual = {"iou_threshold": 1.0}
        # An owner who asks for suppression gets it within each class.
        if sum_to_one and "iou_threshold" not in config.model_fields_set:
            usual["across_classes"] = True
        if kind not in _KEEP_A_HUNDRED and (kind in DETECTORS or sum_to_one):
            usual["max_detections"] = values.shape[1]
    return _Candidates(
        editor.op("Cast", boxes, to=TensorProto.FLOAT),
        editor.slice(tensor, 2, start, stop),
        labels,
        config.box_format or ("center" if is_detr else "corners"),
        trial[boxes],
        f"{boxes} and {scores}, activation {activation}, background class {background}",
        usual,
    )


def _yolo(context: Context, config: DetectionConfig, editor: Editor, trial: Tensors) -> _Candidates:
    ((name, values),) = trial.items()
    if config.background not in (None, "none") or context.config.activation not in (None, "none"):
        raise LoadError("YOLO's output has no background class, and needs no activation")
    labels, (_, first, second) = find_labels(context), values.shape
    count = len(labels.names)
    if (second == 6 and first <= MOST_SELECTED) or context.metadata.get("end2end") == "True":
        raise LoadError(f"an output of shape {list(values.shape)} holds finished detections; export the raw ones")
    # YOLOv8 and later give [4 + classes, boxes]. YOLOv5 and 7 give [boxes, 5 + classes], with a score for "an object".
    is_transposed = first < second
    if count:
        is_transposed = first == 4 + count or (is_transposed and second not in (4 + count, 5 + count))
    columns = first if is_transposed else second
    has_objectness = not is_transposed and (not count or columns == 5 + count)
    first_class = 5 if has_objectness else 4
    if columns <= first_class:
        raise LoadError(f"an output of shape {list(values.shape)} has no room for boxes and classes")
    rows = editor.op("Cast", name, to=TensorProto.FLOAT)
    if is_transposed:
        rows, values = editor.op("Transpose", rows, perm=[0, 2, 1]), values.transpose(0, 2, 1)
    scores = editor.slice(rows, 2, first_class, columns)
    return _Candidates(
        editor.slice(rows, 2, 0, 4),
        editor.op("Mul", scores, editor.slice(rows, 2, 4, 5)) if has_objectness else scores,
        labels.checked(columns - first_class),
        config.box_format or "center",
        values[:, :, :4],
        f"{name}, as YOLO{'v5' if has_objectness else 'v8'} writes it",
    )
