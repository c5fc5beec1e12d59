"""Runs a model's exporter in its framework's environment. `exporters/job.py` is the other side."""

import os
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from jitney.convert import ConvertError
from jitney.convert.environments import find_python, requirements
from jitney_runtime.core.errors import shorten
from jitney_runtime.sources.foreign import Foreign, Format

# Each format's environment, and its module in `exporters`.
EXPORTERS = {
    Format.PADDLE_3: ("paddle-3", "from_paddle"),
    Format.PADDLE_2: ("paddle-2", "from_paddle"),
    Format.PADDLE_FOLDER: ("paddle-2", "from_paddle"),
    Format.KERAS: ("keras", "from_keras"),
    Format.PICKLE: ("scikit-learn", "from_sklearn"),
    Format.XGBOOST: ("scikit-learn", "from_xgboost"),
    Format.LIGHTGBM: ("scikit-learn", "from_lightgbm"),
    Format.SKOPS: ("skops", "from_skops"),
    Format.MLFLOW: ("skops", "from_mlflow"),
    Format.TORCH_EXPORT: ("torch", "from_torch"),
    Format.TRANSFORMERS: ("transformers", "from_transformers"),
}
# Each framework runs on the CPU, and fetches and reports nothing.
SETTINGS = {
    "CUDA_VISIBLE_DEVICES": "",
    "KERAS_BACKEND": "tensorflow",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
}
SHOWN_LOG_LINES = 15


def export(
    model: Foreign, workspace: Path, examples: Sequence[Path], packages: Sequence[str], say: Callable[[str], None]
) -> None:
    """Fills `workspace` with model/, the folder to serve, and cases/, the source's answers."""
    status = _run(model, workspace, examples, packages, say)
    # A pickle shows the version of one library at a time.
    needs, asked = workspace / "needs.txt", list[str]()
    while status and needs.exists() and (new := needs.read_text("utf-8").splitlines()[len(asked) :]):
        say(f"It was saved with {', '.join(new)}.")
        asked += new
        status = _run(model, workspace, examples, [*asked, *packages], say)
    if status or not (workspace / "model" / "model.onnx").is_file():
        raise ConvertError(f"cannot convert {model.path}: {_reason(workspace, status)}")


def _run(
    model: Foreign, workspace: Path, examples: Sequence[Path], packages: Sequence[str], say: Callable[[str], None]
) -> int:
    environment, module = EXPORTERS[model.format]
    say(f"Converting with {', '.join(each for each in requirements(environment, packages) if '=' in each)}.")
    python = find_python(environment, packages)
    paths = [path.absolute() for path in (model.path, workspace, *examples)]
    search_path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    (workspace / "error.txt").unlink(missing_ok=True)
    with (workspace / "log.txt").open("wb") as log:
        return subprocess.run(
            [python, "-P", "-m", f"exporters.{module}", *paths],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=os.environ | SETTINGS | {"PYTHONPATH": search_path},
        ).returncode


def _reason(workspace: Path, status: int) -> str:
    if (workspace / "error.txt").exists():
        return (workspace / "error.txt").read_text("utf-8")
    lines = (workspace / "log.txt").read_text("utf-8", errors="replace").strip().splitlines()[-SHOWN_LOG_LINES:]
    ending = f"was ended by signal {-status}" if status < 0 else "failed"
    return "\n  ".join([f"the converter {ending}. Its last words were:", *(shorten(line, 400) for line in lines)])
