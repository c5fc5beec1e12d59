"""Gets each row its answer or its own error, by cutting up a request that fails."""

import re
import sys
from collections.abc import Iterator
from typing import Any

import msgspec

from jitney.bench.endpoint import Body
from jitney.score.client import Client, Reply
from jitney.score.rows import Bad, Form, Input, encode
from jitney.score.witness import STRICT, are_close
from jitney_runtime.core.errors import InvalidRequestError, JitneyError
from jitney_runtime.core.tasks.pictures import CURL_ADVICE

PIECES = 8

Answer = msgspec.Raw | Bad
# It counts from the start of a request of one row, and not of the file.
_PLACE = re.compile(r"^(?:(item|row|instance|picture) 0|line \d+)( \(line \d+\))?(?:([:,] )| )")


class Suspect(Bad):
    """The model failed while it had this row, which another row in flight may have caused."""


class _Predictions(msgspec.Struct):
    predictions: list[msgspec.Raw]


_read_predictions = msgspec.json.Decoder(_Predictions).decode


def predictions_in(reply: Reply) -> list[msgspec.Raw]:
    try:
        return _read_predictions(reply.body).predictions
    except msgspec.DecodeError as error:
        raise JitneyError(f"the server's reply is not that of :predict ({error})") from error


class Asker:
    def __init__(self, client: Client, source: Input, form: Form) -> None:
        self._client, self._source, self._form = client, source, form
        self.most_rows = sys.maxsize if client.is_batched else 1

    def answers(self, rows: list[Any]) -> list[Answer]:
        readable = [row for row in rows if type(row) is not Bad]
        found = [each for piece in _cut(readable, self.most_rows) for each in self._answers(piece)]
        if len(readable) == len(rows):
            return found
        left = iter(found)
        return [row if type(row) is Bad else next(left) for row in rows]

    def alone(self, row: Any) -> Answer:
        """For a Suspect, once nothing else is in flight."""
        self._client.wait_until_ready()
        (answer,) = self._answers([row])
        return Bad(answer.error) if isinstance(answer, Bad) else answer

    def try_together(self, rows: list[Any], answers: list[Answer]) -> bool:
        """Lets rows share requests if these then get the `answers` that they got alone. False if they cannot tell."""
        alone = [each for each in answers if not isinstance(each, Bad)]
        if len(set(map(bytes, alone))) < 2:
            return False
        _, reply = self.ask([row for row, each in zip(rows, answers, strict=True) if not isinstance(each, Bad)])
        if reply.status == 200 and are_close(encode(alone), encode(predictions_in(reply)), STRICT):
            self.most_rows = sys.maxsize
        return True

    def ask(self, rows: list[Any]) -> tuple[Body | None, Reply]:
        """One try, with the body that was sent last."""
        try:
            for body in self._source.bodies(rows, self._form):
                if (reply := self._client.predict(body)).status not in (400, 413):
                    break
        except InvalidRequestError as error:
            return None, Reply(400, encode({"error": str(error)}))
        return body, reply

    def _answers(self, rows: list[Any]) -> list[Answer]:
        _, reply = self.ask(rows)
        if reply.status == 200 and len(found := predictions_in(reply)) == len(rows):
            return [*found]
        if len(rows) == 1:
            error = _about_a_row(reply.error) if reply.status != 200 else f"the model gave {len(found)} answers"
            return [Suspect(error) if reply.status == 500 else Bad(error)]
        size = -(-len(rows) // (2 if reply.status == 413 else PIECES))
        answers = [each for piece in _cut(rows, size) for each in self._answers(piece)]
        if reply.status == 413 and not any(isinstance(each, Bad) for each in answers):
            self.most_rows = min(self.most_rows, size)
        return answers


def _about_a_row(error: str) -> str:
    """Without what is true only of the request."""
    return _PLACE.sub(
        lambda match: "" if match[3] else "the picture " if match[1] == "picture" else "the row ", error
    ).removesuffix(CURL_ADVICE)


def _cut(rows: list[Any], size: int) -> Iterator[list[Any]]:
    return (rows[start : start + size] for start in range(0, len(rows), size))
