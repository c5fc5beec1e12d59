"""Callers' ordinary mistakes. Each function makes one against a server of `save_models`, and gives the statuses."""

import contextlib
import functools
import gzip
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import psutil
from PIL import Image
from tritonclient.grpc import service_pb2

from tests.support import graphs, task_models
from tests.support.servers import body_of, post_bytes

INFER = "/inference.GRPCInferenceService/ModelInfer"
ENTRIES = 2_000_000


def save_models(folder):
    graphs.save(folder / "m", graphs.plus(1))
    graphs.save(folder / "busy", graphs.busy())
    spread = graphs.graph("(float[N, 1] x) => (float[N, 100000] y) { y = Tile(x, times) }", times=[1, 100000])
    graphs.save(folder / "spread", spread)
    task_models.with_files(folder / "colours", task_models.colour_classifier(), labels=["red", "green", "blue"])
    return folder


def family_of(server):
    parent = psutil.Process(server.process.pid)
    return [parent, *parent.children(recursive=True)]


def summed(server, measure):
    total = 0
    for process in family_of(server):
        with contextlib.suppress(psutil.Error):
            total += measure(process)
    return total


def cpu_seconds(server):
    return summed(server, lambda process: sum(process.cpu_times()[:2]))


def megabytes(server):
    """What the processes have taken for themselves, so not the libraries' code."""
    return summed(server, lambda process: (info := process.memory_info()).rss - info.shared) / 2**20


class Watch:
    """Probes the server and weighs it, for as long as it is open."""

    def __init__(self, server):
        self._server, self._stop = server, threading.Event()
        self._thread = threading.Thread(target=self._watch)
        self.first = self.peak = megabytes(server)
        self.probes = []

    def _watch(self):
        while not self._stop.wait(0.02):
            started = time.monotonic()
            with contextlib.suppress(ConnectionError):
                self._server.get("/v2/health/live")
                self.probes.append(time.monotonic() - started)
            self.peak = max(self.peak, megabytes(self._server))

    @property
    def growth(self):
        return self.peak - self.first

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()


def at_once(callers, call):
    with ThreadPoolExecutor(callers) as pool:
        return list(pool.map(lambda _: call(), range(callers)))


@functools.cache
def large_picture(side=9000):
    return task_models.file_of(Image.new("RGB", (side, side), (255, 0, 0)))


def wrong_shapes(server, count=4):
    body = b'{"inputs":[{"name":"x","datatype":"FP32","shape":[3,4],"data":[%s1]}]}' % (b"0.12345678," * 2_000_000)
    return [server.post("m", body).status for _ in range(count)]


def long_lists(server):
    tensor = b'{"name":"x","datatype":"FP32","shape":[1,4],"data":[1,2,3,4]}'
    outputs = b'{"inputs":[%s],"outputs":[%s{"name":"y"}]}' % (tensor, b'{"name":"y"},' * ENTRIES)
    inputs = b'{"inputs":[%s%s]}' % (b'{"name":"x"},' * ENTRIES, tensor)
    return [server.post("m", body).status for body in (outputs, inputs)]


def long_list_over_grpc(server):
    message = service_pb2.ModelInferRequest(model_name="m").SerializeToString()
    message += service_pb2.ModelInferRequest(outputs=[{"name": "y"}]).SerializeToString() * ENTRIES
    with grpc.insecure_channel(server.grpc) as channel:
        code = channel.unary_unary(INFER).future(message, timeout=60).code().name
    return [{"INVALID_ARGUMENT": 400, "UNAVAILABLE": 503}.get(code, code)]


@contextlib.contextmanager
def unread_replies(server, callers=20):
    """Each reply has 40 MB. Gives the connections."""
    body = body_of({"x": np.ones((100, 1), "f4")}, parameters={"binary_data_output": True})
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(contextlib.closing(server.connect())) for _ in range(callers)]
        for connection in connections:
            connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
            connection.send(post_bytes("spread", body))
        yield connections


def replies_left_unread(server):
    with unread_replies(server, 8) as connections:
        return [int(connection.reader.readline().split()[1]) for connection in connections]


def large_pictures(server, callers=3):
    return at_once(callers, lambda: server.predict("colours", large_picture()).status)


def pictures_and_hanging_up(server, callers=20):
    picture = large_picture()
    request = b"POST /v1/models/colours:predict HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (len(picture), picture)
    connections = [server.connect().send(request) for _ in range(callers)]
    time.sleep(0.1)
    for connection in connections:
        connection.close()
    return []


def larger_than_a_batch(server, callers=8):
    body = body_of({"x": np.zeros((2000, 4), "f4")})
    return at_once(callers, lambda: server.post("m", body).status)


def rows_as_columns(server):
    return [server.predict("m", {"inputs": [[0, 0, 0, 0]] * 20_000}).status]


def bare_nan(server):
    return [server.predict("m", [[0, 0, 0, {"bare": "NaN"}]]).status]


@functools.cache
def _compressed_zeros():
    return gzip.compress(bytes(2**27))


def inflating_bodies(server, callers=4):
    return at_once(callers, lambda: server.post("m", _compressed_zeros(), {"Content-Encoding": "gzip"}).status)


def broken_off_uploads(server):
    for _ in range(4):
        with contextlib.closing(server.connect()) as connection, contextlib.suppress(ConnectionError):
            connection.send(post_bytes("m", bytes(2**23))[:-1])
    return []


# With the statuses that each may get, apart from a 503.
MISTAKES = {
    wrong_shapes: {400},
    long_lists: {400},
    long_list_over_grpc: {400},
    replies_left_unread: {200},
    large_pictures: {200},
    pictures_and_hanging_up: set(),
    larger_than_a_batch: {200},
    rows_as_columns: {200},
    bare_nan: {400},
    inflating_bodies: {413},
    broken_off_uploads: set(),
}
