"""hf:// addresses, through the real client and a stand-in hub on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import numpy as np
import onnx
import pytest

from jitney_runtime import LoadError
from jitney_runtime.repository import hub
from tests.support.graphs import solo
from tests.support.servers import run_jitney, serving
from tests.support.task_models import encoder, token_inputs, tokenizer

COMMIT = "c" * 40


@pytest.mark.parametrize(
    ("address", "parts"),
    [
        ("hf://org/name-v1.5", ("org/name-v1.5", None, None)),
        ("hf://org/name/", ("org/name", None, None)),
        ("hf://org/name@v2/onnx/small.onnx", ("org/name", "v2", "onnx/small.onnx")),
        ("hf://org/name@refs/pr/3", ("org/name", "refs/pr/3", None)),
    ],
)
def test_addresses(address, parts):
    assert hub.parse(address) == hub.Address(*parts)


@pytest.mark.parametrize("address", ["hf://name", "hf://org/name/weights.bin", "hf://org/name/../x.onnx", "hf://../x"])
def test_bad_addresses(address):
    with pytest.raises(LoadError, match="hf://ORG/NAME"):
        hub.parse(address)


@pytest.fixture
def stand_in(tmp_path):
    model = encoder(rows=1)
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="model.onnx_data")
    files = {f"onnx/{name}": (tmp_path / name).read_bytes() for name in ("model.onnx", "model.onnx_data")}
    files |= {"tokenizer.json": tokenizer().to_str().encode(), "onnx/model_fp16.onnx": b"x", "model.safetensors": b"y"}
    fetched = []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            path = unquote(urlsplit(self.path).path)
            name = path.partition("/resolve/")[2].partition("/")[2]
            listing = [
                {"type": "file", "path": each, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
                for each, data in files.items()
            ]
            about = {"id": "org/tiny", "sha": COMMIT, "siblings": [{"rfilename": each} for each in files]}
            body = files.get(name) or json.dumps(listing if "/tree/" in path else about).encode()
            self.send_response(200 if "org/tiny" in path else 404)
            for header in {
                "Content-Length": len(body),
                "X-Repo-Commit": COMMIT,
                "ETag": hashlib.sha1(body).hexdigest(),
            }.items():
                self.send_header(*header)
            self.end_headers()
            return name, body

        def do_GET(self):
            name, body = self.do_HEAD()
            fetched.extend(filter(None, [name]))
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield (
            {
                "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
                "HF_HOME": str(tmp_path / "hf"),
                "HF_HUB_CACHE": str(tmp_path / "hf/hub"),
            },
            fetched,
        )
        server.shutdown()


def test_only_what_is_needed_is_downloaded_once_and_then_works_offline(stand_in):
    environment, fetched = stand_in
    mean = solo(encoder())(token_inputs("a taxi"))["hidden"][0].mean(0)
    for offline in ("0", "1"):
        with serving("hf://org/tiny", **environment, HF_HUB_OFFLINE=offline) as server:
            np.testing.assert_allclose(
                server.predict("tiny", ["a taxi"]).predictions, [mean / np.linalg.norm(mean)], atol=1e-5
            )
        assert sorted(fetched) == ["onnx/model.onnx", "onnx/model.onnx_data", "tokenizer.json"]


def test_a_downloaded_model_takes_settings_from_the_command_line(stand_in):
    first = solo(encoder())(token_inputs("a taxi"))["hidden"][0, 0]
    with serving("hf://org/tiny", "--set", "text.pooling=first", "--set=text.normalize=false", **stand_in[0]) as server:
        np.testing.assert_allclose(server.predict("tiny", ["a taxi"]).predictions, [first], atol=1e-5)


@pytest.mark.parametrize(
    ("address", "words"), [("hf://org/absent", "cannot download"), ("hf://org/tiny/other.onnx", "model_fp16.onnx")]
)
def test_a_wrong_address_says_what_is_there(stand_in, address, words):
    done = run_jitney("inspect", address, "--json", "--device", "cpu", **stand_in[0])
    assert (done.returncode, words in json.loads(done.stdout)["models"][0]["error"]) == (1, True)
