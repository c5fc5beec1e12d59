"""A venv for each peer, as their dependencies clash with jitney's."""

import subprocess
import sys
from pathlib import Path

import onnxruntime

from benchmarks.paths import BUILD
from jitney.convert.environments import find_uv

REQUIREMENTS = {
    "mosec": ["mosec==0.9.8", "numpy==2.4.6", "orjson==3.13.0"],
    "triton": ["nvidia-pytriton==0.7.0", "numpy==1.26.4"],
    "mlserver": ["mlserver==1.7.1", "mlserver-sklearn==1.7.1", "scikit-learn==1.9.1", "pandas==2.3.3"],
    "fastembed": ["fastembed==0.10.0"],
    "infinity": ["infinity-emb[server,optimum]==0.0.78", "optimum==2.1.0", "transformers==4.57.6", "torch==2.13.0"],
}


def peer_python(peer: str) -> Path:
    """The peer's interpreter, set up on first use and again when a version changes."""
    requirements = list(REQUIREMENTS[peer])
    if peer != "mlserver":
        requirements.append(f"onnxruntime=={onnxruntime.__version__}")
    folder = BUILD / peer
    python, installed = folder / "bin" / "python", folder / "installed.txt"
    if not installed.exists() or installed.read_text().split() != requirements:
        print(f"installing {' '.join(requirements)}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        # pip finds no versions of MLServer's dependencies that go together.
        install = (
            [find_uv(), "pip", "install", f"--python={python}"]
            if peer == "mlserver"
            else [str(python), "-m", "pip", "install"]
        )
        subprocess.run([*install, "--quiet", *requirements], check=True)
        installed.write_text("\n".join(requirements))
    return python
