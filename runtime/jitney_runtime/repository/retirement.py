"""Frees an engine that no new request can reach, once its work is done."""

import asyncio
import ctypes
import gc

from jitney_runtime.batching.engine import Engine
from jitney_runtime.core.repository import Repository
from jitney_runtime.repository.background import in_background

CHECK_SECONDS = 0.05


def retire(engine: Engine, repository: Repository) -> None:
    if not repository.retiring:
        asyncio.get_running_loop().call_later(CHECK_SECONDS, _close_idle, repository)
    repository.retiring = [*repository.retiring, engine]


def _close_idle(repository: Repository) -> None:
    loop, idle = asyncio.get_running_loop(), [engine for engine in repository.retiring if engine.is_idle]
    repository.retiring = [engine for engine in repository.retiring if engine not in idle]
    if repository.retiring:
        loop.call_later(CHECK_SECONDS, _close_idle, repository)
    for engine in idle:
        for step in engine.borrowed:
            step.callers -= 1
        engine.close()
    if idle:
        loop.call_later(CHECK_SECONDS, in_background, _give_back_memory)


def _give_back_memory() -> None:
    gc.collect()  # an engine's parts refer to each other
    # glibc keeps freed memory for the thread that used it, so each reload would seem to leak.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
