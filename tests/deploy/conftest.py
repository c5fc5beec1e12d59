import os
import shutil

import pytest

from tests.deploy.images import Builder
from tests.support.outside import missing


@pytest.fixture(scope="session")
def builder(tmp_path_factory):
    if os.geteuid() != 0:
        missing("building the image needs root")
    folder = tmp_path_factory.mktemp("images")
    try:
        builder = Builder(folder)
        builder.make_base()
        yield builder
    finally:
        shutil.rmtree(folder)  # gigabytes, which pytest would keep


@pytest.fixture(scope="session")
def image(builder):
    return builder.build("cpu")


@pytest.fixture
def shared_folder(tmp_path):
    """One that a container's user may read."""
    tmp_path.chmod(0o755)
    return tmp_path
