"""Standard error and output as pipes, whose reader may be prompt, stalled or gone."""

import contextlib
import fcntl
import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest

from tests.support.graphs import plus, save
from tests.support.servers import JITNEY, Connection, body_of, post_bytes, wait_for

WORKERS = pytest.mark.parametrize("workers", [0, 2])
# Every process that logs this makes a line of 20 kB, far more than a pipe takes at once.
LONG_LINES = """
import logging
make_record = logging.getLogRecordFactory()
def padded(*arguments, **keywords):
    record = make_record(*arguments, **keywords)
    if record.name:  # the formatter leaves out whatever a blank record has
        record.padding = "x" * 20_000
    return record
logging.setLogRecordFactory(padded)
"""
# An isolated model's process writes 1 MB for each run, as a library's C code would: straight to the descriptor.
NOISY_RUNS = """
import os, sys
if sys.orig_argv[-1] == "isolated":
    import onnxruntime
    def noisy(run):
        def noisy_run(*arguments, **keywords):
            with open(2, "wb", closefd=False) as errors:
                errors.write((b"x" * 9999 + b"\\n") * 100)
            return run(*arguments, **keywords)
        return noisy_run
    onnxruntime.InferenceSession.run = noisy(onnxruntime.InferenceSession.run)
"""


@contextlib.contextmanager
def piped(model, workers, folder, at_start=LONG_LINES):
    (folder / "sitecustomize.py").write_text(at_start)
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    flags = f"--port 0 --device cpu --access-log --drain-seconds 0 --workers {workers}".split()
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "env": os.environ | {"PYTHONPATH": path}}
    with subprocess.Popen([*JITNEY, "serve", model, *flags], **options) as process:
        try:
            fcntl.fcntl(process.stdout, fcntl.F_SETPIPE_SZ, 4096)
            yield process
        finally:
            process.kill()


def port_of(process):
    return next(int(found[1]) for line in process.stdout if (found := re.match(rb"Serving .*?:(\d+) ", line)))


def send_requests(port, count):
    connection = Connection(port)
    return [connection.send(post_bytes("m", b"{")).receive().status for _ in range(count)]


def dropped_lines(port):
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics") as response:
        return float(re.search(rb"\njitney_log_lines_dropped_total (\S+)", response.read())[1])


@WORKERS
def test_a_reader_gets_every_line_whole_down_to_the_last(models, workers, tmp_path):
    with piped(models / "m", workers, tmp_path) as process, ThreadPoolExecutor(8) as pool:
        port = port_of(process)
        assert list(pool.map(send_requests, [port] * 8, [20] * 8)) == [[400] * 20] * 8
        output = pool.submit(process.stdout.read)
        process.terminate()
        messages = [json.loads(line)["message"] for line in output.result(60).splitlines()]
        assert (messages.count("request"), messages[-1], process.wait(30)) == (160, "stopped", 0)


@WORKERS
@pytest.mark.parametrize("reader", ["stalled", pytest.param("gone", marks=pytest.mark.slow)])
def test_with_no_reader_lines_are_dropped_and_the_server_serves_and_stops(models, workers, reader, tmp_path):
    with piped(models / "m", workers, tmp_path) as process:
        port = port_of(process)
        if reader == "gone":
            process.stdout.close()
        assert send_requests(port, 400) == [400] * 400
        assert wait_for(lambda: dropped_lines(port) > 150)
        process.terminate()
        assert process.wait(20) == 0


@pytest.mark.slow
@WORKERS
def test_an_isolated_model_that_writes_does_not_wait_either(workers, tmp_path):
    with piped(save(tmp_path / "m", plus(1), {"isolate": True}), workers, tmp_path, NOISY_RUNS) as process:
        port = next(json.loads(line)["url"] for line in process.stdout if b'"listening"' in line).rpartition(":")[2]
        connection, request = Connection(int(port)), post_bytes("m", body_of({"x": np.ones((1, 4), "f4")}))
        wait_for(lambda: connection.send(request).receive().status == 200)
        for _ in range(10):
            assert connection.send(request).receive().outputs["y"].tolist() == [[2] * 4]
        assert wait_for(lambda: dropped_lines(port) > 500)
        process.terminate()
        assert process.wait(20) == 0


@pytest.mark.slow
@WORKERS
@pytest.mark.parametrize(("name", "last_words"), [("bad.onnx", "no model could be loaded"), ("absent", "absent")])
def test_a_server_that_cannot_start_says_why(workers, name, last_words, tmp_path):
    (tmp_path / "bad.onnx").write_text("not a model")
    with piped(tmp_path / name, workers, tmp_path) as process:
        *_, last = process.stdout.read().decode().splitlines()
        assert (last.startswith("jitney: "), last_words in last, process.wait(30)) == (True, True, 1)
