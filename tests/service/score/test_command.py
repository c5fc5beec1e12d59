"""The command itself, in processes of its own."""

import os
import pty
import re
import signal
import socket
import subprocess
import sys
import time
from dataclasses import replace

import psutil
import pytest

from jitney.score import model_files
from jitney.score.client import Client
from jitney.score.rows import instances
from jitney_runtime.core.errors import JitneyError
from tests.support import graphs
from tests.support.graphs import save
from tests.support.scoring import predict, read, write_lines
from tests.support.servers import JITNEY, run_jitney, serving, wait_for


def started(*arguments, **options):
    return subprocess.Popen([*JITNEY, "predict", *map(str, arguments)], **options)


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
def test_a_model_on_disk_is_killed_with_the_command_and_goes_on_unchanged(tmp_path):
    model, output, count = save(tmp_path / "m", graphs.plus(1, 1)), tmp_path / "out.csv", 150_000
    (source := tmp_path / "in.csv").write_text("x\noops\n" + "".join(f"{row}\n" for row in range(count)))
    arguments = [model, source, output, "--device", "cpu"]
    with started(*arguments) as process:
        wait_for((tmp_path / "out.csv.unfinished" / "state.json").exists, 120)
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    wait_for(lambda: not any(map(is_running, children)))
    refused = run_jitney("predict", *arguments, "--set", "batching.max_rows=2")
    assert (refused.returncode, "--set has changed" in refused.stderr) == (1, True), refused.stderr
    done = run_jitney("predict", *arguments)
    assert (done.returncode, "Resuming after row" in done.stderr) == (3, True), done.stderr
    assert "150,001 rows, 1 bad" in done.stdout and "\r" not in done.stderr
    assert [float(row["y"]) for row in read(output)[1:]] == list(range(1, count + 1))


def test_a_model_on_disk_ignores_a_real_servers_variables(tmp_path, monkeypatch):
    files = dict.fromkeys(["API_KEY_FILE", "ADMIN_KEY_FILE", "TLS_CERT_FILE", "TLS_KEY_FILE"], tmp_path / "none")
    for name, value in (files | {"PORT": "tcp://127.0.0.1:8000", "ROOT_PATH": "/ml", "API_KEY": "k"}).items():
        monkeypatch.setenv(f"JITNEY_{name}", str(value))
    model, source = save(tmp_path / "m", graphs.plus(1, 1)), write_lines(tmp_path / "in.jsonl", [[1], [2]])
    done = run_jitney("predict", model, source, tmp_path / "out.jsonl", "--device", "cpu")
    assert (done.returncode, "2 rows, none bad" in done.stdout) == (0, True), done.stderr
    assert (tmp_path / "out.jsonl").read_text() == '{"prediction":[2.0]}\n{"prediction":[3.0]}\n'


def test_no_one_else_can_use_the_commands_own_server(tmp_path, monkeypatch):
    model, statuses = save(tmp_path / "m", graphs.plus(1, 1)), []
    monkeypatch.setenv("JITNEY_API_KEY", "usual")
    monkeypatch.setenv("JITNEY_ADMIN_KEY", "admin")
    monkeypatch.setenv("JITNEY_DEVICE", "cpu")

    def client_after_others(endpoint, say):
        for key in (None, "usual", "admin"):
            statuses.append(replace(endpoint, path="/v1/models/m:predict", api_key=key).ask(instances([[1]]))[0])
        return Client(endpoint, say)

    monkeypatch.setattr("jitney.score.run.Client", client_after_others)
    assert predict(str(model), write_lines(tmp_path / "in.jsonl", [[1]]), tmp_path / "out.jsonl").bad_rows == 0
    assert statuses == [401] * 3


@pytest.mark.parametrize(("model", "shares_requests"), [("plus1", True), ("centred", False)])
def test_a_gateway_that_passes_only_predict(proxy, tmp_path, model, shares_requests):
    proxy.rename = lambda path: path if path == f"/v1/models/{model}:predict" else "/nothing"
    rows = [[row, 0] if shares_requests else [row] for row in range(200)]
    source = tmp_path / "in.csv"
    source.write_text("".join(",".join(map(str, row)) + "\n" for row in ["ab"[: len(rows[0])], *rows]))
    predict(f"{proxy.url}/v1/models/{model}:predict", source, tmp_path / "out.jsonl")
    expected = [{"prediction": [row[0] + 1, 1] if shares_requests else [0]} for row in rows]
    assert (read(tmp_path / "out.jsonl"), len(proxy.bodies) < len(rows)) == (expected, shares_requests)


