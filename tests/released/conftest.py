import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import pytest

from .helpers import serving_every_model


@pytest.fixture(scope="session")
def released_server(tmp_path_factory):
    with serving_every_model(tmp_path_factory.mktemp("released")) as server:
        yield server
