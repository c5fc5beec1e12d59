import shutil
import subprocess
import sys

import pytest

from tests.support.outside import ROOT, tool


def _clone_into(folder):
    subprocess.run([tool("git"), "clone", "--quiet", ROOT, folder / "clone"], check=True)
    return folder / "clone"


@pytest.fixture
def clone(tmp_path):
    return _clone_into(tmp_path)


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """Of what is committed. Its checkout is gone, so nothing can lean on it."""
    folder = tmp_path_factory.mktemp("wheel")
    checkout = _clone_into(folder)
    command = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder, checkout]
    subprocess.run(command, check=True)
    shutil.rmtree(checkout)
    (built,) = folder.glob("*.whl")
    return built
