"""A venv for each peer, as their dependencies clash with jitney's."""

import subprocess
import sys
from pathlib import Path

import onnxruntime

from benchmarks.paths import BUILD

REQUIREMENTS = {
    "mosec": ["mosec==0.9.8", "numpy==2.4.6", "orjson==3.13.0"],
    "triton": ["nvidia-pytriton==0.7.0", "numpy==1.26.4"],
}


def peer_python(peer: str) -> Path:
    """The peer's interpreter, set up on first use and again when a version changes."""
    requirements = [*REQUIREMENTS[peer], f"onnxruntime=={onnxruntime.__version__}"]
    folder = BUILD / peer
    python, installed = folder / "bin" / "python", folder / "installed.txt"
    if not installed.exists() or installed.read_text().split() != requirements:
        print(f"installing {' '.join(requirements)}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True)
        installed.write_text("\n".join(requirements))
    return python
