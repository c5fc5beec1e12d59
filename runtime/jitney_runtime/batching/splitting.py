"""Runs a request that is larger than a batch as pieces, and rejoins their answers."""

from msgspec.structs import replace

from jitney_runtime.batching.batcher import Batcher, deliver
from jitney_runtime.batching.intake import Form
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.errors import JitneyError
from jitney_runtime.core.layout import Layout
from jitney_runtime.core.request import OnDone, Request, Result


class SplitRequest:
    """Each piece joins the back of the queue when the last one is done, so other callers run in between."""

    def __init__(
        self,
        batcher: Batcher,
        layout: Layout,
        request: Request,
        inputs: Tensors,
        form: Form,
        on_done: OnDone,
        admitted: bool,
    ) -> None:
        self._batcher = batcher
        self._layout = layout
        self._inputs = inputs
        self._form = form
        self._on_done = on_done
        self._answers: list[Tensors] = []
        self._rows_sent = 0
        # The timeout is on the wait to start.
        self._later_pieces = replace(request, timeout=None)
        self._send_piece(request, admitted)

    def cancel(self) -> None:
        self._job.cancel()

    def _send_piece(self, request: Request, admitted: bool) -> None:
        start = self._rows_sent
        self._rows_sent = min(self._form.rows, start + self._batcher.policy.rows_that_fit(self._form.width))
        piece = self._layout.piece(self._inputs, start, self._rows_sent)
        # A piece counts as all of the request's bytes, since all of them are held.
        form = replace(self._form, rows=self._rows_sent - start)
        self._job = self._batcher.submit(request, piece, form, self._on_piece, admitted)

    def _on_piece(self, result: Result) -> None:
        if not isinstance(result, Exception):
            self._answers.append(result)
            try:
                if self._rows_sent < self._form.rows:
                    self._send_piece(self._later_pieces, admitted=True)
                    return
                result = self._layout.rejoin(self._answers, self._form.rows)
            except JitneyError as error:
                result = error
        deliver(self._on_done, result)
