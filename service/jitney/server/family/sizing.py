"""How many fronts a server has."""

import sys

from jitney.settings import Settings
from jitney_runtime.core import cores
from jitney_runtime.core.errors import JitneyError

FEWEST_CORES = 4
# More than this would wait on the engine's one loop.
MOST_FRONTS = 8
# A front holds about a tenth of this. The rest is for the models, which must not be crowded out of a small pod.
MEMORY_A_FRONT = 2**30


def count_fronts(settings: Settings) -> int:
    if settings.workers != "auto":
        if settings.workers and sys.platform != "linux":
            raise JitneyError("--workers needs Linux; pass --workers 0")
        return settings.workers
    if sys.platform != "linux":
        return 0
    has_gpu = settings.device.startswith("cuda") or (settings.device == "auto" and cores.gpu_is_present())
    # A pod with a request and no limit sees all of its node's cores, and says what it asked for with --threads.
    usable = min(cores.usable_cores(), settings.threads or sys.maxsize)
    return automatic_fronts(usable, cores.free_memory(), has_gpu)


def automatic_fronts(usable_cores: int, free_bytes: int, has_gpu: bool) -> int:
    fronts = min(usable_cores // 2, MOST_FRONTS, free_bytes // MEMORY_A_FRONT)
    if has_gpu:
        return max(fronts, 1)
    return fronts if usable_cores >= FEWEST_CORES else 0
