"""classify-image, and pictures into any other model."""

from jitney_runtime.tasks import preprocessing
from jitney_runtime.tasks.context import Context, try_once
from jitney_runtime.tasks.scores import open_classifier
from jitney_runtime.tasks.task import Task


def open_classify(context: Context) -> Task:
    # Some exporters leave the scores as [batch, classes, 1, 1].
    possible = context.float_outputs(2) or [
        spec for spec in context.float_outputs(4) if spec.shape and spec.shape[2:] == (1, 1)
    ]
    output = context.choose_output(possible, ("logits",), "a row of scores")
    editor, reader, settings = preprocessing.attach(context, preprocessing.IMAGENET, "ImageNet's")
    editor.keep_outputs({output.name: output.datatype.onnx_type})
    engine = context.assemble(editor, reader.packed)
    head = open_classifier(context, output.name, try_once(engine))
    return Task("classify-image", reader, engine, head, [str(settings), *head.details])


def open_pictures(context: Context) -> Task:
    editor, reader, settings = preprocessing.attach(context, preprocessing.IMAGENET, "ImageNet's")
    engine = context.assemble(editor, reader.packed)
    try_once(engine)
    return Task("pictures", reader, engine, None, [str(settings)])
