"""The processes of a server with workers or isolated models."""

import contextlib
import copy
import http.client
import json
import resource
import threading
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.support import graphs
from tests.support.servers import Response, body_of, post_bytes, wait_for

CRASHING = {"PYTHONPATH": str(Path(__file__).with_name("crashing"))}
ENDLESS = post_bytes("busy", body_of({"steps": np.array(10**15)}))
SEQUENCE = {"sequence": {"state": {"s": "y"}}}

# Children inherit this. Their crashes would otherwise leave cores in the working folder.
resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))


def counter():
    return graphs.graph("(float[N, 1] x, float[N, 1] s) => (float[N, 1] y) { y = Add(s, x) }")


def step(server, sequence, **flags):
    """The counter's value after adding 1, or the status that it refuses with."""
    body = body_of({"x": np.ones((1, 1), "f4")}, parameters={"sequence_id": sequence, **flags})
    response = server.post("counter", body)
    return response.outputs["y"].item() if response.status == 200 else response.status


def members(server, role=None):
    """The living ones below the parent, oldest first."""
    found = []
    for child in psutil.Process(server.process.pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if (words := child.cmdline()) and role in (None, words[-1]):
                found.append(child)
    return sorted(found, key=psutil.Process.create_time)


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def fronts(server, count=2):
    """For each front, a copy of `server` whose requests all go to it. Its request ids tell it from the others."""
    found = {}

    def try_another():
        pinned = _pinned(server)
        with contextlib.suppress(OSError):
            found.setdefault(pinned.post("nobody", {}).headers["X-Request-Id"].partition("-")[0], pinned)
        if pinned not in found.values():
            pinned.connection.close()
        return len(found) == count

    wait_for(try_another)
    return list(found.values())


def _pinned(server):
    pinned = copy.copy(server)
    connection = pinned.connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)

    def request(method, path, body=None, headers=None):
        connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers or {})
        response = connection.getresponse()
        return Response(response.status, response.headers, response.read())

    pinned.request = request
    return pinned


def counters(server):
    """Every sample that must never fall."""
    return {
        (sample.name, *sorted(sample.labels.items())): sample.value
        for family in text_string_to_metric_families(server.get("/metrics").body.decode())
        for sample in family.samples
        if family.type in ("counter", "histogram")
    }


def assert_none_fell(before, after):
    assert {key: (value, after.get(key)) for key, value in before.items() if after.get(key, -1) < value} == {}


def is_ready(server, model=None):
    return server.get(f"/v2/models/{model}/ready" if model else "/v2/health/ready").status == 200


@contextlib.contextmanager
def load_on(server, model="m", clients=6):
    """Counts what a `graphs.plus` model added for each caller, other statuses, and connections that were "cut"."""
    seen, stop = Counter(), threading.Event()

    def call():
        sent = 0
        while not stop.wait(0.005):
            try:
                with contextlib.ExitStack() as stack:
                    asked = {}
                    for sent in range(sent + 1, sent + 1 + clients):  # noqa: B020
                        asked[sent] = stack.enter_context(contextlib.closing(server.connect()))
                    for value, connection in asked.items():
                        connection.send(post_bytes(model, body_of({"x": np.full((1, 4), value, "f4")})))
                    for value, connection in asked.items():
                        response = connection.receive()
                        seen.update(
                            set((response.outputs["y"][0] - value).tolist())
                            if response.status == 200
                            else [response.status]
                        )
            except (ConnectionError, IndexError, json.JSONDecodeError):  # the reply is missing, or only begun
                seen["cut"] += 1
            except Exception as error:
                seen[repr(error)] += 1

    thread = threading.Thread(target=call)
    thread.start()
    try:
        wait_for(lambda: seen)
        yield seen
    finally:
        stop.set()
        thread.join()
