"""Whether memory stays flat while one server takes small, mixed-length and large requests in turn."""

from benchmarks import servers, workloads
from benchmarks.bare import Bare
from benchmarks.comparison import CLIENTS, Plan, check_and_warm_up, load
from benchmarks.paths import BUILD
from benchmarks.processes import resident_mb
from benchmarks.results import Figure, Result, ratio

QUARTERS = ("first quarter", "second quarter", "third quarter", "last quarter")
TURN_SECONDS = 10
MAX_GROWTH = 1.05


def soak(plan: Plan) -> Result:
    mix = [workloads.small_mlp(BUILD), workloads.minilm(BUILD), workloads.channel_means(BUILD)]
    seconds_each = plan.soak_seconds / len(QUARTERS) / len(mix)
    cycles = max(1, round(seconds_each / TURN_SECONDS))
    figures = {quarter: Figure("MB resident") for quarter in QUARTERS}
    with servers.jitney(*(workload.model for workload in mix)) as server:
        for workload in mix:
            check_and_warm_up(server, workload, Bare(workload), CLIENTS)
        for figure in figures.values():
            completed = 0
            for workload in mix * cycles:
                run = load(server, workload, CLIENTS, max(1, round(seconds_each / cycles)))
                figure.add(resident_mb(server.pid), run)
                completed += run.completed
            figure.note = f"{completed:,} requests"
    # The first quarter is left to the arenas and allocators, which grow to their peak and stay there.
    return Result(figures, ratio(figures, QUARTERS[-1], QUARTERS[1], "<=", MAX_GROWTH))
