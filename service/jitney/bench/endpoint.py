"""Where requests go, and how one is written."""

import http.client
import json
import ssl
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from jitney_runtime.core.errors import JitneyError, shorten

PATIENCE_SECONDS = 30
USUAL_PORTS = {"http": 80, "https": 443}


class Body(NamedTuple):
    data: bytes
    json_length: int | None = None  # set if binary tensors follow the JSON
    content_type: str = "application/json"

    @property
    def headers(self) -> dict[str, str]:
        if self.json_length is None:
            return {"Content-Type": self.content_type}
        return {"Content-Type": "application/octet-stream", "Inference-Header-Content-Length": str(self.json_length)}


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int
    path: str = ""
    is_https: bool = False
    api_key: str | None = field(default=None, repr=False)

    @classmethod
    def parse(cls, url: str, api_key: str | None = None) -> "Endpoint":
        if api_key and not (api_key.isascii() and api_key.isprintable()):
            raise JitneyError("the API key has a line break or a character outside ASCII")
        try:
            parts = urlsplit(url)
            port, host = parts.port, (parts.hostname or "").encode("idna").decode()
        except ValueError as error:
            raise JitneyError(f"cannot read the URL: {error}") from error
        if parts.username or parts.password or parts.query:
            raise JitneyError("the URL cannot have a user, a password or a query; give a key with --api-key")
        if not host or " " in host or parts.scheme not in ("http", "https"):
            raise JitneyError(f"{url} is not a URL such as http://localhost:8000/v2/models/NAME")
        if port is None:
            port = USUAL_PORTS[parts.scheme]
        return cls(host, port, quote(parts.path.rstrip("/"), safe="/%:"), parts.scheme == "https", api_key)

    @property
    def scheme(self) -> str:
        return "https" if self.is_https else "http"

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == USUAL_PORTS[self.scheme] else f"{host}:{self.port}"

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.authority}{self.path}"

    @cached_property
    def tls(self) -> ssl.SSLContext | None:
        return ssl.create_default_context() if self.is_https else None

    def message(self, body: Body) -> bytes:
        """The whole POST, ready for a socket."""
        headers = self.headers(body) | {"Content-Length": str(len(body.data))}
        lines = [f"POST {self.path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
        return "\r\n".join([*lines, "", ""]).encode() + body.data

    def connection(self, seconds: float) -> http.client.HTTPConnection:
        if self.is_https:
            return http.client.HTTPSConnection(self.host, self.port, timeout=seconds, context=self.tls)
        return http.client.HTTPConnection(self.host, self.port, timeout=seconds)

    def ask(self, body: Body | None = None) -> tuple[int, bytes]:
        """One GET, or one POST. Like the load, it follows no redirect and uses no proxy."""
        try:
            with closing(self.connection(PATIENCE_SECONDS)) as connection:
                connection.request("POST" if body else "GET", self.path, body and body.data, self.headers(body))
                reply = connection.getresponse()
                return reply.status, reply.read()
        except ssl.SSLCertVerificationError as error:
            advice = "name a file that vouches for it in SSL_CERT_FILE"
            raise JitneyError(f"cannot trust {self.authority}: {error.verify_message}; {advice}") from error
        except (OSError, http.client.HTTPException) as error:
            raise JitneyError(f"no answer from {self.url}: {shorten(str(error))}") from error

    def headers(self, body: Body | None) -> dict[str, str]:
        key = {"Authorization": f"Bearer {self.api_key}"} if self.api_key else {}
        return {"Host": self.authority, **key, **(body.headers if body else {})}


def is_url(target: str) -> bool:
    return target.lower().startswith(("http://", "https://"))


def complaint(reply: bytes, limit: int = 300) -> str:
    """What the body of a refusal says, on one line."""
    try:
        text = str(json.loads(reply)["error"])
    except (ValueError, LookupError, TypeError):
        text = reply.decode(errors="replace")
    return shorten("".join(filter(str.isprintable, " ".join(text.split()))), limit)
