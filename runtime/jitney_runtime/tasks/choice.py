"""Which task a model has: the one in model.yaml, else the one that its files and signature suggest."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from jitney_runtime.audit.examination import Examined
from jitney_runtime.audit.planning import Planned, make_plan
from jitney_runtime.core.errors import LoadError
from jitney_runtime.core.tasks.task import Task
from jitney_runtime.devices.runners import OpenSession
from jitney_runtime.tasks import detection, embedding, image, spans, sparse, text
from jitney_runtime.tasks.context import Context, Draft
from jitney_runtime.tasks.fields import Findings, RefusedError
from jitney_runtime.tasks.tokenizing import tokenizer_file

# Each task's builder, and the keys of model.yaml that it reads.
_TASKS: dict[str, tuple[Callable[[Context], Draft], set[str]]] = {
    "embed": (embedding.open_embed, {"text", "task_output"}),
    "rerank": (text.open_rerank, {"text", "task_output", "activation"}),
    "classify-text": (text.open_classify, {"text", "task_output", "activation"}),
    "entities": (spans.open_entities, {"text", "task_output"}),
    "answer": (spans.open_answer, {"text"}),
    "classify-image": (image.open_classify, {"image", "task_output", "activation"}),
    "embed-image": (image.open_embed, {"image", "task_output"}),
    "detect": (detection.open_detect, {"image", "detection", "activation"}),
    "pictures": (image.open_pictures, {"image"}),
    "sparse rows": (sparse.open_sparse, {"sparse"}),
}
_TASK_KEYS = set().union(*(keys for _, keys in _TASKS.values()))


@dataclass(frozen=True)
class OpenTask:
    task: Task | None = None
    why_none: str | None = None  # if the files suggested one
    planned: Planned | None = None  # of the graph with the task's ops, if it has any
    open_own: OpenSession | None = None  # for the model's own sessions, which then share their weights with it
    refused: str | None = None  # the task that it would have, but for a field of its files
    findings: Findings = field(default_factory=Findings)


def open_task(examined: Examined) -> OpenTask:
    """A task that the settings ask for must load, unless a field is refused. Else tensors are served, with a note."""
    context = Context(examined)
    config = context.config
    given = set(filter(config.is_set, _TASK_KEYS))
    name: str | None = config.task
    try:
        name = name or _guess(context) or "none"
        build, keys = _TASKS.get(name, (None, set()))
        if unused := given - keys:
            repair = "remove it" if config.task else "remove it, or set `task`"
            raise LoadError(f"`{min(unused)}` in {config.origin(min(unused))} has no effect; {repair}")
        if build is None:
            return OpenTask()
        if config.sequence:
            raise LoadError("a stateful model takes tensors only")
        return replace(_open(name, build(context), examined), findings=context.findings)
    except RefusedError as error:
        why = f"tensors only; not served as {name or 'a task'}: {error}"
        return OpenTask(why_none=why, refused=name, findings=context.findings)
    except LoadError as error:
        if config.task or given:
            raise LoadError(f"task {name or 'none'}: {error}") from error
        return OpenTask(why_none=f"tensors only; not served as {name or 'a task'}: {error}")


def _open(name: str, draft: Draft, own: Examined) -> OpenTask:
    if draft.attached is None:
        return OpenTask(Task(name, draft.reader, draft.head, own.verdict.layout, draft.details))
    planned, details = make_plan(draft.attached.examined), list(draft.details)
    verdict = planned.examined.verdict
    if own.verdict.layout and not verdict.layout:
        details.append(f"with the task's ops, {verdict.outcome}: {verdict.reason}")
    if planned.gpu:
        details.append(f"with the task's ops: {', '.join([f'{planned.runner} runner', *planned.gpu.lines])}")
    return OpenTask(
        Task(name, draft.reader, draft.head, verdict.layout, details), None, planned, draft.attached.open_own
    )


def _guess(context: Context) -> str | None:
    config, signature = context.config, context.signature
    if config.sparse:
        return "sparse rows"
    if "input_ids" in signature.inputs and not image.picture_input(context) and tokenizer_file(context):
        return text.guess(context) or spans.guess(context)
    if image.picture_input(context) is None:
        return None
    if config.detection or detection.is_detector(context):
        return "detect"
    return image.guess(context)
