"""Runs the `jitney` command as a user would, and compares what it gives with what was released."""

import contextlib
import inspect
import json
import math
import os
import subprocess
import sys
import time
from pathlib import Path

import httpx
import yaml

HERE = Path(__file__).parent
MODELS = HERE / "models"
PICTURE = HERE / "picture.png"
JITNEY = Path(sys.executable).with_name("jitney")
ADMIN_KEY = "admin-secret"
PATIENCE_SECONDS = 120

# These stand for values that are measured, or worded for people.
TEXT = "<text>"
NUMBER = "<number>"

# A request for the model `plain`, and its answer.
REQUEST = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}]}
ANSWER = [7, 2, 2]


def read_yaml(name):
    return yaml.safe_load((HERE / name).read_text())


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def is_number(value):
    return isinstance(value, int | float) and not isinstance(value, bool)


class Including(list):
    """Matches a list that has these items among others, in any order."""


def difference(found, released, tolerance, where):
    """Where `found` first falls short of `released`, or None. It may have more keys."""
    if isinstance(released, dict) and isinstance(found, dict):
        for key, value in released.items():
            if key not in found:
                return f"{where}.{key} is gone"
            if problem := difference(found[key], value, tolerance, f"{where}.{key}"):
                return problem
        return None
    if isinstance(released, Including) and isinstance(found, list):
        for item in released:
            if all(difference(each, item, tolerance, where) for each in found):
                return f"{where} lacks {item!r}; it has {found!r}"
        return None
    if isinstance(released, list) and isinstance(found, list) and len(found) == len(released):
        for index, item in enumerate(released):
            if problem := difference(found[index], item, tolerance, f"{where}[{index}]"):
                return problem
        return None
    return None if _is_same(found, released, tolerance) else f"{where} was {released!r}, and is {found!r}"


def _is_same(found, released, tolerance):
    if released == TEXT:
        return isinstance(found, str)
    if released == NUMBER:
        return is_number(found)
    if isinstance(released, float):
        return is_number(found) and math.isclose(found, released, rel_tol=tolerance, abs_tol=tolerance)
    if is_number(released):
        return is_number(found) and found == released
    return type(found) is type(released) and found == released


def assert_kept(found, released, tolerance=1e-4):
    problem = difference(found, released, tolerance, "it")
    assert problem is None, problem


def assert_signature_kept(function, parameters):
    """Every call that the released `parameters` allow must mean the same. New ones need a default."""
    found = dict(inspect.signature(function).parameters)
    positions = [name for name, each in found.items() if each.kind is each.POSITIONAL_OR_KEYWORD]
    released = inspect.signature(eval(f"(lambda {parameters}: None)")).parameters
    for position, (name, old) in enumerate(released.items()):
        assert name in found
        new = found.pop(name)
        if old.kind is old.POSITIONAL_OR_KEYWORD:
            assert positions.index(name) == position
        if old.default is not old.empty:
            assert new.default == old.default, name
    for new in found.values():
        assert new.default is not new.empty or new.kind in (new.VAR_POSITIONAL, new.VAR_KEYWORD), new.name


def wait_for(find):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := find()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def environment(home, variables=None):
    """None of the caller's own settings, and no GPU, so that `auto` means the CPU."""
    theirs = ("JITNEY_", "AWS_", "HF_", "OTEL_")
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(theirs) and not name.lower().endswith("_proxy")
    }
    ours = {"ORT_DISABLE_TELEMETRY": "1", "CUDA_VISIBLE_DEVICES": "", "XDG_CACHE_HOME": str(home)}
    return kept | ours | (variables or {})


def run(home, *arguments, variables=None, status=0):
    result = subprocess.run(
        [JITNEY, *map(str, arguments)],
        env=environment(home, variables),
        cwd=home,
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


class Server:
    def __init__(self, process, home, verify):
        self.process = process
        self.home = home
        listening = self.logged(message="listening")
        self.url = listening["url"]
        self.grpc_address = f"127.0.0.1:{listening.get('grpc_port')}"
        self.http = httpx.Client(base_url=self.url, verify=verify, trust_env=False, timeout=PATIENCE_SECONDS)

    def log(self):
        whole_lines = (self.home / "log").read_text().split("\n")[:-1]
        # Native libraries write there too.
        return [json.loads(line) for line in whole_lines if line.startswith("{")]

    def logged(self, **fields):
        """Waits for a line with these fields."""

        def find():
            assert self.process.poll() is None, (self.home / "log").read_text()
            return next((line for line in self.log() if fields.items() <= line.items()), None)

        return wait_for(find)

    def is_done_loading(self):
        # A model that fails keeps the server unready. Its own tests should say so, and the others still run.
        has_failure = any(line["level"] == "error" for line in self.log())
        if has_failure:
            return all(each["state"] != "LOADING" for each in self.http.post("/v2/repository/index").json())
        return self.http.get("/v2/health/ready").is_success


@contextlib.contextmanager
def serving(home, *arguments, variables=None, verify=False):
    with (home / "log").open("w") as log:
        command = [JITNEY, "serve", *map(str, arguments)]
        process = subprocess.Popen(command, env=environment(home, variables), stdout=subprocess.DEVNULL, stderr=log)
    try:
        server = Server(process, home, verify)
        with server.http:
            wait_for(server.is_done_loading)
            yield server
    finally:
        process.kill()
        process.wait()


def serving_every_model(home):
    flags = ["--port=0", "--grpc-port=0", f"--admin-key={ADMIN_KEY}", "--triton-metrics", "--access-log"]
    return serving(home, MODELS, *flags)


def send(server, request):
    """Sends one entry of requests.yaml."""
    if "get" in request:
        reply = server.http.get(request["get"])
    elif "picture" in request:
        reply = server.http.post(request["picture"], content=PICTURE.read_bytes())
    else:
        reply = server.http.post(request["post"], json=request.get("body"))
    return {"status": reply.status_code, "body": reply.json()}
