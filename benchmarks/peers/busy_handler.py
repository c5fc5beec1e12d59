"""A handler.py that spends 5 ms of CPU on each row."""

import time
from typing import Any

SECONDS_A_ROW = 0.005


class Handler:
    def predict(self, rows: list[Any]) -> list[Any]:
        done = time.thread_time() + SECONDS_A_ROW * len(rows)
        while time.thread_time() < done:
            pass
        return [[value + value for value in row] for row in rows]
