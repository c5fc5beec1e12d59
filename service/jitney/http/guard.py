"""The ASGI middleware that every request to FastAPI passes first."""

import re

from starlette.types import ASGIApp, Receive, Scope, Send

from jitney.http.calls import as_response
from jitney.serving.call import count_refusal
from jitney.serving.failures import UnauthorizedError
from jitney.serving.service import Service

_is_open = re.compile(r"/metrics|/v2/health/(live|ready)|/v2/models/[^/]+(/versions/[^/]+)?/ready").fullmatch


class Guard:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service, app = self._service, self._app
        service.repository.keep_watch()  # a mounted application gets no start-up event
        if scope["type"] == "http" and service.keys.are_required and not _needs_no_key(scope):
            headers = dict(scope["headers"])
            try:
                service.keys.check(headers.get(b"authorization"))
            except UnauthorizedError as error:
                app = as_response(*count_refusal(service, headers, error))
        await app(scope, receive, send)


def _needs_no_key(scope: Scope) -> bool:
    return scope["method"] == "GET" and bool(_is_open(scope["path"].removeprefix(scope.get("root_path", ""))))
