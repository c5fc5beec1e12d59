"""`jitney predict` inside the test's process or a quick fork, and a proxy that stands for a server's bad days."""

import contextlib
import csv
import http.server
import json
import multiprocessing
import os
import resource
import signal
import sys
import threading

import pyarrow.parquet as pq

from jitney.score import run, scoring
from jitney_runtime.core.errors import JitneyError

FORMATS = [".jsonl", ".csv", ".parquet"]
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload([__name__, "jitney.score.parquet_output"])


def predict(url, source, output, *keep, key=None):
    return run.run(run.Job(url, source, output, list(keep), key, [], {}))


def read(path):
    if path.suffix.lower() == ".parquet":
        return pq.read_table(path).to_pylist()
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file) if path.suffix.lower() == ".csv" else map(json.loads, file))


def write_lines(path, rows):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


def forked(*arguments, **faults):
    process = _FORKS.Process(target=_predict_with_faults, args=arguments, kwargs=faults)
    process.start()
    return process


def _predict_with_faults(url, source, output, *keep, die_at=None, die_before=None, most_bytes=None):
    """It gets SIGKILL at its `die_at`th touch of the output's files. `die_before` counts only one kind of touch."""
    scoring.SAVE_SECONDS, scoring.MOST_ROWS, touches = 0, 64, iter(range(10**9))

    def watch(event, details):
        is_touch = event.startswith(("open", "os.")) and str(output) in str(details)
        if is_touch and die_before in (None, event) and next(touches) == die_at:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)
    if most_bytes:
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
    with open(os.devnull, "w") as sys.stdout, open(os.devnull, "w") as sys.stderr:  # noqa: PTH123
        try:
            status = 3 if predict(url, source, output, *keep).bad_rows else 0
        except JitneyError:
            status = 1
    os._exit(status)


class Proxy(http.server.ThreadingHTTPServer):
    """`fault` is given each POST's body. It gives None to pass it on, "drop", or a status and headers."""

    request_queue_size = 64

    def __init__(self, server):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.behind, self.fault, self.rename, self.bodies = server, lambda body: None, lambda path: path, []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, request, address):
        pass  # a client that was killed


class _Relay(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self):
        self._relay(None)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.bodies.append(body)
        if (fault := self.server.fault(body)) is None:
            self._relay(body)
        elif fault == "drop":
            self.close_connection = True
        else:
            self._reply(*fault, b'{"error": "as the test asked"}')

    def _relay(self, body):
        reply = self.server.behind.request(self.command, self.server.rename(self.path), body, dict(self.headers))
        self._reply(reply.status, {}, reply.body)

    def _reply(self, status, headers, body):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def proxying(server):
    with Proxy(server) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
