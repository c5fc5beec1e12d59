"""Keeps requests in flight, appends their answers in order, and saves how far it has come."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import repeat
from typing import Any, NamedTuple

import msgspec

from jitney.score import witness
from jitney.score.asking import Answer, Asker, Suspect
from jitney.score.client import Client
from jitney.score.progress import Progress
from jitney.score.rows import Bad, Input, encode
from jitney.score.unfinished import Done, State, Unfinished
from jitney.score.witness import ModelChangedError, Witness, WitnessError

IN_FLIGHT = 8
# A request grows until its reply takes this long, which fills batches and keeps well within a server's queue.
REPLY_SECONDS = 1
FEWEST_ROWS, MOST_ROWS = 8, 2000
MOST_REPLY_BYTES = 2**22
SAVE_SECONDS = 0.5
ROWS_A_WITNESS = 200  # so that checking costs the model next to nothing


class _Chunk(NamedTuple):
    rows: list[Any]
    expected_rows: float  # in the whole input
    answers: Future[list[Answer]]


class Scoring:
    def __init__(
        self, client: Client, source: Input, keep: Mapping[str, str], work: Unfinished, state: State, progress: Progress
    ) -> None:
        """`keep` gives each kept column's name in the output."""
        self._client, self._source, self._keep = client, source, keep
        self._work, self._state, self._progress = work, state, progress
        self._asker = Asker(client, source, state.form)
        self._is_batching_known = client.is_described
        self._done = state.done
        self._chunk_rows = FEWEST_ROWS
        self._saved_at = time.monotonic()
        self._saving: Future[None] | None = None
        self._in_flight: deque[_Chunk] = deque()
        self._pool = ThreadPoolExecutor(IN_FLIGHT + 1)
        self._busy_tolerance = witness.STRICT
        keys = b"".join(encode(name).replace(b"%", b"%%") + b":%b," for name in keep.values())
        self._good_line, self._bad_line = (b'{%b"%b":%%b}\n' % (keys, key) for key in (b"prediction", b"error"))

    def run(self, on_lines: Callable[[bytes], None]) -> None:
        self._progress.start(self._done)
        try:
            for rows, expected_rows in self._chunks():
                if len(self._in_flight) == IN_FLIGHT:
                    on_lines(self._write_next())
                self._in_flight.append(_Chunk(rows, expected_rows, self._pool.submit(self._answers, rows)))
            while self._in_flight:
                on_lines(self._write_next())
            self._end_saving()
            self._save(self._done, witness.STRICT)
        except BaseException:
            self._client.close()
            raise
        finally:
            self._pool.shutdown(cancel_futures=True)
            self._progress.close()

    def _chunks(self) -> Iterator[tuple[list[Any], float]]:
        skipped, read = self._done.rows, 0
        for rows, share_read in self._source.blocks():
            start, read = max(skipped - read, 0), read + len(rows)
            while start < len(rows):
                # Evenly, so that a block's end makes no small request.
                pieces = -(-(len(rows) - start) // self._chunk_rows)
                stop = start - (start - len(rows)) // pieces
                yield rows[start:stop], read / share_read
                start = stop

    def _answers(self, rows: list[Any]) -> list[Answer]:
        started = time.monotonic()
        answers = self._asker.answers(rows)
        by_time = len(rows) * REPLY_SECONDS / (time.monotonic() - started + 1e-6)
        by_size = MOST_REPLY_BYTES / max(len(answers[0]), len(answers[-1]))
        self._chunk_rows = int(max(FEWEST_ROWS, min(by_time, by_size, 2 * self._chunk_rows, MOST_ROWS)))
        return answers

    def _write_next(self) -> bytes:
        rows, expected_rows, future = self._in_flight.popleft()
        answers = future.result()
        if Suspect in set(map(type, answers)):
            self._wait_until_alone()
            pairs = zip(rows, answers, strict=True)
            answers = [self._asker.alone(row) if type(answer) is Suspect else answer for row, answer in pairs]
            for each in self._state.witnesses[:1]:
                each.check(self._client)  # or the model fails on every row, and none is to blame
        if not self._state.witnesses:
            self._find_witnesses(rows, answers)
        if not self._is_batching_known:
            self._is_batching_known = self._asker.try_together(rows, answers)
        lines = self._append(rows, answers)
        self._progress.show(self._done, expected_rows)
        if self._saving and self._saving.done():
            self._end_saving()
        if not self._saving and (time.monotonic() - self._saved_at > SAVE_SECONDS or not self._state.done.rows):
            self._saving = self._pool.submit(self._save, self._done, self._busy_tolerance)
        return lines

    def _wait_until_alone(self) -> None:
        wait([each.answers for each in self._in_flight])

    def _end_saving(self) -> None:
        try:
            if self._saving:
                self._saving.result()
        except WitnessError as error:
            # The rows in flight may have moved its answer, or crashed the model.
            self._wait_until_alone()
            self._save(self._done, witness.STRICT)
            if isinstance(error, ModelChangedError):
                self._busy_tolerance = witness.LOOSE
        self._saving, self._saved_at = None, time.monotonic()

    def _append(self, rows: list[Any], answers: list[Answer]) -> bytes:
        kept = [map(encode, self._source.kept(rows, name)) for name in self._keep]
        count, nbytes, bad_rows, first_error = self._done
        if Bad not in set(map(type, answers)):
            lines = list(map(self._good_line.__mod__, zip(*kept, answers, strict=True)))
        else:
            lines = []
            for answer, values in zip(answers, zip(*kept, strict=True) if kept else repeat(()), strict=False):
                if isinstance(answer, Bad):
                    bad_rows, first_error = bad_rows + 1, first_error or f"row {count + len(lines) + 1}: {answer.error}"
                    lines.append(self._bad_line % (*values, encode(answer.error)))
                else:
                    lines.append(self._good_line % (*values, answer))
        data = b"".join(lines)
        with self._work.rows.open("ab") as file:
            file.write(data)
        self._done = Done(count + len(rows), nbytes + len(data), bad_rows, first_error)
        return data

    def _find_witnesses(self, rows: list[Any], answers: list[Answer]) -> None:
        """Among the first rows that have answers."""
        good = [row for row, answer in zip(rows, answers, strict=True) if not isinstance(answer, Bad)]
        if good:
            self._wait_until_alone()
        found: list[Witness] = []
        started = time.monotonic()
        for row in good[: witness.MOST_ROWS]:
            body, reply = self._asker.ask([row])
            if body and reply.status == 200:
                found.append(Witness.of(self._client, body, reply.body))
            is_large = sum(len(each.request) + len(each.reply) for each in found) > witness.MOST_BYTES
            if found and (is_large or time.monotonic() - started > 0.1):
                break
        self._state.witnesses = found

    def _save(self, done: Done, tolerance: float) -> None:
        """Rows count only once the input and the model are seen to be those that the run began with."""
        self._source.check_unchanged()
        for each in self._state.witnesses[: 1 + (done.rows - self._state.done.rows) // ROWS_A_WITNESS]:
            each.check(self._client, tolerance)
        self._work.save(msgspec.structs.replace(self._state, done=done))
        self._state.done = done
