"""Each work: its workload, the settings that Mosec and Triton may choose from, and jitney's targets."""

from collections.abc import Callable
from dataclasses import replace

from benchmarks import scaling, workloads
from benchmarks.comparison import CLIENTS, FULL_BATCHES, NO_BATCHES, Plan, compare
from benchmarks.footprint import footprint
from benchmarks.overload import overload
from benchmarks.paths import BUILD, ROOT
from benchmarks.pipeline import pipeline
from benchmarks.processes import BOTH_CORES, pinned
from benchmarks.results import PEERS, Result, ratio
from benchmarks.servers import PeerSettings
from benchmarks.soak import soak
from benchmarks.tail_latency import tail_latency
from benchmarks.workloads import Workload

# jitney takes a thread for each core that it may use, so the peers get the same chance.
TWO_CORE_SETTINGS = [
    FULL_BATCHES,
    FULL_BATCHES._replace(threads=2),
    FULL_BATCHES._replace(max_rows=CLIENTS // 2, workers=2),
]


def small_mlp(plan: Plan) -> Result:
    # This measures the server around the model, so the model alone is no yardstick.
    figures = compare(workloads.small_mlp(BUILD), plan.only("jitney", *PEERS), [FULL_BATCHES])
    return Result(figures, ratio(figures, "jitney", "mosec", ">=", 1.3))


def wide_mlp(plan: Plan) -> Result:
    figures = compare(workloads.wide_mlp(BUILD), plan, [FULL_BATCHES])
    return Result(figures, ratio(figures, "jitney", "mosec", ">=", 1.1) + ratio(figures, "jitney", "bare", ">=", 0.85))


def minilm(plan: Plan) -> Result:
    # Long enough to go through every length more than once.
    figures = compare(workloads.minilm(BUILD), replace(plan, seconds=2 * plan.seconds), [FULL_BATCHES])
    return Result(figures, ratio(figures, "jitney", "bare", ">=", 1.15))


def resnet50(plan: Plan) -> Result:
    figures = compare(workloads.resnet50(BUILD), plan.only("jitney", "bare"), [])
    return Result(figures, ratio(figures, "jitney", "bare", ">=", 0.95))


def large_json(plan: Plan) -> Result:
    figures = compare(workloads.channel_means(BUILD), plan.only("jitney", "triton"), [NO_BATCHES, PeerSettings(8, 0)])
    return Result(figures, ratio(figures, "jitney", "triton", ">=", 1.5))


def one_client(plan: Plan) -> Result:
    figures = compare(workloads.small_mlp(BUILD), plan.only("jitney", *PEERS), [NO_BATCHES], clients=1)
    return Result(figures, ratio(figures, "jitney", "triton", "<=", 1.0))


def shared_cores(workload: Workload, plan: Plan) -> Result:
    """The server and the load may each use both cores. It has no target."""
    with pinned(*BOTH_CORES):
        return Result(compare(workload, plan.only("jitney", "mosec", "triton"), TWO_CORE_SETTINGS, cores=BOTH_CORES), [])


COMPARISONS: dict[str, Callable[[Plan], Result]] = {
    "small-mlp": small_mlp,
    "wide-mlp": wide_mlp,
    "minilm": minilm,
    "resnet50": resnet50,
    "large-json": large_json,
    "one-client": one_client,
    "p99-small-mlp": lambda plan: tail_latency(workloads.small_mlp(BUILD), plan),
    "p99-wide-mlp": lambda plan: tail_latency(workloads.wide_mlp(BUILD), plan),
    "shared-small-mlp": lambda plan: shared_cores(workloads.small_mlp(BUILD), plan),
    "shared-wide-mlp": lambda plan: shared_cores(workloads.wide_mlp(BUILD), plan),
}
JITNEY_ALONE: dict[str, Callable[[Plan], Result]] = {
    "scale-clients": scaling.clients,
    "scale-body": scaling.body_size,
    "scale-models": scaling.models,
    "footprint": lambda plan: footprint(ROOT / "models" / "repository" / "digits", plan.rounds),
    "pipeline": pipeline,
    "overload-wide-mlp": lambda plan: overload(workloads.wide_mlp(BUILD), plan),
    "overload-minilm": lambda plan: overload(workloads.minilm(BUILD), plan),
    "soak": soak,
}
WORKS = COMPARISONS | JITNEY_ALONE
DEFAULT_WORKS = [work for work in WORKS if work != "soak"]