def test_a_models_fingerprint_is_of_its_own_files(tmp_path):
    folder = save(tmp_path / "m", graphs.plus(1))
    model = str(folder)
    first = model_files.fingerprint(model, "1", [])
    (folder / "out.csv").write_text("no part of it")
    assert model_files.fingerprint(model, "1", []) == first
    (folder / "labels.txt").write_text("a")
    second = model_files.fingerprint(model, "1", [])
    (folder / "model.onnx").write_bytes(graphs.plus(2).SerializeToString())
    assert len({first, second, model_files.fingerprint(model, "1", [])}) == 3


def test_a_terminal_shows_progress_and_ctrl_c_keeps_the_work(scorer, tmp_path):
    (source := tmp_path / "in.jsonl").write_text("[1,2]\n" * 3_000_000)
    ours, theirs = pty.openpty()
    with started(f"{scorer.url}/v2/models/plus1", source, tmp_path / "out.jsonl", stderr=theirs) as process:
        shown = os.read(ours, 4096)
        wait_for((tmp_path / "out.jsonl.unfinished" / "state.json").exists)
        process.send_signal(signal.SIGINT)
    shown += os.read(ours, 2**16)
    os.close(ours), os.close(theirs)
    assert process.returncode == 130 and b"rows are saved" in shown and b"Traceback" not in shown
    assert re.search(rb"\r\x1b\[K[\d,]+ rows \(\d+%\), 0 bad, [\d,.]+ rows/s, [^\r]+ left", shown), shown


def test_a_server_that_is_down(tmp_path):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{ours.getsockname()[1]}/v2/models/m"
        with pytest.raises(JitneyError, match="no answer from"):
            predict(url, write_lines(tmp_path / "in.jsonl", [1]), tmp_path / "out.csv")
        with pytest.raises(JitneyError, match=f"write {url}"):
            predict(url.removeprefix("http://"), tmp_path / "in.jsonl", tmp_path / "out.csv")
        done = run_jitney("predict", url, tmp_path / "in.jsonl", tmp_path / "out.csv", "--device", "cpu")
    assert (done.returncode, "--device cannot change" in done.stderr) == (1, True)


def test_parquet_without_pyarrow_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(JitneyError, match=r"\.\[parquet\]"):
        predict("model", tmp_path / "in.csv", tmp_path / "out.parquet")


def test_keys_and_versions(tmp_path, monkeypatch):
    save(tmp_path / "m" / "1", graphs.plus(1, 1))
    source, output = write_lines(tmp_path / "in.jsonl", [[1]]), tmp_path / "out.jsonl"
    flags = ["--api-key", "key", "--admin-key", "admin"]
    with serving(tmp_path / "m", *flags) as server:
        with pytest.raises(JitneyError, match=r"401.*--api-key"):
            predict(server.url, source, output)
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr("jitney.score.unfinished.Unfinished.publish", lambda *_: signal.raise_signal(signal.SIGINT))
            predict(server.url, source, output, key="key")
        save(tmp_path / "m" / "2", graphs.plus(2, 1))
        assert server.admin("load", "m").status == 200
        with pytest.raises(JitneyError, match="version has changed"):
            predict(server.url, source, output, key="key")
        (tmp_path / "m" / "model.yaml").write_text("versions: all")
        assert server.admin("load", "m").status == 200
        predict(f"{server.url}/v2/models/m/versions/1", source, output, key="key")
        predict(f"{server.url}/v1/models", source, latest := tmp_path / "latest.jsonl", key="key")
        (tmp_path / "m" / "model.yaml").write_text("canary: {version: 2, share: 1}")
        assert server.admin("load", "m").status == 200
        predict(f"{server.url}/v1/models/m:predict", source, stable := tmp_path / "stable.jsonl", key="key")
    assert [read(each) for each in (output, latest, stable)] == [[{"prediction": [each]}] for each in (2, 3, 2)]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "to"), [(".csv", ".parquet"), (".jsonl", ".csv")])
def test_memory_is_flat(scorer, tmp_path, kind, to):
    def peak_mb(count):
        line = "r{0:0500},{0},1\n" if kind == ".csv" else '{{"id":"r{0:0500}","x":[{0},1]}}\n'
        with (source := tmp_path / f"{count}{kind}").open("w") as file:
            file.write("id,a,b\n" if kind == ".csv" else "")
            file.writelines(map(line.format, range(count)))
        with started(f"{scorer.url}/v2/models/plus1", source, tmp_path / f"out{count}{to}", "--keep", "id") as process:
            watched, peak = psutil.Process(process.pid), 0
            while process.poll() is None:
                peak = max(peak, watched.memory_info().rss)
                time.sleep(0.05)
        assert process.returncode == 0
        return peak / 1e6

    assert peak_mb(300_000) - peak_mb(100_000) < 40  # the further ids alone take 100 MB
