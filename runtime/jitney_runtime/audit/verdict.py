"""May this model be batched? Trace the batch axis through the graph, then audit by running it."""

import contextlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from jitney_runtime.audit.candidates import Candidate
from jitney_runtime.audit.samples import Sampler, find_sampler
from jitney_runtime.audit.trials import AuditError, audit_neighbours, find_output_axes, require_same
from jitney_runtime.batching.collate import Collator
from jitney_runtime.core.description import Outcome
from jitney_runtime.core.errors import DeviceError, InvalidRequestError, LoadError, LoadLaterError, OutOfMemoryError
from jitney_runtime.core.layout import Layout
from jitney_runtime.core.signature import Signature
from jitney_runtime.devices.runners import PlainRunner
from jitney_runtime.graph.files import Graph
from jitney_runtime.graph.rebatch import rebatch
from jitney_runtime.graph.trace.tracer import Trace, trace
from jitney_runtime.graph.trace.values import VetoError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Subject:
    """The model under judgement."""

    graph: Graph
    runner: PlainRunner
    blank_sampler: Sampler
    tolerance: float
    open_runner: Callable[[Graph], PlainRunner]

    @property
    def signature(self) -> Signature:
        return self.blank_sampler.signature

    def layout(self, candidate: Candidate, output_axes: dict[str, int | None]) -> Layout:
        packed = {each.table: each.data for each in self.blank_sampler.packed}
        return Layout(candidate.axes, output_axes, candidate.fixed_rows, packed)

    def find_sampler(self, candidate: Candidate) -> Sampler:
        first = replace(self.blank_sampler, batch_axes=candidate.axes, fixed_rows=candidate.fixed_rows)
        try:
            return find_sampler(first, self.graph.proto.graph, self.runner.run)
        except InvalidRequestError as error:
            raise AuditError(f"no valid input could be made to check it with ({error})") from error


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    reason: str
    graph: Graph  # the rewritten one, if that was kept
    runner: PlainRunner
    layout: Layout | None
    sampler: Sampler | None


def judge(subject: Subject, possible: Sequence[Candidate], enabled: bool | None, origin: str) -> Verdict:
    """`enabled` is the setting batching.enabled, and `origin` where it was given."""
    reasons = []
    for candidate in possible if enabled is not False else []:
        try:
            return _judge_fixed(subject, candidate) if candidate.fixed_rows else _judge(subject, candidate)
        except (VetoError, AuditError) as error:
            reasons.append(str(error))
        except OutOfMemoryError as error:
            if subject.runner.device.kind == "cuda":
                # Other models may be what fills it, and that says nothing about this one.
                raise LoadLaterError(f"{error} for a trial batch; free some, or set batching.enabled: false") from error
            reasons.append(str(error))
        except (DeviceError, LoadLaterError):
            raise
        except Exception as error:
            # Our own fault, on a graph unlike any we have met. The model can still run unbatched.
            log.exception("checking a model for batching failed")
            reasons.append(f"checking it failed unexpectedly ({type(error).__name__})")
    if enabled is False:
        reason = f"{origin} turns batching off"
    elif any(spec.shape is None for spec in subject.signature.required):
        reason = "an input's rank is not declared"
    else:
        reason = reasons[0] if reasons else "no input has a batch axis"

    likeliest = next((each for each in possible if not each.fixed_rows), Candidate({}))
    sampler = None
    with contextlib.suppress(AuditError):
        sampler = subject.find_sampler(likeliest)
    if not enabled:
        return Verdict("not batched", reason, subject.graph, subject.runner, None, sampler)
    try:
        if not likeliest.axes:
            raise AuditError(reason)
        guessed: dict[str, int | None] = dict.fromkeys(subject.signature.outputs, 0)
        output_axes = find_output_axes(subject.runner.run, sampler) if sampler else guessed
        if None in output_axes.values():
            raise AuditError("an output has no batch axis")
    except AuditError as error:
        raise LoadError(f"batching.enabled is true, but the model cannot be batched: {error}") from error
    reason = f"{origin} asks for it, although {reason}"
    return Verdict("forced", reason, subject.graph, subject.runner, subject.layout(likeliest, output_axes), sampler)


def _judge(subject: Subject, candidate: Candidate) -> Verdict:
    traced = trace(subject.graph.proto, subject.signature, candidate.axes, candidate.fixed_rows)
    sampler = subject.find_sampler(candidate)
    output_axes = traced.output_axes
    if traced.doubt:
        # With every other size known, the tracer follows much that it could not, and may find a veto there.
        sample = sampler.smallest()
        traced.confirm(trace(subject.graph.proto, subject.signature, candidate.axes, candidate.fixed_rows, sample))
        if not candidate.fixed_rows:
            output_axes = find_output_axes(subject.runner.run, sampler)
    if all(axis is None for axis in output_axes.values()):
        raise AuditError("no output has a batch axis")
    layout = subject.layout(candidate, output_axes)
    audit_neighbours(subject.runner.run, Collator(layout), sampler, subject.tolerance)
    if traced.doubt:
        return Verdict(
            "tested", f"the audit passed, but {traced.doubt}", subject.graph, subject.runner, layout, sampler
        )
    return Verdict("proved", "no node mixes rows", subject.graph, subject.runner, layout, sampler)


def _judge_fixed(subject: Subject, candidate: Candidate) -> Verdict:
    traced = trace(subject.graph.proto, subject.signature, candidate.axes, candidate.fixed_rows)
    try:
        verdict = _judge_rewritten(subject, candidate, traced)
    except LoadLaterError:
        raise
    except (VetoError, AuditError, LoadError) as error:
        if candidate.fixed_rows == 1:
            raise AuditError(f"its batch is fixed at 1, and with a variable batch {error}") from error
        return _judge(subject, candidate)
    return replace(verdict, reason=f"{verdict.reason}; rewritten from a fixed batch of {candidate.fixed_rows}")


def _judge_rewritten(subject: Subject, candidate: Candidate, traced: Trace) -> Verdict:
    sampler = subject.find_sampler(candidate)
    graph = Graph(rebatch(subject.graph.proto, candidate.axes, traced), subject.graph.path, rewritten=True)
    signature = subject.signature.with_variable_axes(candidate.axes, traced.output_axes)
    trace(graph.proto, signature, candidate.axes)  # a veto here saves creating a session
    runner = subject.open_runner(graph)
    for seed in (1, 2):
        inputs = sampler.make(candidate.fixed_rows or 1, seed=seed)
        try:
            require_same(subject.runner.run(inputs), runner.run(inputs), subject.tolerance, "from the original's")
        except InvalidRequestError as error:
            raise AuditError(str(error)) from error
    rewritten = replace(subject, graph=graph, runner=runner, blank_sampler=replace(sampler, signature=signature))
    return _judge(rewritten, Candidate(candidate.axes))
