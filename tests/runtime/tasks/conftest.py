import pytest

from jitney_runtime.config.options import Options
from jitney_runtime.loading.load import load
from jitney_runtime.repository.catalog import find_sources
from tests.support.task_models import with_files


@pytest.fixture
def open_model(tmp_path):
    """Loads a graph with its side files, and gives a client for its routes."""
    from fastapi.testclient import TestClient

    from jitney.server.app import create_app

    def open_one(model, config=None, name="m", device="cpu", **files):
        folder = with_files(tmp_path / str(len(list(tmp_path.iterdir()))) / name, model, config, **files)
        return TestClient(create_app(folder, device=device))

    return open_one


@pytest.fixture
def load_engine(tmp_path):
    def load_one(model, config=None, **files):
        folder = with_files(tmp_path / str(len(list(tmp_path.iterdir()))), model, config, **files)
        return load(find_sources([folder])[0], Options(device="cpu", threads=1))

    return load_one


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param
