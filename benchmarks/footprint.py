"""What a small model costs to start and to leave idle."""

import time
from pathlib import Path

from benchmarks import servers
from benchmarks.processes import cpu_seconds, resident_mb
from benchmarks.results import Figure, Result, Target

# CPU time is counted in ticks of 10 ms, so this resolves 0.2% of a core.
IDLE_SECONDS = 5


def footprint(model: Path, rounds: int) -> Result:
    ready, resident, idle = Figure("s"), Figure("MB"), Figure("% of a core")
    for _ in range(rounds):
        with servers.jitney(model) as server:
            before = cpu_seconds(server.pid)
            time.sleep(IDLE_SECONDS)
            idle.runs.append((cpu_seconds(server.pid) - before) / IDLE_SECONDS * 100)
            resident.runs.append(resident_mb(server.pid))
            ready.runs.append(server.ready_seconds)
    targets = [
        Target("seconds to ready", ready.median, "<", 2),
        Target("resident MB", resident.median, "<", 150),
        Target("idle CPU %", idle.median, "<", 1),
    ]
    return Result({"ready": ready, "resident": resident, "idle CPU": idle}, targets)
