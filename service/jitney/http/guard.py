"""The ASGI middleware that every request to FastAPI passes first: the root path, HEAD, the key and `Expect`."""

import re
from collections.abc import Sequence
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.routing import BaseRoute, Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jitney.http.calls import as_response
from jitney.http.error_forms import with_error_form
from jitney.serving.call import count_refusal
from jitney.serving.failures import UnauthorizedError
from jitney.serving.service import Service

_is_open = re.compile(
    r"/metrics|/ping|/health|/v2/health/(live|ready)|/v2/models/[^/]+(/versions/[^/]+)?/ready"
).fullmatch


class Guard:
    def __init__(self, app: ASGIApp, service: Service, routes: Sequence[BaseRoute]) -> None:
        self._app = app
        self._service = service
        self._routes = routes
        self._root = service.settings.root_path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service, app = self._service, self._app
        service.repository.keep_watch()  # a mounted application gets no start-up event
        if scope["type"] != "http":
            await app(scope, receive, send)
            return
        if self._root:
            scope = self._under_root(scope)
        if scope["method"] == "HEAD":
            scope = {**scope, "method": "GET"}  # the server leaves out the body
        if scope["path"].endswith("/"):
            send = _redirecting_by_path(send)
        send = with_error_form(_own_path(scope), send)
        headers = dict(scope["headers"])
        if b"expect" in headers:
            receive, send = _closing_unless_read(receive, send)
        if service.keys.are_required and not _needs_no_key(scope):
            try:
                service.keys.check(headers.get(b"authorization"))
            except UnauthorizedError as error:
                app = as_response(*count_refusal(service, headers, error))
        await app(scope, receive, send)

    def _under_root(self, scope: Scope) -> Scope:
        """As ASGI has it, with the root in the path, whether or not the proxy has stripped it."""
        root, path, mount = self._root, scope["path"], scope.get("root_path", "")
        if _is_under(mount, root):
            return scope  # whatever runs the application has been told too
        # A root such as /v1 is also how some of the routes begin.
        is_kept = _is_under(path, root) and all(each.matches(scope)[0] is Match.NONE for each in self._routes)
        # Under such a root, /v1/rerank is /rerank and not Cohere's route.
        if is_kept or path == f"{root}/rerank":
            return {**scope, "root_path": root + mount}
        raw_path = root.encode() + (scope.get("raw_path") or path.encode())
        return {**scope, "root_path": root + mount, "path": root + path, "raw_path": raw_path}


def _is_under(path: str, root: str) -> bool:
    return path == root or path.startswith(f"{root}/")


def _own_path(scope: Scope) -> str:
    return str(scope["path"]).removeprefix(scope.get("root_path", ""))


def _needs_no_key(scope: Scope) -> bool:
    return scope["method"] == "GET" and bool(_is_open(_own_path(scope)))


def _redirecting_by_path(send: Send) -> Send:
    """The router's redirect from a trailing slash names our own scheme and host, which behind a proxy are wrong."""

    async def send_with_path(message: Message) -> None:
        if message["type"] == "http.response.start" and message["status"] == 307:
            headers = MutableHeaders(scope=message)
            headers["location"] = urlsplit(headers["location"])._replace(scheme="", netloc="").geturl()
        await send(message)

    return send_with_path


def _closing_unless_read(receive: Receive, send: Send) -> tuple[Receive, Send]:
    """A caller who is refused before 100 Continue may or may not send its body, so what follows cannot be parsed."""
    is_read = False

    async def read() -> Message:
        nonlocal is_read
        is_read = True
        return await receive()

    async def send_closing(message: Message) -> None:
        if message["type"] == "http.response.start" and not is_read:
            message = {**message, "headers": [*message.get("headers", ()), (b"connection", b"close")]}
        await send(message)

    return read, send_closing
