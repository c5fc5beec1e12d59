"""Other people's clients, unchanged."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException

from tests.support import graphs
from tests.support.graphs import assert_same, noise, solo
from tests.support.outside import tool

X = noise(2, 4)


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
@pytest.mark.parametrize("binary", [False, True])
def test_tritonclient_infers(server, binary, compression):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        result = client.infer(
            "mlp",
            [triton.InferInput("x", [2, 4], "FP32").set_data_from_numpy(X, binary)],
            outputs=[triton.InferRequestedOutput("y", binary)],
            request_id="r",
            priority=1,
            timeout=10_000_000,
            request_compression_algorithm=compression,
            response_compression_algorithm=compression,
        )
    assert_same({"y": result.as_numpy("y")}, solo(graphs.mlp())({"x": X}))
    assert result.get_response()["id"] == "r"


def test_tritonclient_reads_metadata_strings_classes_and_errors(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        assert (client.is_server_live(), client.is_server_ready(), client.is_model_ready("mlp", "1")) == (True,) * 3
        assert not client.is_model_ready("absent")
        assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
        assert client.get_model_metadata("mlp")["name"] == client.get_model_config("mlp")["name"] == "mlp"
        assert client.get_inference_statistics("mlp")["model_stats"][0]["version"] == "1"
        text = triton.InferInput("x", [1], "BYTES").set_data_from_numpy(np.array(["é"], object))
        assert client.infer("text", [text]).as_numpy("y").tolist() == ["é".encode()]
        scores = triton.InferInput("x", [1, 4], "FP32").set_data_from_numpy(np.array([[0, 0, 2, 0]], "f4"))
        best = client.infer("echo", [scores], outputs=[triton.InferRequestedOutput("y", class_count=1)])
        assert best.as_numpy("y").tolist() == [[b"2.0:2:c"]]
        with pytest.raises(InferenceServerException, match="takes FP32, got BYTES"):
            client.infer("mlp", [text])


def test_kserve_client(server):
    # In its own process: its copy of the `inference` protobuf package clashes with tritonclient's.
    command = [sys.executable, Path(__file__).with_name("kserve_client.py"), server.url, json.dumps(X.tolist())]
    in_json, in_binary = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    for found in (in_json, in_binary):
        assert_same({"y": np.array(found, np.float32)}, solo(graphs.mlp())({"x": X}))


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [[], ["-b", "4", "--input-tensor-format", "json", "--output-tensor-format", "json"]]
)
def test_perf_analyzer(server, options):
    rows = server.stats("mlp")["inference_count"]
    command = [tool("perf_analyzer"), "-m", "mlp", "-u", f"127.0.0.1:{server.port}", "--concurrency-range", "4"]
    done = subprocess.run([*command, "-p", "300", "-s", "999", *options], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    reported = int(re.search(r"Inference count: (\d+)", done.stdout)[1])
    assert 0 < reported <= server.stats("mlp")["inference_count"] - rows
