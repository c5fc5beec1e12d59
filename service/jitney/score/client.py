"""One version of a model on a server. It waits out what passes, and raises for whatever is not the fault of a row."""

import http.client
import queue
import re
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import msgspec

from jitney.bench.endpoint import Body, Endpoint, complaint
from jitney.bench.remote_model import RemoteModel, explain
from jitney_runtime.core.errors import JitneyError, quote_all, shorten

# With no answer to any request for so long, the run stops.
AWAY_SECONDS = 10
BUSY_SECONDS = 300
REPLY_SECONDS = 600
BUSY, AWAY, ABOUT_ROWS = (429, 503), (408, 502, 504), (400, 413, 422, 500)

_MODEL_PATH = re.compile(r"(.*)/v[12]/models/([^/]+?)(?:/versions/([^/]+?))?(?:/infer|:predict)?")


class Reply(NamedTuple):
    status: int
    body: bytes

    @property
    def error(self) -> str:
        return complaint(self.body, 2000) or f"status {self.status}"


class _Metadata(msgspec.Struct):
    versions: list[str]
    inputs: Any
    outputs: Any


class Client:
    """Any thread may call it."""

    def __init__(self, endpoint: Endpoint, say: Callable[[str], None]) -> None:
        self._server, self._say = endpoint, say
        self._idle: queue.LifoQueue[http.client.HTTPConnection] = queue.LifoQueue()
        self._connections: list[http.client.HTTPConnection] = []
        self._closed = threading.Event()
        self._last_answer: float | None = None
        self._last_said = 0.0
        self.version = ""
        named = _MODEL_PATH.fullmatch(endpoint.path) or _MODEL_PATH.fullmatch(RemoteModel.find(endpoint).endpoint.path)
        assert named is not None
        root, name, version = named.groups()
        self.name = unquote(name)
        about = self._read(f"{root}/v2/models/{name}" + (f"/versions/{version}" if version else ""), _Metadata)
        if len(about.versions) != 1:
            # One may be a canary, and a file should not hold the answers of two.
            url = replace(endpoint, path=f"{root}/v2/models/{name}/versions/").url
            raise JitneyError(f"the server has versions {quote_all(about.versions)} of the model; name one as {url}N")
        self.version, self.signature = about.versions[0], [about.inputs, about.outputs]
        versioned = f"models/{name}/versions/{quote(self.version, safe='')}"
        self._predict, self._ready = f"{root}/v1/{versioned}:predict", f"{root}/v2/{versioned}/ready"
        config = self._read(f"{root}/v2/{versioned}/config", dict[str, Any])
        # Otherwise the rows of one request may change each other's answers.
        self.is_batched = "dynamic_batching" in config or bool(config.get("max_batch_size"))

    def predict(self, body: Body, accept: str = "application/json") -> Reply:
        """Its status is 200, or one that the rows may have caused."""
        reply = self._ask(self._predict, body, accept)
        if reply.status == 404:
            raise JitneyError(f"the server no longer has version {self.version} of the model: {explain(*reply)}")
        if reply.status != 200 and reply.status not in ABOUT_ROWS:
            raise JitneyError(f"the server refuses the request: {explain(*reply)}")
        return reply

    def wait_until_ready(self) -> None:
        self._read(self._ready, msgspec.Raw)

    def close(self) -> None:
        """Requests in flight end with an error."""
        self._closed.set()
        for connection in self._connections:
            with suppress(OSError):
                if sock := connection.sock:
                    sock.shutdown(socket.SHUT_RDWR)
        while not self._idle.empty():
            self._idle.get().close()

    def _read(self, path: str, kind: Any) -> Any:
        reply = self._ask(path, None, "application/json")
        if reply.status != 200:
            raise JitneyError(f"cannot read the model's description: {explain(*reply)}")
        try:
            return msgspec.json.decode(reply.body, type=kind)
        except msgspec.DecodeError as error:
            raise JitneyError(f"{self._server.url} does not answer as a jitney server does ({error})") from error

    def _ask(self, path: str, body: Body | None, accept: str) -> Reply:
        since: dict[float, float] = {}  # by patience
        pause = 0.05
        while not self._closed.is_set():
            try:
                reply, retry_after = self._exchange(path, body, accept)
            except (OSError, http.client.HTTPException) as error:
                reason = f"no answer from {self._server.url}: {shorten(str(error), 200)}"
                patience, retry_after = AWAY_SECONDS if self._last_answer else 0, None
            else:
                if reply.status not in (*BUSY, *AWAY):
                    self._last_answer = time.monotonic()
                    return reply
                reason = f"the server is unavailable: {explain(*reply)}"
                patience = BUSY_SECONDS if reply.status in BUSY else AWAY_SECONDS
            since, pause = {patience: since.get(patience, time.monotonic())}, min(2 * pause, 1)
            wait, waited = _seconds(retry_after, pause), time.monotonic() - max(since[patience], self._last_answer or 0)
            if waited + wait > patience:
                raise JitneyError(reason)
            if waited + wait > 2 and time.monotonic() - self._last_said > 30:
                self._last_said = time.monotonic()
                self._say(f"Waiting, since {reason}")
            self._closed.wait(wait)
        raise JitneyError("the run has stopped")

    def _exchange(self, path: str, body: Body | None, accept: str) -> tuple[Reply, str | None]:
        try:
            connection = self._idle.get_nowait()
        except queue.Empty:
            self._connections.append(connection := self._server.connection(REPLY_SECONDS))
        try:
            headers = self._server.headers(body) | {"Accept": accept}
            # A server may refuse a large body, and hang up, before it has all been sent.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.request("POST" if body else "GET", path, body and body.data, headers)
            response = connection.getresponse()
            return Reply(response.status, response.read()), response.getheader("Retry-After")
        except BaseException:
            connection.close()
            raise
        finally:
            self._idle.put(connection)


def _seconds(retry_after: str | None, otherwise: float) -> float:
    """The header holds seconds or a date."""
    if retry_after is None:
        return otherwise
    with suppress(ValueError):
        return max(0.05, float(retry_after))
    with suppress(ValueError):
        return max(0.05, parsedate_to_datetime(retry_after).timestamp() - time.time())
    return otherwise
