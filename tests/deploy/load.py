"""Callers that keep asking the example model to read a digit, and never retry."""

import contextlib
import http.client
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.support.outside import ROOT

SEVEN = (ROOT / "models" / "seven.json").read_bytes()
DIGITS = ROOT / "models" / "repository" / "digits"
INFER = "/v2/models/digits/infer"
# Leaves a small machine the time to start the next server.
PAUSE_SECONDS = 0.02
MAX_SECONDS = 240
MAX_REQUESTS = 200_000


@contextlib.contextmanager
def under_load(port, callers=8):
    """Yields a Counter that, after the block, holds every request under "answered" or what happened instead."""
    outcomes, stop = Counter(), threading.Event()
    with ThreadPoolExecutor(callers) as pool:
        futures = [pool.submit(_keep_calling, port, stop) for _ in range(callers)]
        try:
            yield outcomes
        finally:
            stop.set()
    for future in futures:
        outcomes += future.result()


def _keep_calling(port, stop):
    outcomes, deadline = Counter(), time.monotonic() + MAX_SECONDS
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        while not stop.wait(PAUSE_SECONDS):
            assert time.monotonic() < deadline and outcomes.total() < MAX_REQUESTS, "the load ended before the test"
            outcomes[_call(connection)] += 1
    return outcomes


def _call(connection):
    try:
        connection.request("POST", INFER, SEVEN, {"Content-Type": "application/json"})
        response = connection.getresponse()
        is_right = b":7:seven" in response.read()
        return "answered" if response.status == 200 and is_right else f"status {response.status}"
    except (OSError, http.client.HTTPException) as error:
        connection.close()
        return type(error).__name__
