"""Which task a model has: the one in model.yaml, else the one that its files and signature suggest."""

from collections.abc import Callable

from jitney_runtime.core.errors import LoadError
from jitney_runtime.core.tasks.task import Task
from jitney_runtime.tasks import detection, image, sparse, text
from jitney_runtime.tasks.context import Context
from jitney_runtime.tasks.preprocessing import picture_input

# Each task's builder, and the keys of model.yaml that it reads.
_TASKS: dict[str, tuple[Callable[[Context], Task], set[str]]] = {
    "embed": (text.open_embed, {"text", "task_output"}),
    "rerank": (text.open_rerank, {"text", "task_output", "activation"}),
    "classify-text": (text.open_classify, {"text", "task_output", "activation"}),
    "classify-image": (image.open_classify, {"image", "task_output", "activation"}),
    "detect": (detection.open_detect, {"image", "detection", "activation"}),
    "pictures": (image.open_pictures, {"image"}),
    "sparse rows": (sparse.open_sparse, {"sparse"}),
}
_TASK_KEYS = set().union(*(keys for _, keys in _TASKS.values()))


def open_task(context: Context) -> Task | None:
    """A task that model.yaml asks for must load. A guessed one that cannot is a note, and tensors are still served."""
    config = context.config
    given = _TASK_KEYS & config.model_fields_set
    name: str | None = config.task
    try:
        name = name or _guess(context)
        build, keys = _TASKS.get(name or "none", (None, set()))
        if unused := given - keys:
            repair = "remove it" if config.task else "remove it, or set `task`"
            raise LoadError(f"`{min(unused)}` in model.yaml has no effect; {repair}")
        if build and config.sequence:
            raise LoadError("a stateful model takes tensors only")
        return build(context) if build else None
    except LoadError as error:
        if config.task or given:
            raise LoadError(f"task {name or 'none'}: {error}") from error
        context.engine.why_no_task = f"tensors only; not served as {name or 'a task'}: {error}"
        context.engine.report.notes.append(context.engine.why_no_task)
        return None


def _guess(context: Context) -> str | None:
    config, signature = context.config, context.signature
    if config.sparse:
        return "sparse rows"
    if context.source.side_file("tokenizer.json") and "input_ids" in signature.inputs:
        return text.guess(context)
    if picture_input(context) is None:
        return None
    if config.detection or detection.is_detector(context):
        return "detect"
    has_other_head = context.architecture_is("Model") or len(signature.outputs) > 1
    if context.architecture_is("Classification") or (context.float_outputs(2) and not has_other_head):
        return "classify-image"
    return "pictures" if config.image or context.settings("preprocessor_config.json") else None
