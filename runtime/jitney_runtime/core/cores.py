"""How much CPU and memory this process may really use, and whether it has a GPU. onnxruntime sees only the host."""

import math
import os
import time
from functools import cache, lru_cache
from pathlib import Path

import psutil

from jitney_runtime.core import family

CGROUP_ROOT = Path("/sys/fs/cgroup")
# Reading the cgroups and the other processes takes longer than loading a small model.
FRESH_SECONDS = 0.5


def usable_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = cpu_quota()
    # Rounded down: threads past the quota get the whole process throttled.
    return allowed if quota is None else max(1, min(allowed, math.floor(quota)))


def gpu_is_present() -> bool:
    return not gpus_are_hidden() and any(Path("/dev").glob("nvidia[0-9]*"))


def gpus_are_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def cpu_quota(root: Path = CGROUP_ROOT, membership: Path = Path("/proc/self/cgroup")) -> float | None:
    """The tightest CPU quota, in cores, on this process's cgroup and its parents."""
    quotas = []
    for folder in _cgroups("cpu", root, membership):
        limit = _words(folder / "cpu.max") or _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        if len(limit) == 2 and limit[0].isdigit():
            quotas.append(int(limit[0]) / int(limit[1]))
    return min(quotas, default=None)


def free_memory(root: Path = CGROUP_ROOT, membership: Path = Path("/proc/self/cgroup")) -> int:
    free, limit = psutil.virtual_memory().available, memory_limit(root, membership)
    # The cgroup's own usage figure counts page cache, which the kernel gives back.
    return int(free if limit is None else max(0, min(free, limit - family.resident_bytes())))


def memory_limit(root: Path = CGROUP_ROOT, membership: Path = Path("/proc/self/cgroup")) -> int | None:
    """The tightest on this process's cgroup and its parents."""
    folders = _cgroups("memory", root, membership)
    limits = [_words(folder / "memory.max") or _words(folder / "memory.limit_in_bytes") for folder in folders]
    return min((int(limit[0]) for limit in limits if limit and limit[0].isdigit()), default=None)


def recent_free_memory() -> int:
    """As `free_memory`. What this process takes counts at once, and what others take within FRESH_SECONDS."""
    return max(0, _room(time.monotonic() // FRESH_SECONDS) - own_bytes())


def recent_usable_cores() -> int:
    return _cores(time.monotonic() // FRESH_SECONDS)


def own_bytes() -> int:
    return int(_process(os.getpid()).memory_info().rss)


@lru_cache(1)
def _room(period: float) -> int:
    return free_memory() + own_bytes()


@lru_cache(1)
def _cores(period: float) -> int:
    return usable_cores()


@cache
def _process(pid: int) -> psutil.Process:
    return psutil.Process(pid)


def _cgroups(controller: str, root: Path, membership: Path) -> list[Path]:
    folders = []
    for line in _words(membership):
        _, controllers, path = line.split(":", 2) if line.count(":") >= 2 else ("", "other", "")
        if controllers == "" or controller in controllers.split(","):
            mount = root / controller if controllers else root
            own = Path(path.lstrip("/"))
            folders += [mount / part for part in (own, *own.parents)]
    return folders


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
