"""Some kernels cannot be launched on nothing. CUDA then refuses the launch, and the device is unharmed."""

import pytest

from tests.standin import Standin
from tests.support.encoders import bert, tokens
from tests.support.graphs import save
from tests.support.servers import body_of, serving


@pytest.mark.parametrize("config", [{}, {"cuda_graphs": True}], ids=str)
def test_an_empty_input_is_its_senders_fault(tmp_path, config):
    folder = save(tmp_path / "m", bert(layers=1), config | {"batching": {"max_rows": 2}})
    # Not one of the `serve` fixture's, which allows no refused launch.
    standin = Standin(tmp_path / "standin", zeros=True)
    with serving(folder, device="cuda", **standin.environment) as server:
        for rows, length in ((1, 0), (0, 8)):
            assert server.post("m", body_of(tokens(rows, length))).refuses("is an input empty?")
            assert server.infer("m", tokens(1, 8))["hidden"].shape[:2] == (1, 8)
        assert server.get("/v2/health/live").status == 200
    assert [line for line in standin.violations() if "bad launch shape" not in line] == []
