"""Finds the models that a path holds: a file, a model folder or a repository."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from jitney_runtime.errors import LoadError, quote
from jitney_runtime.repository import hub

_SIDE_FILES = ("model.yaml", "model.yml", "labels.txt", "config.pbtxt", "config.json", "tokenizer.json")


@dataclass(frozen=True)
class Source:
    name: str
    version: str
    path: Path  # the .onnx file, or the model's folder if it has none
    folder: Path | None = None  # where model.yaml and labels.txt would be
    problem: str | None = None  # why it cannot be loaded, if that is already known
    hub_address: str | None = None  # where to download it from; `path` is not known until then

    def side_file(self, *names: str) -> Path | None:
        found = [entry for entry in _entries(self.folder) if entry.name.lower() in names] if self.folder else []
        if len(found) > 1:
            raise LoadError(f"{self.folder} holds both {found[0].name} and {found[1].name}; keep one")
        return found[0] if found else None

    def read_json(self, name: str) -> Any:
        """A JSON file in the model's folder, or None if there is none."""
        if self.folder is None or not (self.folder / name).is_file():
            return None
        try:
            return json.loads((self.folder / name).read_bytes())
        except (OSError, ValueError) as error:
            raise LoadError(f"cannot read {self.folder / name}: {error}") from error


def find_sources(paths: Iterable[str | Path]) -> list[Source]:
    sources: dict[str, Source] = {}
    for path in paths:
        try:
            found = [_on_hub(str(path))] if hub.is_address(path) else _sources_at(Path(path).expanduser().absolute())
        except OSError as error:
            raise LoadError(f"cannot read {error.filename}: {error.strerror}") from error
        for source in map(_checked_name, found):
            if (other := sources.setdefault(source.name, source)) != source:
                raise LoadError(f"two models are named {quote(source.name)}: {other.path} and {source.path}")
    return list(sources.values())


def downloaded(source: Source) -> Source:
    if source.hub_address is None:
        return source
    folder, path = hub.download(source.hub_address)
    return replace(source, path=path, folder=folder)


def _on_hub(address: str) -> Source:
    return Source(hub.parse(address).name, "1", Path(address), hub_address=address)


def _checked_name(source: Source) -> Source:
    # /v2/models/stats is a route of its own.
    if source.name.isprintable() and source.name != "stats":
        return source
    name = source.name if source.name.isprintable() else ascii(source.name)
    return replace(source, name=name, problem=f"a model cannot be named {name}; rename its file or folder")


def _sources_at(path: Path) -> list[Source]:
    if not path.exists():
        raise LoadError(f"{path} does not exist; give a .onnx file, a model folder or a folder of those")
    if not path.is_dir():
        # model.onnx, or a variant such as model_fp16.onnx, belongs to its folder. Any other file stands alone.
        folder = path.parent.parent if _is_hub_layout(path.parent.parent, path.parent) else path.parent
        return [Source(path.stem, "1", path, folder if re.match(r"model\b|model_", path.name) else None)]
    has_side_files = any(entry.name.lower() in _SIDE_FILES for entry in _entries(path))
    if source := _model_folder(path.resolve() if path.name == ".." else path, any_file_name=has_side_files):
        return [source]
    sources = [
        source for entry in _entries(path) if (source := _entry_of_repository(entry)) and entry.name != "lost+found"
    ]
    sources = sources or list(filter(None, [_pipeline_folder(path)]))
    if not sources:
        raise LoadError(f"{path} holds no model: expected model.onnx, <version>/model.onnx, or .onnx files")
    return sources


def _entry_of_repository(entry: Path) -> Source | None:
    if not entry.is_dir():
        return Source(entry.stem, "1", entry) if _is_onnx(entry) else None
    try:
        return _model_folder(entry, any_file_name=True) or _pipeline_folder(entry)
    except OSError as error:
        return Source(entry.name, "1", entry, problem=f"cannot read {error.filename}: {error.strerror}")


def _model_folder(folder: Path, any_file_name: bool) -> Source | None:
    for version in _versions(folder):
        # Triton's layout lets model.onnx be a folder, for a model with external weights.
        for path in (version / "model.onnx", version / "model.onnx" / "model.onnx"):
            if path.is_file():
                return Source(folder.name, version.name, path, folder)
    files = [entry for entry in _entries(folder) if _is_onnx(entry) and not entry.is_dir()]
    for file in files:
        if file.name.lower() == "model.onnx" or (any_file_name and len(files) == 1):
            return Source(folder.name, "1", file, folder)
    if _is_hub_layout(folder, folder / "onnx") and (folder / "onnx" / "model.onnx").is_file():
        return Source(folder.name, "1", folder / "onnx" / "model.onnx", folder)
    if any_file_name and files:
        problem = f"{folder} holds {len(files)} .onnx files; name the one to serve model.onnx"
        return Source(folder.name, "1", folder, problem=problem)
    return None


def _pipeline_folder(folder: Path) -> Source | None:
    has_settings = any(entry.name.lower() in ("model.yaml", "model.yml", "config.pbtxt") for entry in _entries(folder))
    version = next((each.name for each in _versions(folder)), "1")
    return Source(folder.name, version, folder, folder) if has_settings else None


def _versions(folder: Path) -> list[Path]:
    """Highest first."""
    found = [entry for entry in _entries(folder) if entry.is_dir() and re.fullmatch("[1-9][0-9]*", entry.name)]
    return sorted(found, key=lambda entry: int(entry.name), reverse=True)


def _is_hub_layout(folder: Path, inner: Path) -> bool:
    """Hugging Face repositories keep their ONNX files in onnx/, below config.json."""
    return inner.name == "onnx" and (folder / "config.json").is_file()


def _is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def _entries(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
