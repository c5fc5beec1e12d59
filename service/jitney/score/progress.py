"""What a run says on standard error: one line that is rewritten on a terminal, and a line now and then elsewhere."""

import math
import sys
import threading
import time
from collections import deque
from datetime import timedelta

from jitney.score.unfinished import Done

TERMINAL_SECONDS, LOG_SECONDS, FIRST_LOG_SECONDS = 0.2, 30, 2
RATE_SECONDS = 30


class Progress:
    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._lock = threading.Lock()
        self._is_line_open = False
        self._recent: deque[tuple[float, int]] = deque()
        self._due = 0.0

    def say(self, text: str) -> None:
        with self._lock:
            print("\r\x1b[K" if self._is_line_open else "", text, sep="", file=sys.stderr, flush=True)
            self._is_line_open = False

    def start(self, done: Done) -> None:
        self._recent.append((time.monotonic(), done.rows))
        self._due = time.monotonic() + (0 if self._is_terminal else FIRST_LOG_SECONDS)

    def show(self, done: Done, expected_rows: float) -> None:
        if (now := time.monotonic()) < self._due:
            return
        self._due = now + (TERMINAL_SECONDS if self._is_terminal else LOG_SECONDS)
        self._recent.append((now, done.rows))
        while now - self._recent[1][0] > RATE_SECONDS:
            self._recent.popleft()
        then, rows_then = self._recent[0]
        rate, rows_left = (done.rows - rows_then) / (now - then), max(expected_rows - done.rows, 0)
        line = (
            f"{done.rows:,} rows ({done.rows / (done.rows + rows_left):.0%}), {done.bad_rows:,} bad, "
            f"{per_second(rate)}, {timedelta(seconds=math.ceil(rows_left / rate))} left"
        )
        if not self._is_terminal:
            self.say(line)
            return
        with self._lock:
            print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)
            self._is_line_open = True

    def close(self) -> None:
        if self._is_line_open:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
            self._is_line_open = False


def per_second(rate: float) -> str:
    return f"{rate:,.{0 if rate >= 10 else 2}f} rows/s"
