"""The engine's entry: what serves one loaded model."""

import asyncio
from dataclasses import dataclass

from jitney_runtime.batching.batcher import Batcher
from jitney_runtime.batching.intake import Intake
from jitney_runtime.batching.sequences import Sequences
from jitney_runtime.batching.splitting import SplitRequest
from jitney_runtime.datatypes import Tensors
from jitney_runtime.errors import InvalidRequestError
from jitney_runtime.graph.signature import Signature
from jitney_runtime.report import Report
from jitney_runtime.request import Cancellable, OnDone, Request, Result


@dataclass(eq=False)
class Engine:
    report: Report
    intake: Intake
    batcher: Batcher
    sequences: Sequences | None = None

    @property
    def signature(self) -> Signature:
        return self.report.signature

    def submit(self, request: Request, on_done: OnDone) -> Cancellable:
        """Raise a refusal, or queue the request.

        `on_done` then runs exactly once, on the loop, never inside `submit` and never after `cancel`.
        """
        if self.sequences is not None:
            return self.sequences.submit(request, on_done)
        if request.sequence_id is not None:
            raise InvalidRequestError(
                "the model keeps no state, so it takes no sequence_id; name its state under `sequence` in model.yaml"
            )
        return self.enqueue(request, on_done, False)

    def enqueue(self, request: Request, on_done: OnDone, admitted: bool) -> Cancellable:
        batcher = self.batcher
        inputs, form = self.intake.accept(request.inputs)
        if form.rows > 1 and form.key is not None and form.rows > batcher.policy.rows_that_fit(form.width):
            assert batcher.collator.layout is not None
            return SplitRequest(batcher, batcher.collator.layout, request, inputs, form, on_done, admitted)
        return batcher.submit(request, inputs, form, on_done, admitted)

    async def infer(self, request: Request) -> Tensors:
        """Cancelling the call drops the request."""
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        ticket = self.submit(request, lambda result: None if future.done() else future.set_result(result))
        try:
            result = await future
        except asyncio.CancelledError:
            ticket.cancel()
            raise
        if isinstance(result, Exception):
            raise result
        return result

    def close(self) -> None:
        self.batcher.close()
