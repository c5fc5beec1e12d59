"""Opens a graph on its device, and finds out by running it what may be batched and padded."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from jitney_runtime.audit.candidates import Candidate, candidates
from jitney_runtime.audit.padding_plan import audit_padding, automatic_padding, owners_padding
from jitney_runtime.audit.samples import LENGTHS, MAX_SAMPLE_BYTES, Packed, Sampler, Style
from jitney_runtime.audit.timing import MAX_LENGTH
from jitney_runtime.audit.trials import AuditError, tolerance_of
from jitney_runtime.audit.verdict import Subject, Verdict, judge
from jitney_runtime.batching.collate import Collator
from jitney_runtime.batching.intake import Intake
from jitney_runtime.batching.padding import Padding
from jitney_runtime.config.spec import Spec
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.errors import InvalidRequestError, LoadError, OutOfMemoryError
from jitney_runtime.core.signature import Signature
from jitney_runtime.core.table import Table
from jitney_runtime.devices.bounds import Bound, Bounds
from jitney_runtime.devices.device import Device
from jitney_runtime.devices.memory import require_memory
from jitney_runtime.devices.runners import OpenSession, PlainRunner
from jitney_runtime.devices.sessions import SessionSettings, create_session
from jitney_runtime.graph.files import Graph, weight_bytes
from jitney_runtime.graph.indices import IndexRange, find_index_ranges

# A table of more positions than this is not tried past its end: the model's own error then refuses such a request.
LONGEST_TRIAL = 4096


@dataclass(frozen=True)
class Blueprint:
    """A graph, and where and how it is to run."""

    spec: Spec
    devices: Sequence[Device]  # one for each instance
    graph: Graph
    signature: Signature
    notes: tuple[str, ...] = ()
    rewrites: tuple[str, ...] = ()  # what was done to the graph for the GPU's sake
    packed: tuple[Packed, ...] = ()
    candidate: Candidate | None = None  # where the batch axis is, if that is already known
    open_session: OpenSession = create_session
    inherited: Bounds | None = None  # from the graph that this one was made from
    table: Table | None = None  # if the graph states one

    @property
    def is_on_gpu(self) -> bool:
        return self.devices[0].kind == "cuda"

    @property
    def session_settings(self) -> SessionSettings:
        threads = self.spec.threads or max(1, self.spec.thread_share // len(self.devices))
        tf32, limit = self.spec.tf32 and self.is_on_gpu, self.spec.options.max_run_seconds
        return SessionSettings(threads, tf32=tf32, max_run_seconds=limit, tuning=self.spec.session)

    def open_runner(self, graph: Graph, device: Device | None = None, cuda_graphs: bool = False) -> PlainRunner:
        device = device or self.devices[0]
        if self.open_session is create_session:  # the others share weights that are there already
            require_memory(device, weight_bytes(graph), self.spec.options.memory_reserve_bytes)
        settings = replace(self.session_settings, cuda_graphs=cuda_graphs)
        return PlainRunner(graph, self.signature, device, settings, self.open_session, self.inherited)


@dataclass(frozen=True)
class Examined:
    blueprint: Blueprint
    verdict: Verdict
    padding: Padding | None
    tolerance: float
    index_ranges: dict[str, IndexRange]
    bounds: Bounds
    notes: Sequence[str]

    @property
    def collator(self) -> Collator:
        return Collator(self.verdict.layout, self.padding)

    @property
    def signature(self) -> Signature:
        """Callers may send any number of rows, and any length that padding will fit to the graph."""
        signature = self.blueprint.signature
        if layout := self.verdict.layout:
            signature = signature.with_variable_axes(layout.input_axes, layout.output_axes)
        if padding := self.padding:
            trimmed = {name: lengths[0].axis for name, lengths in padding.outputs.items() if lengths}
            signature = signature.with_variable_axes(padding.axes, trimmed)
        return signature

    @cached_property
    def intake(self) -> Intake:
        return Intake(self.signature, self.collator, self.index_ranges, self.bounds.checked, self.blueprint.table)

    def answer(self, request: Tensors, runner: PlainRunner | None = None) -> Tensors:
        """What a caller who is alone would get."""
        return self.collator.run((runner or self.verdict.runner).run, [request], [1])[0][0]

    def with_graph(self, graph: Graph) -> Blueprint:
        """For a rewritten form of the graph that was judged, which may take fewer optional inputs."""
        sampler = self.verdict.sampler
        signature = sampler.signature if sampler else self.blueprint.signature
        weights = signature.inputs.keys() - {value.name for value in graph.proto.graph.input}
        return replace(self.blueprint, graph=graph, signature=signature.without_inputs(weights), inherited=self.bounds)

    def try_once(self) -> Tensors:
        """The outputs for one valid row, which show the sizes that a graph leaves open."""
        if self.verdict.sampler is None:
            raise LoadError("the model fails on every trial input")
        return self.verdict.runner.run(self.verdict.sampler.smallest())


def examine(blueprint: Blueprint) -> Examined:
    spec, graph, signature = blueprint.spec, blueprint.graph, blueprint.signature
    tolerance = tolerance_of(graph.proto.graph, blueprint.session_settings.tf32)
    index_ranges = find_index_ranges(graph.proto.graph, signature)
    length = spec.padding.length if spec.padding and spec.padding.length != "longest" else LENGTHS[0]
    columns = [each for each in blueprint.table.columns if each.categories] if blueprint.table else []
    sampler = Sampler(signature, index_ranges, {}, length, packed=blueprint.packed, columns=columns)
    subject = Subject(graph, blueprint.open_runner(graph), sampler, tolerance, blueprint.open_runner)
    possible = [blueprint.candidate] if blueprint.candidate else candidates(signature)
    verdict = judge(subject, possible, spec.batching.enabled, spec.origin("batching.enabled"))
    for bound in verdict.runner.bounds.checked:
        bound.is_certain = bound.is_certain or _fails_past(bound, verdict)
    bounds = verdict.runner.bounds._replace(checked=[each for each in verdict.runner.bounds.checked if each.is_certain])
    reach = None
    if blueprint.is_on_gpu and verdict.sampler:
        reach = _longest_accepted(bounds.checked, verdict.sampler, MAX_LENGTH)
    notes: list[str] = []
    padding = _plan_padding(spec, verdict, signature, tolerance, reach, notes)
    return Examined(blueprint, verdict, padding, tolerance, index_ranges, bounds, notes)


def _longest_accepted(bounds: Sequence[Bound], sampler: Sampler, limit: int) -> int:
    def is_refused(style: Style, length: int) -> bool:
        if sampler.nbytes(sampler.fixed_rows or 1, length) > MAX_SAMPLE_BYTES:
            return True
        sample = sampler.make(sampler.fixed_rows or 1, style, length)
        return any(_refuses(partial(bound.check, sample)) for bound in bounds)

    # Typical ids may happen to include the padding token, which takes no position.
    style: Style = "typical" if is_refused("large", sampler.length) else "large"
    longer = range(sampler.length + 1, limit + 1)
    return sampler.length + bisect_left(longer, True, key=partial(is_refused, style))


def _fails_past(bound: Bound, verdict: Verdict) -> bool:
    """Whether the model really fails on the lengths that `bound` refuses."""
    sampler = verdict.sampler
    if sampler is None:
        return False
    rows, longest = sampler.fixed_rows or 1, _longest_accepted([bound], sampler, LONGEST_TRIAL)
    if longest == LONGEST_TRIAL or sampler.nbytes(rows, longest + 64) > MAX_SAMPLE_BYTES:
        return False
    too_long = [sampler.make(rows, length=longest + extra) for extra in (1, 64)]
    try:
        return all(_refuses(partial(verdict.runner.run, sample)) for sample in too_long)
    except OutOfMemoryError:
        return False


def _refuses(attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except InvalidRequestError:
        return True
    return False


def _plan_padding(
    spec: Spec, verdict: Verdict, signature: Signature, tolerance: float, reach: int | None, notes: list[str]
) -> Padding | None:
    run, layout, sampler = verdict.runner.run, verdict.layout, verdict.sampler
    if spec.padding is None:
        if layout is None or sampler is None or verdict.outcome == "forced":
            return None
        try:
            return automatic_padding(run, verdict.graph, layout, sampler, tolerance, reach)
        except AuditError as error:
            notes.append(f"only equal lengths share a batch: {error}")
            return None
    padding = owners_padding(spec.padding, run, signature, layout, sampler)
    if layout and sampler and not padding.fixed_length:
        try:
            return audit_padding(run, layout, padding, sampler, tolerance, reach)
        except AuditError as error:
            problem = f"padding to the longest makes an answer depend on its neighbours: {error}"
            if not spec.batching.enabled:
                raise LoadError(
                    f"{problem}. Change padding.side or padding.values, set a fixed padding.length, "
                    "or accept it with batching.enabled: true"
                ) from error
            notes.append(problem)
    return padding
