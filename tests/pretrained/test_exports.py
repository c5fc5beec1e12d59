"""What PyTorch's default exporter writes is batched with no configuration."""

import json

import pytest

from tests.support.servers import run_jitney

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500)]


@pytest.mark.parametrize(("name", "is_padded"), [("reranker", True), ("sst2", True), ("resnet50", False)])
def test_an_export_is_batched(prepared, name, is_padded):
    inspected = run_jitney("inspect", prepared / name, "--json", "--device", "cpu")
    assert inspected.returncode == 0, inspected.stderr
    batching = json.loads(inspected.stdout)["models"][0]["batching"]
    assert batching["verdict"] in ("proved", "tested"), batching["reason"]
    assert (batching["padding"] is not None) == is_padded
