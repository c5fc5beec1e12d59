"""Folders with a handler.py."""

from textwrap import dedent, indent

import psutil
import yaml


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
