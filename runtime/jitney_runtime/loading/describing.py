"""Writes down what a load decided."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from jitney_runtime.audit.planning import Planned
from jitney_runtime.batching.padding import Padding
from jitney_runtime.batching.stacks import may_stack
from jitney_runtime.config.spec import Spec
from jitney_runtime.core.datatypes import BYTES
from jitney_runtime.core.description import Conversion, Description, KeptState
from jitney_runtime.core.errors import LoadError
from jitney_runtime.core.signature import VARIABLE, Signature
from jitney_runtime.core.table import table_of
from jitney_runtime.loading.declared import declared_config, declared_labels, has_batch_axis
from jitney_runtime.sources.source import read_label_lines
from jitney_runtime.tasks.choice import OpenTask


def describe_graph(
    planned: Planned, task: OpenTask, labels: Mapping[str, list[str]], conversion: Conversion | None, seconds: float
) -> Description:
    examined = planned.examined
    blueprint, verdict = examined.blueprint, examined.verdict
    spec, settings = blueprint.spec, blueprint.session_settings
    state = list(spec.sequence.state) if spec.sequence else []
    example = None
    if verdict.sampler:
        example = {name: array for name, array in verdict.sampler.make(1).items() if name not in state}
    notes = list(planned.notes)
    if task.planned:
        notes += [f"with the task's ops, {note}" for note in task.planned.notes if note not in planned.notes]
    if task.why_none:
        notes.append(task.why_none)
    return Description(
        name=spec.source.name,
        version=spec.source.version,
        signature=examined.signature.without_inputs(state),
        verdict=verdict.outcome,
        reason=verdict.reason,
        layout=verdict.layout,
        limits=planned.plan.limits,
        tolerance=examined.tolerance,
        devices=list(map(str, blueprint.devices)),
        gpus=sorted({device.index for device in blueprint.devices if device.kind == "cuda"}),
        threads=settings.threads,
        runner=planned.runner,
        example=example,
        check_seconds=seconds,
        notes=notes,
        labels=labels,
        padding=_in_words(examined.padding) if examined.padding else None,
        sequence=KeptState(state, spec.sequence.idle_seconds) if spec.sequence else None,
        task=task.task,
        why_no_task=task.why_none,
        refused_task=task.refused,
        is_second_choice=task.findings.is_second_choice,
        unknown_fields=task.findings.unknown,
        takes_stacks=may_stack(planned.plan, spec),
        tf32=settings.tf32,
        precision=conversion,
        gpu=planned.gpu,
    )


def with_table(description: Description, stated: str | None) -> Description:
    layout = description.layout
    table = table_of(stated, description.signature)
    if table and layout and any(layout.input_axes.get(name) != 0 for name in table.inputs):
        table = None
    return replace(description, table=table)


def with_declared(
    description: Description, spec: Spec, more_notes: Sequence[str] = (), as_saved: Signature | None = None
) -> Description:
    """Adds what the model's files say of it as a whole, be it one graph or several.

    `as_saved` is the graph's signature before any fixed batch size was freed.
    """
    notes = [*spec.notes, *description.notes, *more_notes]
    if (spec.cuda_graphs or spec.tf32) and not description.gpus:
        notes.append("cuda_graphs and tf32 have no effect on the CPU")
    return replace(
        description,
        notes=notes,
        labels={**description.labels, **_labels(spec, description.signature)},
        declared={**description.declared, **(declared_config(spec.declared) if spec.declared else {})},
        has_batch_axis=has_batch_axis(spec.declared, as_saved or description.signature) if spec.declared else None,
    )


def _labels(spec: Spec, signature: Signature) -> dict[str, list[str]]:
    source = spec.source
    if spec.declared and source.folder and (declared := declared_labels(spec.declared, source.folder, signature)):
        return declared
    labels_file = source.side_file("labels.txt")
    return _read_labels(labels_file, signature) if labels_file else {}


def _read_labels(path: Path, signature: Signature) -> dict[str, list[str]]:
    """The labels of each output that has one score for each of them."""
    labels = read_label_lines(path)
    classes = {}
    for name, spec in signature.outputs.items():
        if spec.datatype is not BYTES and spec.shape != ():
            shape = spec.shape or (VARIABLE,)
            classes[name] = next((size for size in reversed(shape[1:] or shape) if size != 1), 1)
    matching = [name for name, count in classes.items() if count == len(labels)]
    matching = matching or [name for name, count in classes.items() if count == VARIABLE]
    # A detector's outputs mix classes with boxes, so its task checks the count.
    if not matching and not any(len(spec.shape or ()) == 3 for spec in signature.outputs.values()):
        outputs = "; ".join(map(str, signature.outputs.values()))
        raise LoadError(f"{path} has {len(labels)} labels, and no output has that many classes ({outputs})")
    return dict.fromkeys(matching, labels)


def _in_words(padding: Padding) -> str:
    target = padding.fixed_length or "the longest, where that is quicker"
    if padding.steps:
        target = f"the next of {', '.join(map(str, padding.steps))}"
    hidden = f"; {padding.mask} hides it" if padding.mask else ""
    return f"pads {'left' if padding.left else 'right'} to {target}{hidden}"
