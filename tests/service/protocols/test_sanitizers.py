"""The compiled JSON reader under AddressSanitizer and UndefinedBehaviorSanitizer."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
OVERRUN = """
import numpy as np
from jitney.protocols import templates
parts = np.array([0, 0, 1, 0, 64, 0, 64, 0]).tobytes()
templates._read_bodies(bytes(64), np.int64(64).tobytes(), 1, parts, 1, b"", b"", bytes(8), bytes(8))
"""


def sanitized(*arguments):
    command = [sys.executable, "-m", "tests.support.sanitized", *arguments]
    return subprocess.run(command, cwd=HERE.parents[2], capture_output=True, text=True)


def test_its_tests_pass():
    files = HERE / "test_templates.py", HERE / "json_text/test_json_floats.py", HERE / "tabular/test_tables.py"
    result = sanitized("pytest", "-qs", *files, "-k", "that_fits or cut_short or declined or claim or midpoint and 19")
    assert result.returncode == 0, result.stdout + result.stderr


def test_an_overrun_is_caught():
    assert "heap-buffer-overflow" in sanitized("timeit", "-n1", "-r1", OVERRUN).stderr
