import subprocess

import pytest

from tests.support import graphs
from tests.support.outside import tool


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
