"""A few rows and their answers. Asking again shows a model that has changed under the same name and version."""

import csv
import io
import math
from typing import Any

import msgspec

from jitney.bench.endpoint import Body
from jitney.score.client import Client
from jitney_runtime.core.errors import JitneyError

MOST_ROWS = 8
MOST_BYTES = 2**23
# Of the largest number nearby. A row's batch moves its answer by less.
TOLERANCE = 1e-3


class Witness(msgspec.Struct):
    request: bytes
    content_type: str
    reply: bytes
    is_steady: bool  # False if the model draws lots, or tells the time

    @property
    def body(self) -> Body:
        return Body(self.request, content_type=self.content_type)

    @classmethod
    def of(cls, client: Client, body: Body, reply: bytes) -> "Witness":
        again = client.predict(body)
        is_steady = again.status == 200 and _are_close(*map(msgspec.json.decode, (reply, again.body)))
        return cls(body.data, body.headers["Content-Type"], reply, is_steady)

    def check(self, client: Client) -> None:
        # A crash that some row caused may have caught the first tries.
        for _ in range(5):
            if (reply := client.predict(self.body)).status != 500:
                break
            client.wait_until_ready()
        if reply.status != 200:
            raise JitneyError(f"the model now fails on a row that it answered before: {reply.error}")
        if self.is_steady and not _are_close(*map(msgspec.json.decode, (self.reply, reply.body))):
            raise ModelChangedError("the model has changed: a row now gets another answer")

    def headings(self, client: Client) -> list[str]:
        """The header that :predict gives it as CSV, which knows the names of outputs and classes."""
        reply = client.predict(self.body, accept="text/csv")
        if reply.status != 200 or reply.body.startswith(b'{"predictions"'):
            return []
        return next(csv.reader(io.StringIO(reply.body.decode(), newline="")), [])


class ModelChangedError(JitneyError):
    """Its answers are no longer those of the rows that are done."""


def _are_close(first: Any, second: Any, scale: float = 0) -> bool:
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_are_close(first[key], second[key]) for key in first)
    if isinstance(first, list) and isinstance(second, list):
        scale = max((abs(each) for each in first if isinstance(each, float)), default=0)
        return len(first) == len(second) and all(_are_close(*pair, scale) for pair in zip(first, second, strict=True))
    if isinstance(first, float) and isinstance(second, float):
        return math.isclose(first, second, rel_tol=TOLERANCE, abs_tol=max(TOLERANCE * scale, 1e-6))
    return bool(first == second)
