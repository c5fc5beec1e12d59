"""Follows docs/tutorial.md as its reader would, but on a free port."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.docs import check_output, steps, text_of
from tests.support.outside import ROOT


def section(heading):
    (text,) = re.findall(rf"^## {heading}\n(.*?)^## ", text_of("docs/tutorial.md"), re.DOTALL | re.MULTILINE)
    return text


def commands_of(heading):
    """Each with any here-document that it has."""
    scripts = "".join(script for script, _ in steps(section(heading)))
    return re.findall(r".*<<'END'\n(?s:.*?)^END\n|.+\n", scripts, re.MULTILINE)


def make_folder(parent):
    """The reader's, whose parent has the chart as a clone does."""
    (parent / "helm").symlink_to(ROOT / "helm")
    (parent / "tutorial").mkdir()
    return parent / "tutorial"


def run_script(script, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "JITNEY_DEVICE": "cpu"}
    result = subprocess.run(["bash", "-e", "-c", script], cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, f"{script}\n{result.stdout}\n{result.stderr}"
    return result.stdout


def follow(heading, folder, address="localhost:8000"):
    for script, shown in steps(section(heading)):
        check_output(shown, run_script(script.replace("localhost:8000", address), folder))
