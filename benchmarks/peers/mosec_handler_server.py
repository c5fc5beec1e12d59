"""Mosec around mlp_handler.py, for one-row `:predict` requests.

Arguments: FOLDER ROUTE MAX_ROWS WAIT_MS WORKERS, then Mosec's own flags.
"""

import sys
from pathlib import Path
from typing import Any

import orjson
from mosec import Server, Worker

from benchmarks.peers.mlp_handler import Handler


class Inference(Worker):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.handler = Handler(Path(sys.argv[1]))

    def deserialize(self, data: bytes) -> Any:
        return orjson.loads(data)["instances"][0]

    def serialize(self, data: Any) -> bytes:
        return orjson.dumps({"predictions": [data]})

    def forward(self, data: Any) -> Any:
        return self.handler.predict(data)


if __name__ == "__main__":
    max_rows, wait_ms, workers = map(int, sys.argv[3:6])
    server = Server()
    server.append_worker(Inference, num=workers, max_batch_size=max_rows, max_wait_time=wait_ms, route=sys.argv[2])
    server.run()
