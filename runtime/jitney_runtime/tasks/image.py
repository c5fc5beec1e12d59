"""classify-image, and pictures into any other model."""

from typing import Any

from jitney_runtime.tasks import preprocessing
from jitney_runtime.tasks.context import Context, Draft
from jitney_runtime.tasks.scores import open_classifier

YOLO_CLASSIFIER = {"fit": "crop", "divide_by": 255, "mean": 0, "std": 1}


def open_classify(context: Context) -> Draft:
    # Some exporters leave the scores as [batch, classes, 1, 1].
    possible = context.float_outputs(2) or [
        spec for spec in context.float_outputs(4) if spec.shape and spec.shape[2:] == (1, 1)
    ]
    output = context.choose_output(possible, ("logits",), "a row of scores")
    usual: tuple[dict[str, Any], str] = (preprocessing.IMAGENET, "ImageNet's")
    if context.metadata.get("task") == "classify" and (trained := context.trained_size):
        usual = (YOLO_CLASSIFIER | trained | {"shortest_edge": min(trained["size"])}, "YOLO's")
    editor, reader, settings = preprocessing.attach(context, *usual)
    editor.keep_outputs({output.name: output.datatype.onnx_type})
    attached = context.attach(editor, preprocessing.packed(reader, settings))
    head = open_classifier(context, output.name, attached.examined.try_once())
    return Draft(reader, head, [str(settings), *head.details], attached)


def open_pictures(context: Context) -> Draft:
    editor, reader, settings = preprocessing.attach(context, preprocessing.IMAGENET, "ImageNet's")
    attached = context.attach(editor, preprocessing.packed(reader, settings))
    attached.examined.try_once()
    return Draft(reader, None, [str(settings)], attached)
