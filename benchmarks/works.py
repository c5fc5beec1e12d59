"""Each work: its workload, how Mosec and Triton batch it, and jitney's target."""

from collections.abc import Callable
from dataclasses import replace

from benchmarks import workloads
from benchmarks.comparison import CLIENTS, Plan, compare
from benchmarks.footprint import footprint
from benchmarks.overload import overload
from benchmarks.paths import BUILD, ROOT
from benchmarks.pipeline import pipeline
from benchmarks.results import Result, against
from benchmarks.servers import Batching

# Both peers are fastest with every client in one batch. A full batch leaves at once, so the wait only has to be
# long enough for it to fill.
FULL_BATCHES = Batching(max_rows=CLIENTS, wait_ms=20)
NO_BATCHES = Batching(max_rows=1, wait_ms=0)


def small_mlp(plan: Plan) -> Result:
    return against(compare(workloads.small_mlp(BUILD), without_bare(plan), FULL_BATCHES), "mosec", ">=", 1.0)


def wide_mlp(plan: Plan) -> Result:
    return against(compare(workloads.wide_mlp(BUILD), plan, FULL_BATCHES), "mosec", ">=", 0.9)


def minilm(plan: Plan) -> Result:
    # At this rate the requests still in flight at the end would be a large share of a short run.
    longer = replace(plan, seconds=2 * plan.seconds)
    return against(compare(workloads.minilm(BUILD), longer, FULL_BATCHES), "bare", ">=", 1.1)


def one_client(plan: Plan) -> Result:
    return against(compare(workloads.small_mlp(BUILD), without_bare(plan), NO_BATCHES, clients=1), "triton", "<=", 1.0)


def without_bare(plan: Plan) -> Plan:
    """The small MLP measures the server around the model, so the model alone is no yardstick."""
    return replace(plan, servers=[name for name in plan.servers if name != "bare"])


COMPARISONS: dict[str, Callable[[Plan], Result]] = {
    "small-mlp": small_mlp,
    "wide-mlp": wide_mlp,
    "minilm": minilm,
    "one-client": one_client,
}
JITNEY_ALONE: dict[str, Callable[[Plan], Result]] = {
    "footprint": lambda plan: footprint(ROOT / "models" / "repository" / "digits", plan.rounds),
    "pipeline": pipeline,
    "overload-wide-mlp": lambda plan: overload(workloads.wide_mlp(BUILD), plan),
    "overload-minilm": lambda plan: overload(workloads.minilm(BUILD), plan),
}
WORKS = COMPARISONS | JITNEY_ALONE
