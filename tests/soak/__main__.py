"""`make soak`: callers' mistakes, reloads and killed children beside good traffic, with and without workers."""

import argparse
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.soak.actors import Scene, save_models
from tests.support import family
from tests.support.mistakes import Watch, megabytes, summed
from tests.support.servers import JITNEY, serving, wait_for

BUDGET_MIB, DRAIN_SECONDS, SHUTDOWN_SECONDS = 512, 0.5, 3
# As docs/memory.md derives it: the budget, what the largest picture takes beyond the half that it counts as, the
# engine's copy of its pixels, and each model's largest batch.
CAP_MIB = BUDGET_MIB + (81 * 14 - BUDGET_MIB // 2) + 81 * 3 + 256
GAUGES = ["held_bytes", "body_bytes", "queue_requests", "queue_rows", "queue_bytes", "running_batches"]
# Standard error passes through a process that can be made to stop reading.
THROUGH_CAT = ["bash", "-c", 'exec "$@" 2> >(exec cat >&2)', "-", *JITNEY]
FLAGS = [
    *("--max-memory-bytes", BUDGET_MIB * 2**20, "--max-upload-seconds", 10, "--grpc-port", 0, "--admin-key", "admin"),
    *("--drain-seconds", DRAIN_SECONDS, "--shutdown-seconds", SHUTDOWN_SECONDS, "--allow-code"),
]


def gauges_above_zero(server):
    families = text_string_to_metric_families(server.get("/metrics").body.decode())
    found = {each.name: sum(sample.value for sample in each.samples) for each in families}
    return [name for name in GAUGES if found[f"jitney_{name}"]]


def at_rest(server):
    """For each process, since a model that ran as the engine was killed comes back in one more."""
    wait_for(lambda: not gauges_above_zero(server))
    time.sleep(3)  # idle threads end after two
    processes = len(family.members(server))
    return {
        "MiB": megabytes(server) / processes,
        "threads": summed(server, lambda process: process.num_threads()) / processes,
        "descriptors": summed(server, lambda process: process.num_fds()) / processes,
    }


def soak(workers, seconds):
    """Gives what went wrong."""
    with tempfile.TemporaryDirectory() as name:
        folder = save_models(Path(name))
        with serving(folder, "--workers", workers, *FLAGS, command=THROUGH_CAT) as server:
            scene, readings = Scene(server, folder, workers > 0), []
            with Watch(server) as watch:
                for _ in range(2):
                    with scene.playing(seconds_between_kills=min(20, seconds / 8)):
                        time.sleep(seconds / 2)
                    readings.append(at_rest(server))
            faults = [*scene.faults, *growths(*readings), *ending_faults(scene)]
    if watch.growth > CAP_MIB:
        faults.append(f"memory grew by {watch.growth:.0f} MiB, and the cap is {CAP_MIB}")
    print(f"--workers {workers}: {dict(scene.counts)}")
    print(f"  peak {watch.growth:.0f} MiB over {watch.first:.0f} at the start, with a cap of {CAP_MIB}")
    print(f"  slowest probe {max(watch.probes):.2f} s, of {len(watch.probes)}")
    for what in readings[0]:
        print(f"  {what} a process, at rest: {readings[0][what]:.0f} half way, {readings[1][what]:.0f} at the end")
    return faults


def growths(middle, end):
    room = {"MiB": 100, "threads": 3, "descriptors": 3}
    return [
        f"{what} rose from {middle[what]:.0f} to {end[what]:.0f}"
        for what in room
        if end[what] > middle[what] + room[what]
    ]


def ending_faults(scene):
    process = scene.server.process
    scene.expect_losses()
    with scene.playing(seconds_between_kills=3600):
        time.sleep(2.5)
        process.send_signal(signal.SIGTERM)
        started = time.monotonic()
        status, seconds = process.wait(60), time.monotonic() - started
    if status or seconds > DRAIN_SECONDS + SHUTDOWN_SECONDS + 2:
        return [f"after SIGTERM it took {seconds:.1f} s to exit, with status {status}"]
    return []


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="in all")
    parser.add_argument("--workers", type=int, nargs="+", default=[0, 2])
    arguments = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    seconds = arguments.seconds / len(arguments.workers)
    faults = [f"--workers {workers}: {each}" for workers in arguments.workers for each in soak(workers, seconds)]
    print(*faults[:40], f"{len(faults)} faults", sep="\n")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
