import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.servers import serving
from tests.support.text_servers import save_text_models


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(models, lane, tmp_path):
    # With made-up names alone, every request would stop at a 404.
    settings = '[parameters]\n"path.model" = "m"\n"path.version" = "1"\n'
    settings += '"query.model" = "m"\n"header.X-Amzn-SageMaker-Target-Model" = "m"\n'
    # It asks for a timeout of one microsecond, to which the protocol's answer is 503. The log shows that no other came.
    settings += '[checks.not_a_server_error]\nexpected-statuses = ["2xx", "3xx", "4xx", "503"]\n'
    (tmp_path / "schemathesis.toml").write_text(settings)
    with serving(models / "m", models / "any_BYTES", "--access-log", *lane) as server:
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
        flags = "--checks not_a_server_error --max-examples 40 --seed 1 --generation-database none".split()  # noqa: SIM905
        result = subprocess.run([*command, *flags], cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-2000:]
        assert server.metric("jitney_requests_total", model="m", outcome="invalid") > 100
        assert all("request's timeout" in line["error"] for line in server.logs("request") if line["status"] >= 500)
        assert not [line for line in server.logs() if line["level"] == "error"]


@pytest.mark.slow
def test_schemathesis_finds_the_text_routes_true_to_their_schemas(tmp_path):
    paths = {"embed": "embed|tokenize|info|v1/embeddings", "rank": "predict|(v./)?rerank", "tags": ""}
    # Each has its model in the query, where a made-up one would stop every request at a 404.
    settings = [
        f'[[operations]]\ninclude-path-regex = "^/({path})$"\nparameters = {{ "query.model" = "{model}" }}\n'
        for model, path in paths.items()
    ]
    (tmp_path / "schemathesis.toml").write_text("".join(settings))
    with serving(save_text_models(tmp_path / "models")) as server:
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
        command += ["--include-path-regex", f"^/({'|'.join(paths.values())})$", "--seed", "1", "--max-examples", "20"]
        command += ["--checks", "not_a_server_error,response_schema_conformance", "--generation-database", "none"]
        result = subprocess.run([*command, "--phases", "fuzzing"], cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-2000:]
        for model in ("embed", "rank"):
            assert server.metric("jitney_requests_total", model=model, outcome="success") > 0
