"""A GPU that fails for good."""

import pytest

from tests.gpu.models import RUNNERS, check_products, in_parallel, products
from tests.support.family import members
from tests.support.graphs import noise, save
from tests.support.servers import body_of, wait_for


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


def test_with_workers_the_engine_restarts_and_liveness_fails_only_while_that_does_not_help(serve, tmp_path):
    save(tmp_path / "gpu", products())
    with serve(tmp_path, "--workers", "auto", zeros=False) as server:
        check_products(server, "gpu")
        server.gpu.lose_device()
        assert server.post("gpu", body_of({"x": noise(1, 4)})).status == 500
        death = wait_for(lambda: server.logs("process died"))[0]
        assert (death["role"], death["cause"], death["models"]) == ("engine", "a model's fault", ["gpu"])
        assert server.get("/v2/health/live").status == 200
        wait_for(lambda: server.get("/v2/health/live").status == 503, 120)
        server.gpu.restore_device()
        wait_for(lambda: server.get("/v2/health/live").status == 200, 120)
        check_products(server, "gpu")
        assert len(members(server, "isolated")) == 1
