"""Recognises other frameworks' model files by their names and first bytes. Nothing in them is ever run."""

import enum
import re
import shlex
import zipfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath


class Format(enum.Enum):
    PADDLE_3 = "a Paddle 3 inference model"
    PADDLE_2 = "a Paddle 2 inference model"
    PADDLE_FOLDER = "a model in Paddle's old folder format"
    KERAS = "a Keras model"
    PICKLE = "a pickle, such as scikit-learn's models are saved in"
    SKOPS = "a skops file"
    XGBOOST = "an XGBoost model"
    LIGHTGBM = "a LightGBM model"
    MLFLOW = "an MLflow model"
    TORCH_EXPORT = "a torch.export program"
    TRANSFORMERS = "a Transformers model"
    CNTK = "a CNTK model"
    DEEPLEARNING4J = "a Deeplearning4j model"
    TORCH_CHECKPOINT = "a PyTorch checkpoint or TorchScript file"
    PADDLE_WEIGHTS = "a Paddle checkpoint"
    KERAS_WEIGHTS = "a Keras checkpoint"
    XGBOOST_DUMP = "a dump of XGBoost's trees"
    LIGHTGBM_DUMP = "a dump of LightGBM's trees"


# The formats that `jitney convert` cannot read.
WAYS_OUT = {
    Format.CNTK: (
        "Only CNTK can read it: there, run "
        'cntk.load_model(path).save("model.onnx", format=cntk.ModelFormat.ONNX), and serve model.onnx'
    ),
    Format.DEEPLEARNING4J: (
        "No converter reads that format. If it was imported from Keras, give the .h5 file to `jitney convert`; "
        "if from ONNX, serve that file"
    ),
    Format.TORCH_CHECKPOINT: (
        "Load it beside the model's code, run "
        'torch.export.save(torch.export.export(model.eval(), example), "model.pt2"), '
        "and give model.pt2 to `jitney convert`"
    ),
    Format.PADDLE_WEIGHTS: (
        "It has weights and no graph: load it beside the model's code, save that with paddle.jit.save, "
        "and give the result to `jitney convert`"
    ),
    Format.KERAS_WEIGHTS: (
        "It has weights and no graph: load it beside the model's code, run "
        'model.save("model.keras"), and give model.keras to `jitney convert`'
    ),
    Format.XGBOOST_DUMP: (
        "It lacks the objective and the base score, and XGBoost cannot read it back: "
        'run model.save_model("model.json"), and give model.json to `jitney convert`'
    ),
    Format.LIGHTGBM_DUMP: (
        'LightGBM cannot read it back: run booster.save_model("model.txt"), and give model.txt to `jitney convert`'
    ),
}
# Opening one of these can run any code that its author chose.
PICKLED = (Format.PICKLE, Format.TORCH_EXPORT, Format.MLFLOW)

_OF_TABLES = (Format.PICKLE, Format.SKOPS, Format.XGBOOST, Format.LIGHTGBM)
_PICKLE_PROTOCOLS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_PICKLE_SUFFIXES = {".pkl", ".pickle", ".joblib"}
_COMPRESSION_SUFFIXES = {".gz", ".bz2", ".xz", ".lzma", ".z"}
_CNTK_STARTS = ("BCN".encode("utf-16-le"), b"\x08\x01\x12")  # its first format, and its protobuf one
_TRANSFORMERS_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
# Boosters are saved under any name. The first bytes tell, after the mark and blanks that an editor may have added.
_BOOSTER_STARTS = (
    (
        Format.XGBOOST,
        rb'\{\s*("version"\s*:\s*\[[\d\s,]*\]\s*,\s*)?"learner"\s*:\s*\{\s*"(attr|feat|grad|learn|obj)',
    ),
    (Format.XGBOOST, rb"\{(L\0{7}|[iU])\x07learner"),  # UBJSON
    (Format.XGBOOST, rb"(binf)?.{136}.\0{7}[a-z:_-]+.\0{7}(gbtree|gblinear|dart)"),  # the binary format, until 3.0
    (Format.LIGHTGBM, rb"tree\s+version=v\d"),
    (Format.XGBOOST_DUMP, rb'booster\[0\]:\s+0:|\[\s*\{\s*"nodeid"'),
    (Format.LIGHTGBM_DUMP, rb'\{\s*"name"\s*:\s*"tree"\s*,\s*"version"'),
)
_USUAL_STEMS = ("model", "inference")


@dataclass(frozen=True)
class Foreign:
    format: Format
    path: Path  # the file with the graph, or the folder for a format that is one

    @property
    def folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    @property
    def owns_folder(self) -> bool:
        """Whether the files beside it describe it. As with ONNX files, one with a name of its own stands alone."""
        return self.path.is_dir() or self.path.name.lower().partition(".")[0] in _USUAL_STEMS

    @property
    def dead_end(self) -> str | None:
        """What to do in place of converting it, if it cannot be converted."""
        way_out = WAYS_OUT.get(self.format)
        return way_out and f"{self.path} is {self.format.value}. {way_out}"


