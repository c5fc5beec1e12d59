"""A few rows and their answers. Asking again shows a model that has changed under the same name and version."""

import csv
import io
import math
from itertools import repeat
from typing import Any

import msgspec

from jitney.bench.endpoint import Body
from jitney.score.client import Client
from jitney_runtime.core.errors import JitneyError

MOST_ROWS = 8
MOST_BYTES = 2**23
# Shares of the largest number nearby. In FP16 or INT8, the rest of a batch may move an answer by more than STRICT.
STRICT, LOOSE = 1e-3, 0.15
TRIES = 4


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
        is_steady = again.status == 200 and are_close(reply, again.body, STRICT)
        return cls(body.data, body.headers["Content-Type"], reply, is_steady)

    def check(self, client: Client, tolerance: float = STRICT) -> None:
        answers = []
        for _ in range(TRIES):
            reply = client.predict(self.body)
            if reply.status != 200:
                client.wait_until_ready()  # a crash that some other row caused may have caught it
            elif not self.is_steady or are_close(self.reply, reply.body, tolerance):
                return
            else:
                answers.append(reply.body)
        if not answers:
            raise WitnessError(f"the model now fails on a row that it answered before: {reply.error}")
        # Answers that differ among themselves come from batches shared with other callers.
        is_noise = not all(are_close(answers[0], each, STRICT) for each in answers)
        if not (is_noise and all(are_close(self.reply, each, LOOSE) for each in answers)):
            raise ModelChangedError("the model has changed: a row now gets another answer")

    def headings(self, client: Client) -> list[str]:
        """The header that :predict gives it as CSV, which knows the names of outputs and classes."""
        reply = client.predict(self.body, accept="text/csv")
        if reply.status != 200 or reply.body.startswith(b'{"predictions"'):
            return []
        return next(csv.reader(io.StringIO(reply.body.decode(), newline="")), [])


class WitnessError(JitneyError):
    """A witness did not get its answer."""


class ModelChangedError(WitnessError):
    """Its answers are no longer those of the rows that are done."""


def are_close(first_reply: bytes, second_reply: bytes, tolerance: float) -> bool:
    def match(first: Any, second: Any, scale: float = 0) -> bool:
        if isinstance(first, dict) and isinstance(second, dict):
            return first.keys() == second.keys() and all(match(first[key], second[key]) for key in first)
        if isinstance(first, list) and isinstance(second, list):
            scale = max((abs(each) for each in first if isinstance(each, float)), default=0)
            return len(first) == len(second) and all(map(match, first, second, repeat(scale)))
        if isinstance(first, float) and isinstance(second, float):
            return math.isclose(first, second, rel_tol=tolerance, abs_tol=max(tolerance * scale, 1e-6))
        return bool(first == second)

    return first_reply == second_reply or match(msgspec.json.decode(first_reply), msgspec.json.decode(second_reply))
