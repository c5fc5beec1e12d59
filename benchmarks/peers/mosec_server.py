"""Mosec with one stage. Arguments: MODEL ROUTE MAX_ROWS WAIT_MS WORKERS, then Mosec's own flags."""

import sys
from typing import Any

from mosec import Server, Worker

from benchmarks.peers.json_model import JsonModel


class Inference(Worker):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.model = JsonModel(sys.argv[1])

    def deserialize(self, data: bytes) -> bytes:
        return data

    def serialize(self, data: bytes) -> bytes:
        return data

    def forward(self, data: Any) -> list[bytes] | bytes:
        # Mosec passes a list only when batching is on.
        return self.model.answer(data) if self.max_batch_size > 1 else self.model.answer([data])[0]


if __name__ == "__main__":
    max_rows, wait_ms, workers = map(int, sys.argv[3:6])
    server = Server()
    server.append_worker(Inference, num=workers, max_batch_size=max_rows, max_wait_time=wait_ms, route=sys.argv[2])
    server.run()
