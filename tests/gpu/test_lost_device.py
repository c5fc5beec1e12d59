"""A GPU that fails for good."""

import pytest

from tests.gpu.models import RUNNERS, check_products, in_parallel, products
from tests.support.graphs import noise, save
from tests.support.servers import body_of


@pytest.mark.parametrize("runner", RUNNERS)
def test_every_caller_is_answered_liveness_fails_and_the_server_stops_in_order(serve, tmp_path, runner):
    save(tmp_path / "gpu", products(), RUNNERS[runner] | {"batching": {"max_rows": 4}})
    save(tmp_path / "cpu", products(), {"device": "cpu"})
    with serve(tmp_path, "--drain-seconds", 0, zeros=False, wait_ms=3) as server:
        check_products(server, "gpu")

        def call(caller):
            if caller == 40:
                server.gpu.lose_device()
            return server.post("gpu", body_of({"x": noise(1, 4)})).status

        # Those in a batch at that moment get a 500, and those who come later a 503.
        assert set(in_parallel(call, 120)) == {200, 500, 503}
        assert server.post("gpu", body_of({"x": noise(1, 4)})).refuses("needs a restart", 503)
        assert server.get("/v2/health/live").status == 503
        assert "failed for good" in server.logs("model failed")[0]["error"]
        check_products(server, "cpu")
        server.process.terminate()
        assert server.process.wait(60) == 0
