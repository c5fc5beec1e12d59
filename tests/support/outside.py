"""Other people's files and tools."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DATA = Path(os.environ.get("JITNEY_TEST_DATA", ROOT.parent / "shared" / "data"))


def data(name):
    """Models and cases that are not ours to ship."""
    if not (DATA / name).exists():
        pytest.skip(f"{name} is not under JITNEY_TEST_DATA")
    return DATA / name


def tool(name):
    """A program on PATH. In CI a missing one fails."""
    found = shutil.which(name)
    if found is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return found
