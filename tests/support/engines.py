"""Drives an engine from a test."""

import asyncio
import threading

from jitney_runtime.config.options import LoadOptions
from jitney_runtime.core.request import Request
from jitney_runtime.repository.catalog import Catalog
from jitney_runtime.repository.keeper import Keeper


def loaded(folder, **options):
    """The repository of every model in a folder."""
    options = LoadOptions("cpu", **options)
    keeper = Keeper(Catalog([folder], options.cache_folder), options)
    keeper.load_all()
    return keeper.repository


def together(engine, requests):
    """Submit all at once, so that they wait together. Each result is an answer or an exception."""

    async def submit_all():
        calls = [engine.infer(each if isinstance(each, Request) else Request(each)) for each in requests]
        return await asyncio.gather(*calls, return_exceptions=True)

    return asyncio.run(submit_all())


class Watched:
    """Wraps an engine's real runner: records what it is given, and holds it while the gate is shut."""

    def __init__(self, engine, gate_open=True):
        self.inner = engine.batcher.runner
        self.depth = self.inner.depth
        self.runs = []
        self.gate = threading.Event()
        engine.batcher.runner = self
        engine.batcher.may_run_inline = False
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
