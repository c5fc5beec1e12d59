"""A model's sessions on one GPU, its task's among them, hold one set of weights."""

import pytest

from tests.gpu.memory import held
from tests.gpu.models import RUNNERS
from tests.support.heavy import HEAVY, NARROW, WEIGHT_BYTES, WIDE, load_and_use


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("heavy")


@pytest.fixture(scope="module")
def server(serve, folder):
    with serve(folder, "--admin-key", "admin") as started:
        yield started


@pytest.mark.parametrize("runner", ["plain", "graphs"])
@pytest.mark.parametrize("kind", HEAVY)
def test_device_memory_grows_by_one_copy(server, folder, kind, runner):
    def growth(width):
        before = held(server)[0]
        load_and_use(server, folder, kind, width, RUNNERS[runner])
        return held(server)[0] - before

    # A narrow twin has the same buffers.
    copies = (growth(WIDE) - growth(NARROW)) / WEIGHT_BYTES
    print(f"{kind}, {runner}: {copies:.2f} copies")
    assert 0.8 < copies < 1.5
