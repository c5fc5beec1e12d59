"""Steady callers in the background, and what they were told."""

import contextlib
import threading
from collections import Counter

import numpy as np

from tests.support.servers import body_of, post_bytes


def added(server, model="m", version=None):
    """What a `graphs.plus` model adds, or the status that it refuses with."""
    path = f"/v2/models/{model}{f'/versions/{version}' if version else ''}/infer"
    response = server.request("POST", path, body_of({"x": np.zeros((1, 4), "f4")}))
    return float(response.outputs["y"][0, 0]) if response.status == 200 else response.status


@contextlib.contextmanager
def traffic(server, model="m", clients=8):
    """Counts what a `graphs.plus` model added for each caller. A refusal or a wrong answer counts under its text."""
    seen, stop = Counter(), threading.Event()
    requests = [post_bytes(model, body_of({"x": np.full((1, 4), 1000 * at, "f4")})) for at in range(clients)]

    def call():
        connections = [server.connect() for _ in requests]
        try:
            while not stop.wait(0.005):
                for connection, request in zip(connections, requests, strict=True):
                    connection.send(request)
                for at, connection in enumerate(connections):
                    response = connection.receive()
                    amounts = set((response.outputs["y"][0] - 1000 * at).tolist()) if response.status == 200 else ()
                    seen[amounts.pop() if len(amounts) == 1 else response.body] += 1
        except Exception as error:
            seen[repr(error)] += 1
        for connection in connections:
            connection.close()

    thread = threading.Thread(target=call)
    thread.start()
    try:
        yield seen
    finally:
        stop.set()
        thread.join()
