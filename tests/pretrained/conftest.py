import hashlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.outside import ROOT

REQUIREMENTS = Path(__file__).with_name("requirements.txt")
SCRIPT = Path(__file__).with_name("prepare.py")
BUILD = ROOT / "build" / "pretrained"


@pytest.fixture(scope="session")
def prepared():
    """The folder that prepare.py fills. It is kept until the script or its requirements change."""
    folder = BUILD / hashlib.sha256(SCRIPT.read_bytes() + REQUIREMENTS.read_bytes()).hexdigest()[:12]
    if not (folder / "reference.json").exists():  # written last
        python = BUILD / "venv" / "bin" / "python"
        subprocess.run([sys.executable, "-m", "venv", BUILD / "venv"], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--requirement", REQUIREMENTS], check=True)
        subprocess.run([python, SCRIPT, folder], check=True)
    return folder


@pytest.fixture(scope="session")
def reference(prepared):
    return json.loads((prepared / "reference.json").read_text())
