"""Folders with a handler.py."""

import json
from textwrap import dedent, indent

import psutil
import pytest
import yaml

SERVERS = [
    pytest.param(["--workers", 0], id="single"),
    pytest.param(["--workers", 0, "--no-fast-lane"], id="fastapi", marks=pytest.mark.slow),
    pytest.param(["--workers", 2], id="fronts", marks=pytest.mark.slow),
]


def save_handler(folder, methods, config=None, before=""):
    """`methods` is the body of the class, and `before` goes above it."""
    folder.mkdir(parents=True, exist_ok=True)
    lines = ["import os, sys, time", "import numpy as np", before, "class Handler:", indent(dedent(methods), "    ")]
    (folder / "handler.py").write_text("\n".join(lines))
    if config:
        (folder / "model.yaml").write_text(yaml.safe_dump(config))
    return folder


def handler_processes(server, model=None):
    found = []
    for each in psutil.Process(server.process.pid).children(recursive=True):
        try:
            words = each.cmdline()
        except psutil.Error:
            continue
        if words[-2:-1] == ["handler"] and model in (None, words[-1]):
            found.append(each)
    return found


def together(server, rows, model):
    """A request for each row, all sent before any is read, so that they share groups and batches."""
    connections = [server.connect() for _ in rows]
    for connection, row in zip(connections, rows, strict=True):
        body = json.dumps({"instances": [row]}).encode()
        connection.send(
            b"POST /v1/models/%s:predict HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (model.encode(), len(body), body)
        )
    replies = [connection.receive() for connection in connections]
    for connection in connections:
        connection.close()
    return replies