def advice(path: Path) -> str | None:
    """What to tell someone who tried to serve `path`, if it is or holds another framework's model."""
    try:
        found = find_foreign(path)
    except OSError:
        return None
    if not found:
        return None
    model = found[0]
    name = model.folder.resolve().name if model.owns_folder else model.path.name.partition(".")[0]
    caution = " Opening it runs code, so convert it only if you trust it." if model.format in PICKLED else ""
    return model.dead_end or (
        f"{model.path} is {model.format.value}, not ONNX.{caution} Run: {convert_line(str(model.path), name)}"
    )


def convert_line(source: str, name: str) -> str:
    paths = [f"./{path}" if path.startswith("-") else path for path in (source, f"{name or 'model'}-onnx")]
    return shlex.join(["jitney", "convert", *paths])


def find_foreign(path: Path) -> list[Foreign]:
    """The model that `path` is or is a part of, else those among its files. Raises OSError."""
    if not path.is_dir():
        return list(filter(None, [_from_file(path)]))
    if (path / "__model__").is_file():
        return [Foreign(Format.PADDLE_FOLDER, path)]
    if (path / "MLmodel").is_file() and not (path / "model.onnx").is_file():
        return [Foreign(Format.MLFLOW, path)]
    if _is_transformers(path):
        return [Foreign(Format.TRANSFORMERS, path)]
    files = sorted(entry for entry in path.iterdir() if not entry.name.startswith("."))
    found = list(dict.fromkeys(filter(None, map(_from_file, files))))
    # Checkpoints and pickled odds and ends often lie beside the model itself.
    convertible = [each for each in found if not each.dead_end]
    networks = [each for each in convertible if each.format not in _OF_TABLES]
    # Beside a booster, though, a pickle is most often the pipeline that holds it.
    pickles = [each for each in convertible if each.format is Format.PICKLE]
    return networks or pickles or convertible or found


def sibling(path: Path, suffix: str) -> Path | None:
    """The file beside `path` with the same stem, and that suffix in either case."""
    return next(filter(Path.is_file, map(path.with_suffix, (suffix, suffix.upper()))), None)


def _from_file(path: Path) -> Foreign | None:
    if not path.is_file():
        return None
    if path.name == "__model__":
        return Foreign(Format.PADDLE_FOLDER, path.parent)
    if path.name == "MLmodel":
        return Foreign(Format.MLFLOW, path.parent)
    if path.name in ("config.json", *_TRANSFORMERS_WEIGHTS) and _is_transformers(path.parent):
        return Foreign(Format.TRANSFORMERS, path.parent)
    if path.suffix.lower() in (".json", ".pdmodel", ".pdiparams") and sibling(path, ".pdiparams"):
        for suffix, kind in ((".json", Format.PADDLE_3), (".pdmodel", Format.PADDLE_2)):
            if graph := sibling(path, suffix):
                return Foreign(kind, graph)
    found = _file_format(path)
    return found and Foreign(found, path)


def _is_transformers(folder: Path) -> bool:
    return (folder / "config.json").is_file() and any((folder / name).is_file() for name in _TRANSFORMERS_WEIGHTS)


def _file_format(path: Path) -> Format | None:
    with path.open("rb") as file:
        start = file.read(256)
    name = PurePosixPath(path.name.lower())
    suffix = name.with_suffix("").suffix if name.suffix in _COMPRESSION_SUFFIXES else name.suffix
    if start.startswith(b"PK") and (archived := _archive_format(path)):
        return archived
    for kind, pattern in _BOOSTER_STARTS:
        if re.match(rb"(\xef\xbb\xbf)?\s*(%b)" % pattern, start, re.DOTALL):
            return kind
    if suffix == ".skops":
        return Format.SKOPS
    if name.name.endswith(".weights.h5"):
        return Format.KERAS_WEIGHTS
    if suffix in (".keras", ".h5", ".hdf5"):
        return Format.KERAS
    if suffix == ".pt2":
        return Format.TORCH_EXPORT
    if suffix == ".pdmodel":
        return Format.PADDLE_2
    if suffix in (".pt", ".pth", ".ckpt"):
        return Format.TORCH_CHECKPOINT
    if suffix in (".pdparams", ".pdopt", ".pdiparams"):
        return Format.PADDLE_WEIGHTS
    if suffix in (".cntk", ".cmf", ".dnn") or (suffix == ".model" and start.startswith(_CNTK_STARTS)):
        return Format.CNTK
    if suffix in _PICKLE_SUFFIXES or start.startswith(_PICKLE_PROTOCOLS):
        return Format.PICKLE
    return None


def _archive_format(path: Path) -> Format | None:
    try:
        with zipfile.ZipFile(path) as archive:
            names = {PurePosixPath(name).name for name in archive.namelist()}
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return None
    if {"configuration.json", "coefficients.bin"} <= names:
        return Format.DEEPLEARNING4J
    if {"config.json", "model.weights.h5"} <= names:
        return Format.KERAS
    if "schema.json" in names and all(name.endswith((".npy", ".npz", ".bin")) for name in names - {"schema.json"}):
        return Format.SKOPS
    if names & {"archive_format", "serialized_exported_program.json"}:
        return Format.TORCH_EXPORT
    return Format.TORCH_CHECKPOINT if "data.pkl" in names else None
