"""Finds the model that SOURCE names, and refuses what no converter could read before one is installed."""

import glob
import zipfile
from functools import partial
from pathlib import Path

import numpy as np

from jitney.convert import ConvertError
from jitney_runtime.core.errors import quote_all, shorten
from jitney_runtime.sources import hub
from jitney_runtime.sources.foreign import Foreign, Format, find_foreign, sibling
from jitney_runtime.sources.source import SIDE_FILES, module_files

READABLE = (
    "a Paddle inference model, a Keras .keras or .h5 file, a scikit-learn model in a pickle or a .skops file, "
    "an XGBoost or LightGBM model, an MLflow model folder, "
    "a torch.export .pt2 file, or a Transformers folder with config.json and its weights"
)
_TOKENIZER_FILES = ("vocab.*", "merges.txt", "*.model", "special_tokens_map.json", "added_tokens.json")
# In order of preference. A repository often has the same weights in several forms.
_WEIGHTS = (
    ("model.safetensors", "model.safetensors.index.json", "model-*.safetensors"),
    ("pytorch_model.bin", "pytorch_model.bin.index.json", "pytorch_model-*.bin"),
)


def find_model(source: str) -> Foreign:
    if hub.is_address(source):
        return _download(source)
    path = Path(source).expanduser()
    if not source or not path.exists():
        raise ConvertError(f"{source or 'SOURCE'} does not exist; give {READABLE}")
    found = find_foreign(path)
    if len(found) > 1:
        raise ConvertError(f"{path} holds several models ({quote_all(each.path.name for each in found)}); name one")
    if not found:
        if path.is_file():
            _check_file(path)
        is_onnx = path.suffix.lower() == ".onnx" or (path / "model.onnx").is_file()
        raise ConvertError(f"{path} is ONNX already; serve it as it is" if is_onnx else f"{path} is not {READABLE}")
    (model,) = found
    if model.dead_end:
        raise ConvertError(model.dead_end)
    for file in _needed_files(model):
        _check_file(file)
    return model


def check_example(path: Path) -> None:
    repair = "save the inputs by name with numpy.savez, and text as arrays of str"
    if path.is_file() and not zipfile.is_zipfile(path):
        raise ConvertError(f"--example {path} is not a .npz file; {repair}")
    try:
        with np.load(path, allow_pickle=False) as arrays:
            is_empty = not arrays or any(np.size(array) == 0 for array in arrays.values())
    except OSError as error:
        raise ConvertError(f"cannot read --example {path}: {error.strerror}") from error
    except (ValueError, zipfile.BadZipFile) as error:
        raise ConvertError(f"cannot read --example {path}: {error}; {repair}") from error
    if is_empty:
        raise ConvertError(f"--example {path} has no values for an input; {repair}")


def _needed_files(model: Foreign) -> list[Path]:
    if model.format in (Format.PADDLE_2, Format.PADDLE_3):
        return [model.path, sibling(model.path, ".pdiparams") or model.path.with_suffix(".pdiparams")]
    if model.format is Format.TRANSFORMERS:
        return next(filter(None, ([file for name in names for file in model.path.glob(name)] for names in _WEIGHTS)))
    if model.format is Format.MLFLOW:
        return [model.path / "MLmodel", *filter(Path.is_file, model.path.glob("model.*"))]
    return [model.path / "__model__" if model.format is Format.PADDLE_FOLDER else model.path]


def _check_file(path: Path) -> None:
    if not path.is_file():
        raise ConvertError(f"{path} is missing; the model needs it")
    with path.open("rb") as file:
        start = file.read(32)
    if not start:
        raise ConvertError(f"{path} is empty; copy or save the model again")
    if start.startswith(b"version https://git-lfs"):
        raise ConvertError(f"{path} is a Git LFS pointer, not the model; run `git lfs pull`")


def _download(address: str) -> Foreign:
    import huggingface_hub

    where = hub.parse(address)
    if where.file:
        raise ConvertError(f"{address} is ONNX already; serve it as it is")
    fetch = partial(huggingface_hub.snapshot_download, where.repository, revision=where.revision)
    for weights in _WEIGHTS:
        patterns = [*SIDE_FILES, *_TOKENIZER_FILES, *weights]
        try:
            folder = fetch(allow_patterns=patterns)
            if of_steps := module_files("modules.json", Path(folder, "modules.json")):
                pickled = [name.replace("model.safetensors", "pytorch_model.bin") for name in of_steps]
                fetch(allow_patterns=[*map(glob.escape, {*of_steps, *pickled})])
        except Exception as error:  # its errors come from several HTTP libraries, with no common base
            raise ConvertError(f"cannot download {address}: {shorten(' '.join(str(error).split()), 500)}") from error
        if Path(folder).is_dir() and (model := Foreign(Format.TRANSFORMERS, Path(folder))) in find_foreign(model.path):
            return model
    raise ConvertError(f"{address} is not a Transformers model: it needs config.json, and weights for PyTorch")
