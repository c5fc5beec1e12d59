"""Drives an engine from a test."""

import asyncio
import threading

from msgspec.structs import replace

from jitney_runtime.config.options import Options
from jitney_runtime.core.engine import infer
from jitney_runtime.core.request import Request
from jitney_runtime.repository.keeper import Keeper


def loaded(folder, **options):
    """The repository of every model in a folder."""
    keeper = Keeper([folder], Options(device="cpu", **{"threads": 1} | options))
    keeper.load_all()
    return keeper


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.002)


async def answer_of(engine, request, **changes):
    """Of a request with one item, or of that item alone."""
    request = request if isinstance(request, Request) else Request([request])
    (outputs,) = await infer(engine, replace(request, **changes))
    return outputs


def together(engine, requests, for_task=False):
    """Submit all at once, so that they wait together. Each result is an answer or an exception."""

    async def submit_all():
        calls = [answer_of(engine, each, for_task=for_task) for each in requests]
        return await asyncio.gather(*calls, return_exceptions=True)

    return asyncio.run(submit_all())


class Watched:
    """Wraps an engine's real runner: records what it is given, and holds it while the gate is shut."""

    def __init__(self, engine, gate_open=True, of_task=False):
        batcher = engine.task_batcher if of_task else engine.batcher
        self.inner = batcher.runner
        self.depth = self.inner.depth
        self.runs = []
        self.gate = threading.Event()
        batcher.runner = self
        batcher.may_run_inline = False
        if gate_open:
            self.gate.set()

    def run(self, inputs):
        self.runs.append(inputs)
        assert self.gate.wait(30)
        return self.inner.run(inputs)

    def shapes(self, name):
        return [inputs[name].shape for inputs in self.runs]

    async def started(self, count=1):
        async with asyncio.timeout(30):
            while len(self.runs) < count:
                await asyncio.sleep(0.001)
