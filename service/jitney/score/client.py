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
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, unquote

import msgspec

from jitney.bench.endpoint import Body, Endpoint, complaint
from jitney.bench.remote_model import explain
from jitney_runtime.core.errors import JitneyError, quote_all, shorten

# With no answer to any request for so long, the run stops.
AWAY_SECONDS = 10
BUSY_SECONDS = 300
REPLY_SECONDS = 600
BUSY, AWAY, ABOUT_ROWS = (429, 503), (408, 502, 504), (400, 413, 422, 500)
NO_SUCH_ROUTE = (403, 404, 405, 501)

T = TypeVar("T")
_MODEL_PATH = re.compile(r"(.*)/v[12]/models/([^/]+?)(?:/versions/([^/]+?))?(?:/infer|:predict)?")


class Reply(NamedTuple):
    status: int
    body: bytes

    @property
    def error(self) -> str:
        return complaint(self.body, 2000) or f"status {self.status}"


class _Metadata(msgspec.Struct):
    versions: list[str] = []
    inputs: Any = None
    outputs: Any = None


class _Listing(msgspec.Struct):
    models: list[str]


class _Status(msgspec.Struct):
    default_version: str


class Client:
    """Any thread may call it."""

    def __init__(self, endpoint: Endpoint, say: Callable[[str], None]) -> None:
        self._server, self._say = endpoint, say
        self._idle: queue.LifoQueue[http.client.HTTPConnection] = queue.LifoQueue()
        self._connections: list[http.client.HTTPConnection] = []
        self._closed = threading.Event()
        self._last_answer: float | None = None
        self._last_said = 0.0
        root, name, version = self._locate(endpoint.path)
        self.name = unquote(name)
        model = f"models/{name}" + (f"/versions/{version}" if version else "")
        about = self._read(f"{root}/v2/{model}", _Metadata) or _Metadata()
        self.version, self.signature = unquote(version or ""), [about.inputs, about.outputs]
        if about.versions and not version:
            # A file should not hold the answers of two, as it would with a canary or after a reload.
            self.version = about.versions[0] if len(about.versions) == 1 else self._default_version(root, model)
        config = None
        if self.version:
            versioned = f"models/{name}/versions/{quote(self.version, safe='')}"
            config = self._read(f"{root}/v2/{versioned}/config", dict[str, Any])
            # A server that has no routes for a version may still list one.
            model = versioned if config is not None or len(about.versions) > 1 else model
        self._predict, self._ready = f"{root}/v1/{model}:predict", f"{root}/v2/{model}/ready"
        # If not, it may be another server, or a gateway that passes only :predict.
        self.is_described = config is not None
        # If not, the rows of one request may change each other's answers.
        self.is_batched = config is not None and ("dynamic_batching" in config or bool(config.get("max_batch_size")))

    def _locate(self, path: str) -> tuple[str, str, str | None]:
        """The routes' prefix, and the model and version as a URL spells them."""
        if named := _MODEL_PATH.fullmatch(path):
            return named[1], named[2], named[3]
        root = re.sub("/v[12](/models)?$", "", path)
        listing = self._read(f"{root}/v1/models", _Listing)
        if listing and len(listing.models) == 1:
            return root, quote(listing.models[0], safe=""), None
        found = (
            f"has {len(listing.models)} models ready ({quote_all(listing.models)})" if listing else "lists no models"
        )
        raise JitneyError(f"the server {found}; name one as {replace(self._server, path=root).url}/v2/models/NAME")

    def _default_version(self, root: str, model: str) -> str:
        if status := self._read(f"{root}/v1/{model}", _Status):
            return status.default_version
        url = replace(self._server, path=f"{root}/v2/{model}/versions/").url
        raise JitneyError(f"the server does not say which version of the model is its default; name one as {url}N")

    def predict(self, body: Body, accept: str = "application/json") -> Reply:
        """Its status is 200, or one that the rows may have caused."""
        reply = self._ask(self._predict, body, accept)
        if reply.status == 404 and self.is_described:
            raise JitneyError(f"the server no longer has version {self.version} of the model: {explain(*reply)}")
        if reply.status != 200 and reply.status not in ABOUT_ROWS:
            raise JitneyError(f"the server refuses the request: {explain(*reply)}")
        return reply

    def wait_until_ready(self) -> None:
        if self.is_described and (reply := self._ask(self._ready, None, "application/json")).status != 200:
            raise JitneyError(f"the model is no longer ready: {explain(*reply)}")

    def close(self) -> None:
        """Requests in flight end with an error."""
        self._closed.set()
        for connection in self._connections:
            with suppress(OSError):
                if sock := connection.sock:
                    sock.shutdown(socket.SHUT_RDWR)
        while not self._idle.empty():
            self._idle.get().close()

    def _read(self, path: str, kind: type[T]) -> T | None:
        """None if the server has no such thing."""
        reply = self._ask(path, None, "application/json")
        if reply.status == 200:
            with suppress(msgspec.DecodeError):
                return msgspec.json.decode(reply.body, type=kind)
        elif reply.status not in NO_SUCH_ROUTE:
            raise JitneyError(f"cannot read the model's description: {explain(*reply)}")
        return None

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
