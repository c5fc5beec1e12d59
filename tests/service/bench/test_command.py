"""`jitney bench`, against real servers."""

import json
import re
import signal
import socket
import subprocess

import psutil
import pytest
from typer.testing import CliRunner

from jitney.bench import run, tally
from jitney.cli import app
from jitney_runtime.core.errors import JitneyError
from tests.service.bench.stand_ins import Plain, stand_in
from tests.support import graphs
from tests.support.docs import blocks
from tests.support.graphs import noise, save
from tests.support.outside import ROOT, tool
from tests.support.servers import JITNEY, body_of, serving

BRIEFLY = ["--concurrency", "2", "--seconds", "0.05"]
ONE_ROW, THREE_ROWS = (json.dumps(body_of({"x": noise(rows, 4)})) for rows in (1, 3))
MODELS = {
    "mlp": graphs.mlp(),
    "lookup": graphs.lookup(),
    "strings": graphs.echo("BYTES", "[N, L]"),
    "halves": graphs.echo("FP16"),
    "flags": graphs.echo("BOOL"),
    "odd name": graphs.echo("INT8"),
    "sevens": graphs.graph("(float[N, L] x) => (float[N, 7] y) { y = Reshape(x, rows) }", rows=[-1, 7]),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    with serving(*(save(folder / name, graph) for name, graph in MODELS.items())) as started:
        yield started


@pytest.fixture
def url(server):
    return f"{server.url}/v2/models/mlp"


@pytest.fixture
def bench(tmp_path):
    """Runs the command in this process, and returns what it printed and what it saved."""

    def invoke(*arguments):
        saved = tmp_path / "figures.json"
        words = ["bench", "--json", *map(str, [saved, *arguments])]
        result = CliRunner().invoke(app, words, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output, json.loads(saved.read_text())

    return invoke


def test_a_model_is_served_measured_and_stopped(bench, tmp_path, monkeypatch):
    monkeypatch.setenv("JITNEY_TLS_CERT_FILE", "of-another-server.pem")
    monkeypatch.setenv("JITNEY_API_KEY", "open-sesame-0123456789")
    before = set(psutil.Process().children())
    model, picture = save(tmp_path / "steps", graphs.lstm()), tmp_path / "plot.svg"
    output, saved = bench(model, "--concurrency", "1,4", "--seconds", "0.1", "--plot", picture)
    assert "steps: x FP32[16, 1, 4]" in output  # the graph shows that the rows are on the second axis
    assert "[2/2] 4 clients" in output
    assert re.search(r"req/s +p50 ms +p99 ms +mean batch +failed", output)
    assert [(step["concurrency"], step["failures"]) for step in saved["steps"]] == [(1, []), (4, [])]
    assert all(0 < step["p50_ms"] <= step["p99_ms"] for step in saved["steps"])
    assert saved["steps"][0]["mean_batch_size"] == 1
    assert "4 clients" in picture.read_text()
    assert set(psutil.Process().children()) == before


def test_set_reaches_both_the_made_up_request_and_the_server(bench, tmp_path):
    text = "(float[N, 4] x, float[N, 1] label) => (float[N, 4] y, float[N, 1] z) { y = Neg(x) z = Abs(label) }"
    output, saved = bench(save(tmp_path / "pruned", graphs.graph(text)), *BRIEFLY, "--set", "outputs=y")
    assert ("pruned: x FP32[1, 4];" in output, saved["steps"][0]["failures"]) == (True, [])


def test_set_is_refused_for_a_running_server(bench, url):
    with pytest.raises(JitneyError, match="--set cannot change a server that is already running"):
        bench(url, *BRIEFLY, "--set", "precision=fp16")


@pytest.mark.slow
def test_an_interrupted_run_keeps_its_finished_steps_and_stops_its_server(tmp_path):
    (requests := tmp_path / "requests.json").write_text(ONE_ROW)
    flags = ["--input", requests, "--concurrency", ",".join("1" * 300), "--seconds", "0.1"]
    command = [*JITNEY, "bench", save(tmp_path / "mlp", graphs.mlp()), *flags, "--json", tmp_path / "saved.json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("[2/"))
        (child,) = psutil.Process(process.pid).children()
        process.send_signal(signal.SIGTERM)
        output, errors = process.communicate()
    assert ("1 client" in output, "Traceback" in errors, child.is_running()) == (True, False, False)
    assert 1 <= len(json.loads((tmp_path / "saved.json").read_text())["steps"]) < 300


@pytest.mark.parametrize("encoding", [[], ["--binary"]])
@pytest.mark.parametrize("name", ["lookup", "strings", "halves", "flags", "odd name"])
def test_inputs_are_made_from_the_signature(bench, server, name, encoding):
    _, saved = bench(f"{server.url}/v2/models/{name}", *BRIEFLY, *encoding)
    (step,) = saved["steps"]
    assert (saved["model"], step["failures"], step["completed"] > 0) == (name, [], True)


def test_other_lengths_are_tried_until_one_is_accepted(bench, server):
    output, _ = bench(f"{server.url}/v2/models/sevens/versions/1/infer", *BRIEFLY)
    assert "x FP32[1, 224]" in output


def test_an_open_loop_sends_its_rate_and_agrees_with_the_server(bench, server, url):
    before = server.stats("mlp")["inference_count"]
    _, saved = bench(url, "--rate", "50,200", "--seconds", "0.2")
    assert [(step["rate"], step["completed"] + step["unsent"]) for step in saved["steps"]] == [(50, 10), (200, 40)]
    assert server.stats("mlp")["inference_count"] - before > sum(step["completed"] for step in saved["steps"])


def test_the_default_sweep_stops_when_its_time_is_spent(bench, url, monkeypatch):
    monkeypatch.setattr(run, "DEFAULT_SECONDS", 0.02)
    assert [step["concurrency"] for step in bench(url)[1]["steps"]] == [1, 2, 4, 8, 16, 32, 64, 128]
    monkeypatch.setattr(run, "DEFAULT_BUDGET_SECONDS", 0)
    output, saved = bench(url)
    assert (len(saved["steps"]), "Stopping before 2 clients" in output) == (1, True)


def test_it_says_when_the_generator_was_the_limit(bench, url, monkeypatch):
    monkeypatch.setattr(tally, "BUSY_SHARE", 0)
    output, saved = bench(url, *BRIEFLY)
    assert "* At 2 clients the load generator was the limit, not the server: it was busy" in output
    assert "busy" in saved["steps"][0]["generator_limit"]


@pytest.mark.parametrize(
    "content",
    [
        f"{THREE_ROWS}\n".encode(),
        f"\r\n{THREE_ROWS}\r\n\r\n{THREE_ROWS}\r\n".encode("utf-8-sig"),
        json.dumps([json.loads(THREE_ROWS)] * 2, indent=2).encode("utf-16"),
    ],
    ids=["one", "lines with a BOM and CRLF", "a list from PowerShell"],
)
def test_requests_are_read_from_a_file(bench, url, tmp_path, content):
    (path := tmp_path / "requests").write_bytes(content)
    _, saved = bench(url, "--input", path, "--concurrency", "1", "--seconds", "0.05")
    assert saved["steps"][0]["mean_batch_size"] == 3


def test_failures_are_counted_and_explained(bench, url, tmp_path):
    (path := tmp_path / "requests").write_text(ONE_ROW + ONE_ROW.replace('"x"', '"z"'))
    output, saved = bench(url, "--input", path, *BRIEFLY)
    assert re.search(r'At 2 clients, [\d,]+ got status 400\. The first: .*"z"', output)
    assert [failure["status"] for failure in saved["steps"][0]["failures"]] == [400]


@pytest.mark.parametrize(
    ("content", "flags", "words"),
    [
        (b" \n", [], "holds no request"),
        (f"{ONE_ROW}\n{{oops}}".encode(), [], "line 2 column 2"),
        (b'{"inputs": "caf\xe9"}', [], "not UTF-8"),
        (f'{ONE_ROW} {{"instances": []}}'.encode(), [], "request 2: .*`inputs`"),
        (ONE_ROW.replace("[1, 4]", "[2, 4]").encode(), [], "refuses the first request: status 400.*needs 8 values"),
        (ONE_ROW.replace("FP32", "fp32").encode(), ["--binary"], 'did you mean "FP32"'),
    ],
)
def test_a_bad_file_is_explained(bench, url, tmp_path, content, flags, words):
    (path := tmp_path / "requests").write_bytes(content)
    with pytest.raises(JitneyError, match=words):
        bench(url, "--input", path, *flags)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--concurrency 1 --rate 1", "not both"),
        ("--concurrency 0", "whole numbers above 0"),
        ("--concurrency 1.5", "whole numbers above 0"),
        ("--rate nan", "numbers above 0"),
        ("--rate 1e12", "and up to"),
        ("--seconds 0", "--seconds must be above 0"),
        ("--plot figures.txt", "must end in one of .png"),
        ("--plot absent/figures.png", "there is no folder absent"),
        ("--input absent.json", "cannot read absent.json"),
    ],
)
def test_bad_flags_are_refused_before_any_load(bench, server, url, flags, words):
    before = server.stats("mlp")["inference_count"]
    with pytest.raises(JitneyError, match=words):
        bench(url, *flags.split())
    assert server.stats("mlp")["inference_count"] == before


@pytest.mark.parametrize(
    ("path", "words"),
    [("", "has 7 models ready .*/v2/models/NAME"), ("/v2/models/mpl", "status 404"), ("/?key=1", "--api-key")],
)
def test_a_bad_url_is_explained(bench, server, path, words):
    with pytest.raises(JitneyError, match=words):
        bench(server.url + path)


def test_a_closed_port_is_explained(bench):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(JitneyError, match="no answer from"):
            bench(f"http://127.0.0.1:{unheard.getsockname()[1]}/v2/models/m")


@pytest.mark.slow
def test_a_model_that_cannot_be_served_is_explained(bench, tmp_path):
    (broken := tmp_path / "broken.onnx").write_text("not a model")
    with pytest.raises(JitneyError, match="broken"):
        bench(broken)
    with pytest.raises(JitneyError, match="name one's file or folder"):
        bench(ROOT / "models" / "repository", "--input", ROOT / "models" / "seven.json")


def test_the_manuals_requests_go_to_a_servers_only_model_over_https_with_a_key(bench, tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    tool("openssl")
    options = "req -x509 -nodes -newkey ed25519 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *options.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    (requests := tmp_path / "requests.jsonl").write_text(blocks("docs/bench.md", "json")[0])
    flags = ["--api-key", "open-sesame-0123456789", "--tls-cert-file", certificate, "--tls-key-file", key]
    with serving(save(tmp_path / "pairs", graphs.echo("FP32", "[N, 2]")), *flags) as alone:
        with pytest.raises(JitneyError, match=r"cannot trust .*SSL_CERT_FILE"):
            bench(alone.url, *flags[:2])
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        with pytest.raises(JitneyError, match=r"status 401, .*give a valid key with --api-key"):
            bench(alone.url)
        monkeypatch.setenv("JITNEY_API_KEY", flags[1])
        output, saved = bench(alone.url, "--input", requests, *BRIEFLY)
    assert (saved["url"], saved["distinct_requests"]) == (f"https://127.0.0.1:{alone.port}/v2/models/pairs/infer", 2)
    assert saved["steps"][0]["failures"] == []
    assert "sesame" not in output + json.dumps(saved)


def test_another_server_behind_a_prefix_needs_no_statistics(bench):
    with stand_in(Plain) as port:
        _, saved = bench(f"http://127.0.0.1:{port}/team/v2/models/m", *BRIEFLY)
    (step,) = saved["steps"]
    assert (step["completed"] > 0, step["failures"], step["mean_batch_size"]) == (True, [], None)
