"""Each work: its workload, its servers, the settings that Mosec and Triton may choose from, and jitney's targets."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from benchmarks import embedding, scaling, scoring, servers, tables, user_code, workloads
from benchmarks.comparison import CLIENTS, FULL_BATCHES, NO_BATCHES, TUNED_PEERS, Plan, compare, throughputs
from benchmarks.footprint import footprint
from benchmarks.many_models import many_models
from benchmarks.overload import overload
from benchmarks.paths import BUILD, ROOT
from benchmarks.pipeline import pipeline
from benchmarks.processes import BOTH_CORES, pinned
from benchmarks.results import Result, ratio
from benchmarks.servers import PeerSettings
from benchmarks.tail_latency import tail_latency
from benchmarks.workers import front_cost, two_workers
from benchmarks.workloads import Workload

# A large batch of large tensors falls out of the cache.
PICTURE_SETTINGS = [NO_BATCHES, PeerSettings(max_rows=8, wait_ms=1)]
# jitney takes a thread for each core that it may use, so the peers get the same chance.
TWO_CORE_SETTINGS = [
    FULL_BATCHES,
    FULL_BATCHES._replace(threads=2),
    FULL_BATCHES._replace(max_rows=CLIENTS // 2),
    FULL_BATCHES._replace(max_rows=CLIENTS // 2, workers=2),
]


class Work(NamedTuple):
    run: Callable[[Plan], Result]
    servers: tuple[str, ...] = ("jitney",)


def small_mlp(plan: Plan) -> Result:
    figures = compare(workloads.small_mlp(BUILD), plan, [FULL_BATCHES])
    return Result(
        figures, ratio(figures, "jitney", "mosec", ">=", 2.2) + ratio(figures, "jitney", "baseline", ">=", 1.0)
    )


def wide_mlp(plan: Plan) -> Result:
    figures = compare(workloads.wide_mlp(BUILD), plan, [FULL_BATCHES])
    return Result(
        figures, ratio(figures, "jitney", "mosec", ">=", 1.15) + ratio(figures, "jitney", "baseline", ">=", 1.0)
    )


def minilm(plan: Plan) -> Result:
    # Long enough to go through every length more than once.
    figures = compare(workloads.minilm(BUILD), replace(plan, seconds=2 * plan.seconds), [FULL_BATCHES])
    return Result(
        figures, ratio(figures, "jitney", "bare", ">=", 1.15) + ratio(figures, "jitney", "baseline", ">=", 1.0)
    )


def resnet50(plan: Plan) -> Result:
    figures = compare(workloads.resnet50(BUILD), plan, PICTURE_SETTINGS)
    return Result(figures, ratio(figures, "jitney", "bare", ">=", 0.95))


def large_json(plan: Plan) -> Result:
    figures = compare(workloads.channel_means(BUILD), plan, PICTURE_SETTINGS)
    return Result(
        figures, ratio(figures, "jitney", "triton", ">=", 1.5) + ratio(figures, "jitney", "baseline", ">=", 1.0)
    )


def one_client(plan: Plan) -> Result:
    figures = compare(workloads.small_mlp(BUILD), plan, [NO_BATCHES], clients=1)
    return Result(
        figures, ratio(figures, "jitney", "triton", "<=", 1.0) + ratio(figures, "jitney", "baseline", "<=", 1.0)
    )


def predict(plan: Plan) -> Result:
    tensors = workloads.small_mlp(BUILD)
    instances = replace(tensors, protocol="predict")
    with servers.jitney(tensors.model) as server:
        figures = throughputs({"/v2": (server, tensors), ":predict": (server, instances)}, plan)
    return Result(figures, ratio(figures, ":predict", "/v2", ">=", 0.8))


def grpc(plan: Plan) -> Result:
    workload = replace(workloads.small_mlp(BUILD), protocol="grpc")
    figures = compare(workload, plan, [FULL_BATCHES, FULL_BATCHES._replace(max_rows=CLIENTS // 2)])
    return Result(figures, ratio(figures, "jitney", "triton", ">=", 1.0))


def shared_cores(workload: Workload, plan: Plan) -> Result:
    """The server and the load may each use both cores. It has no target."""
    with pinned(*BOTH_CORES):
        return Result(compare(workload, plan, TWO_CORE_SETTINGS, cores=BOTH_CORES), [])


# Bare onnxruntime is a yardstick only where the model is most of the cost.
SERVERS_ONLY = ("jitney", "baseline", "mosec", "triton", "fastapi")
BATCHING_SERVERS = ("jitney", *TUNED_PEERS)
WORKS = {
    "small-mlp": Work(small_mlp, SERVERS_ONLY),
    "wide-mlp": Work(wide_mlp, (*SERVERS_ONLY, "bare")),
    "minilm": Work(minilm, (*SERVERS_ONLY, "bare")),
    "minilm-text": Work(embedding.minilm_text, ("jitney", "fastembed", "infinity")),
    "resnet50": Work(resnet50, ("jitney", "triton", "bare")),  # the other peers have no binary tensors
    "large-json": Work(large_json, SERVERS_ONLY),
    "one-client": Work(one_client, SERVERS_ONLY),
    "predict": Work(predict),
    "table-one": Work(tables.one_record, ("jitney", "mlserver")),
    "table-many": Work(tables.many_records, ("jitney", "mlserver")),
    "table-decode": Work(tables.decoding),
    "score-trees": Work(scoring.trees),
    "score-minilm": Work(scoring.minilm),
    "score-trees-local": Work(lambda plan: scoring.trees(plan, is_local=True)),
    "score-minilm-local": Work(lambda plan: scoring.minilm(plan, is_local=True)),
    "grpc": Work(grpc, ("jitney", "triton")),
    "python-model": Work(lambda plan: user_code.python_model(plan, user_code.BATCHED), ("jitney", "triton")),
    "python-model-unbatched": Work(lambda plan: user_code.python_model(plan, [NO_BATCHES]), ("jitney", "triton")),
    "handler": Work(user_code.mlp_handler, ("jitney", "mosec")),
    "handler-instances": Work(user_code.two_instances),
    "p99-small-mlp": Work(lambda plan: tail_latency(workloads.small_mlp(BUILD), plan), BATCHING_SERVERS),
    "p99-wide-mlp": Work(lambda plan: tail_latency(workloads.wide_mlp(BUILD), plan), BATCHING_SERVERS),
    "shared-small-mlp": Work(lambda plan: shared_cores(workloads.small_mlp(BUILD), plan), BATCHING_SERVERS),
    "shared-wide-mlp": Work(lambda plan: shared_cores(workloads.wide_mlp(BUILD), plan), BATCHING_SERVERS),
    "workers": Work(two_workers),
    "front-cost": Work(front_cost),
    "scale-clients": Work(scaling.clients),
    "scale-body": Work(scaling.body_size),
    "scale-models": Work(scaling.models),
    "many-models": Work(many_models, ("jitney", "baseline")),
    "footprint": Work(lambda plan: footprint(ROOT / "models" / "repository" / "digits", plan.rounds)),
    "pipeline": Work(pipeline),
    "overload-wide-mlp": Work(lambda plan: overload(workloads.wide_mlp(BUILD), plan)),
    "overload-minilm": Work(lambda plan: overload(workloads.minilm(BUILD), plan)),
}
