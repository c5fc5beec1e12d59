"""Adds to an error's body the fields that the clients of other servers' routes look for."""

from collections.abc import Callable
from typing import Any

import orjson
from starlette.datastructures import MutableHeaders
from starlette.types import Message, Send


def _as_tei(status: int, error: str, is_probe: bool = False) -> dict[str, Any]:
    if status == 503:
        return {"error_type": "Unhealthy" if is_probe else "Overloaded"}
    return {"error_type": "Backend" if status >= 500 else "Validation"}


_FORMS: dict[str, Callable[[int, str], dict[str, Any]]] = {
    **dict.fromkeys(["/", "/embed", "/predict", "/rerank", "/tokenize"], _as_tei),
    **dict.fromkeys(["/health", "/info"], lambda status, error: _as_tei(status, error, is_probe=True)),
    **dict.fromkeys(["/v1/rerank", "/v2/rerank"], lambda status, error: {"message": error}),
}


def with_error_form(path: str, send: Send) -> Send:
    """An error's body is always short JSON, sent in one piece."""
    form = _FORMS.get(path)
    if form is None:
        return send
    start: Message | None = None

    async def send_in_form(message: Message) -> None:
        nonlocal start
        if message["type"] == "http.response.start" and message["status"] >= 400:
            start = message
            return
        if start is not None:
            fields = orjson.loads(message["body"])
            message = {**message, "body": orjson.dumps(fields | form(start["status"], fields["error"]))}
            MutableHeaders(scope=start)["content-length"] = str(len(message["body"]))
            await send(start)
        await send(message)

    return send_in_form
