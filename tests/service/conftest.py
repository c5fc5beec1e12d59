import subprocess

import pytest

from tests.support import graphs
from tests.support.csv_models import save_table_models
from tests.support.graphs import graph, save
from tests.support.outside import tool
from tests.support.servers import LANES, serving


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    models = {f"any_{datatype}": graphs.echo(datatype, "[]") for datatype in graphs.ONNX_NAMES}
    models |= {
        "echo": graphs.echo(),
        "my modèle-v1.0": graphs.echo(),
        "scalar": graphs.echo("FP32", ""),
        "text": graphs.echo("BYTES", "[N]"),
        "mlp": graphs.mlp(),
        "lookup": graphs.lookup(),
        "busy": graphs.busy(),
        "pair": graph(
            "(float[N, 2] a, float[N, 2] b) => (float[N, 2] sum, float[N, 2] gap) {sum=Add(a,b) gap=Sub(a,b)}"
        ),
        "offset": graph("(float[N, 2] x, float[2] by) => (float[N, 2] y) { y = Add(x, by) }", by=[10.0, 20.0]),
        "mixed": graph("(bfloat16[N] x, string[N] s) => (bfloat16[N] y, string[N] t) { y=Identity(x) t=Identity(s) }"),
        "spread": graph("(float[N, 1] x) => (float[N, 100000] y) { y = Tile(x, times) }", times=[1, 100000]),
        "single": graph("(float[1, 2] x) => (float[2] y) { top = ReduceMax(x)  d = Div(x, top)  y = Squeeze(d) }"),
        "columns": graph(
            "(float[N, 1] age, string[N, 1] city, float rate) => (float[N, 1] cost, string[N, 1] place)"
            "{ cost = Mul(age, rate)  place = Identity(city) }"
        ),
        "ragged": graphs.echo("INT64", "[N, L]"),
        "recurrent": graphs.lstm(),
        "total": graph("(float[N, 2] x) => (float[2] y) { y = ReduceSum<keepdims = 0>(x, at0) }", at0=[0]),
        "zipped": graph(
            """(float[N, 2] x) => (seq(map(string, float)) p) {
                s = Softmax(x)  z = ai.onnx.ml.ZipMap<classlabels_strings = ["cat", "dog"]>(s)  p = Identity(z)
            }"""
        ),
    }
    for name, model in models.items():
        save(folder / name, model)
    (folder / "echo" / "labels.txt").write_text("a\nb\nc\nd\n")
    return folder


@pytest.fixture(scope="session", params=LANES)
def server(request, repository):
    with serving(repository, *LANES[request.param]) as started:
        yield started
        assert not [line for line in started.logs() if line["level"] == "error"]


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    made = {f"any_{datatype}": graphs.echo(datatype, "[]") for datatype in graphs.ONNX_NAMES}
    for name, model in (made | {"m": graphs.plus(1), "busy": graphs.busy(), "lookup": graphs.lookup()}).items():
        graphs.save(folder / name, model)
    counter = graphs.graph("(float[N, 1] x, float[N, 1] s) => (float[N, 1] y) { y = Add(s, x) }")
    graphs.save(folder / "counter", counter, {"sequence": {"state": {"s": "y"}}})
    (folder / "m" / "labels.txt").write_text("a\nb\nc\nd\n")
    return folder


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """The certificate's file, and the key's."""
    folder = tmp_path_factory.mktemp("tls")
    command = (
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key -out cert"
    )
    subprocess.run([tool("openssl"), *command.split()], cwd=folder, check=True, capture_output=True)
    return folder / "cert", folder / "key"


@pytest.fixture(scope="session")
def table_models(tmp_path_factory):
    return save_table_models(tmp_path_factory.mktemp("tables"))


@pytest.fixture(scope="session", params=LANES)
def table_server(request, table_models):
    with serving(table_models, "--max-instances", 20_000, *LANES[request.param]) as started:
        yield started
        assert not [line for line in started.logs() if line["level"] == "error"]
