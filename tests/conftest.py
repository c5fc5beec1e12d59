import os
import signal

os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
# The same on every machine. `make test-workers` runs the servers' tests again with two.
os.environ.setdefault("JITNEY_WORKERS", "0")

import pytest
from hypothesis import settings

from tests.support.graphs import save
from tests.support.servers import LANES

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A shell starts background jobs with SIGINT ignored, and the programs that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["JITNEY_CACHE_FOLDER"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def _workers_for_released_tests():
    """They drop the caller's settings, and may not be edited."""
    if (workers := os.environ["JITNEY_WORKERS"]) != "0":
        from tests.released import helpers

        bare = helpers.environment
        helpers.environment = lambda *arguments: {"JITNEY_WORKERS": workers} | bare(*arguments)


@pytest.fixture(scope="module", params=LANES)
def lane(request):
    """The flags that choose an HTTP lane. Every HTTP test runs through both."""
    return LANES[request.param]


@pytest.fixture
def open_engine(tmp_path):
    """Loads a graph, with an optional model.yaml, and closes it after the test."""
    from jitney_runtime.config.options import Options
    from jitney_runtime.loading.load import load
    from jitney_runtime.repository.catalog import find_sources

    engines = []

    def open_one(graph, config=None, device="cpu", **options):
        folder = save(tmp_path / f"model{len(list(tmp_path.iterdir()))}", graph, config)
        engines.append(load(find_sources([folder])[0], Options(device=device, **{"threads": 1} | options)))
        return engines[-1]

    yield open_one
    for engine in engines:
        engine.close()
