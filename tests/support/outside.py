"""Other people's files and tools."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DATA = Path(os.environ.get("JITNEY_TEST_DATA", ROOT.parent / "shared" / "data"))


def missing(reason):
    """Skips the test. CI must have everything, so there it fails."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def data(name):
    """Models and cases that are not ours to ship."""
    if not (DATA / name).exists():
        missing(f"{name} is not under JITNEY_TEST_DATA")
    return DATA / name


def tool(name):
    """A program on PATH."""
    found = shutil.which(name)
    if found is None:
        missing(f"{name} is not installed")
    return found
