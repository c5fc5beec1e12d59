"""Environments with a framework and its converter. uv builds each once, and keeps it in its cache."""

import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from jitney.convert import ConvertError
from jitney_runtime.core.errors import quote

# Paddle's converters have no wheels for anything later.
NEWEST_PYTHON = (3, 12)

_TENSORFLOW = "tensorflow-cpu" if platform.machine() == "x86_64" else "tensorflow"
# The full build brings hundreds of megabytes for GPUs. macOS has only one build, without them.
_XGBOOST = "xgboost" if sys.platform == "darwin" else "xgboost-cpu"
_TABLES = (
    *("scikit-learn==1.9.1", "skl2onnx==1.20.0", f"{_XGBOOST}==3.2.0", "lightgbm==4.7.0"),
    *("pandas", "pyarrow", "onnxruntime", "cloudpickle"),
)
_TORCH = ("torch==2.13.0", "onnx==1.24.0", "onnxscript==0.7.2")
PINS = {
    "paddle-3": ("paddlepaddle==3.3.1", "paddle2onnx==2.1.0", "onnx==1.17.0", "packaging", "setuptools"),
    "paddle-2": ("paddlepaddle==2.6.2", "paddle2onnx==1.3.1", "onnx==1.17.0", "setuptools"),
    "keras": ("keras==3.16.*", "tf2onnx==1.17.*", f"{_TENSORFLOW}==2.22.*"),
    "scikit-learn": _TABLES,
    "skops": (*_TABLES, "skops==0.16.0", "pyyaml"),
    "torch": _TORCH,
    # An older Transformers, asked for with --with, needs an older Sentence Transformers.
    "transformers": (*_TORCH, "transformers==5.27.1", "sentence-transformers<=6.3.0", "sentencepiece", "pillow"),
}
# A package before that version fails beside today's version of the other, and does not say so to an installer.
_COMPANIONS = (
    ("xgboost", (2, 1, 4), "scikit-learn==1.5.2"),
    ("scikit-learn", (1, 4, 2), "numpy<2"),
)


def find_uv() -> str:
    try:
        import uv

        return uv.find_uv_bin()
    except (ImportError, FileNotFoundError):
        if found := shutil.which("uv"):
            return found
    raise ConvertError("convert needs uv, to install each framework apart from jitney; run: pip install uv")


def requirements(environment: str, packages: Sequence[str]) -> list[str]:
    """One of `packages` takes the place of an earlier requirement with the same name."""
    for package in packages:
        if not package.strip() or package.lstrip().startswith("-"):
            raise ConvertError(f"--with {quote(package)} should be a requirement, such as pandas or pandas==2.2.3")
    chosen = {_name(each): each for each in packages}
    for name, fixed_in, companion in _COMPANIONS:
        version = re.search(r"==\s*(\d+(\.\d+)*)$", chosen.get(name, ""))
        if version and tuple(map(int, version[1].split("."))) < fixed_in:
            chosen.setdefault(_name(companion), companion)
    return list(({_name(each): each for each in PINS[environment]} | chosen).values())


def find_python(environment: str, packages: Sequence[str] = ()) -> Path:
    """The environment's interpreter. uv shows its own progress and errors while it installs."""
    python = sys.executable if sys.version_info[:2] <= NEWEST_PYTHON else ".".join(map(str, NEWEST_PYTHON))
    wanted = requirements(environment, packages)
    command = [find_uv(), "tool", "run", "--isolated", f"--python={python}", *(f"--with={each}" for each in wanted)]
    asked = subprocess.run(
        [*command, "python", "-I", "-c", "import sys; print(sys.executable)"], stdout=subprocess.PIPE, text=True
    )
    if asked.returncode:
        raise ConvertError(f"uv could not install {', '.join(wanted)}; its reason is above")
    return Path(asked.stdout.removesuffix("\n"))


def _name(requirement: str) -> str:
    """A path or an address stands for itself."""
    named = re.match(r"\s*(\w[\w.-]*)\s*($|[\[<>=!~;@])", requirement)
    name = re.sub(r"[-_.]+", "-", named[1]).lower() if named else requirement
    return "xgboost" if name == "xgboost-cpu" else name  # two builds of one module
