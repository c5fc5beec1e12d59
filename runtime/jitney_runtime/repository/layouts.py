"""Finds the models that a path holds: a file, a model folder or a repository."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from jitney_runtime.config.overrides import Overrides
from jitney_runtime.config.spec import Stated, read_settings
from jitney_runtime.core.code import NEEDS_THE_FLAG
from jitney_runtime.core.errors import LoadError, NoModelError
from jitney_runtime.repository.listings import Listing, list_only_version, list_versions, listing_of
from jitney_runtime.sources.foreign import advice
from jitney_runtime.sources.source import (
    HANDLER_FILE,
    SETTINGS_FILES,
    SIDE_FILES,
    Source,
    entries,
    is_code,
    is_variant,
    is_version,
)


def find_listings(
    path: Path, is_repository: bool = False, overrides: Overrides = (), allow_code: bool = False
) -> list[Listing]:
    """Raises LoadError if the path itself is at fault. A fault in one of its models goes in that model's listing."""
    try:
        return [with_checked_name(each) for each in _listings_at(path, is_repository, overrides, allow_code)]
    except OSError as error:
        raise LoadError(_unreadable(error)) from error


def skipped_code(path: Path, listings: Iterable[Listing]) -> list[str]:
    """Words for each folder of code, at `path` or just below it, that is none of these models."""
    listed = {each.wanted[0].folder or each.wanted[0].path for each in listings}
    notes = []
    for folder in [path, *entries(path)] if path.is_dir() and path not in listed else ():
        with suppress(OSError):
            if folder not in listed and not is_version(folder.name) and folder.is_dir() and _code_files(folder):
                notes.append(_only_code(folder))
    return notes


def with_checked_name(listing: Listing) -> Listing:
    # /v2/models/stats is a route of its own.
    if listing.name.isprintable() and listing.name != "stats":
        return listing
    name = listing.name if listing.name.isprintable() else ascii(listing.name)
    problem = f"a model cannot be named {name}; rename its file or folder"
    return listing_of(replace(listing.wanted[0], name=name, problem=problem))


def _listings_at(path: Path, is_repository: bool, overrides: Overrides, allow_code: bool) -> list[Listing]:
    if not path.exists():
        raise LoadError(f"{path} does not exist; give a .onnx file, a model folder or a folder of those")
    if not path.is_dir():
        if path.name.lower() == HANDLER_FILE:
            return _listings_at(path.parent, False, overrides, allow_code)
        folder = path.parent.parent if _is_hub_layout(path.parent.parent, path.parent) else path.parent
        if not _is_onnx(path) and (way_out := advice(path)):
            raise LoadError(way_out)
        own_folder = folder if is_variant(path.name) else None
        return [list_only_version(Source(path.stem, "1", path, own_folder, overrides=overrides))]
    path = path.resolve() if path.name == ".." else path
    if not is_repository and _is_model_folder(path, allow_code):
        return [_model_folder(path, overrides, allow_code)]
    if listings := list(filter(None, (_entry_of_repository(entry, overrides, allow_code) for entry in entries(path)))):
        return listings
    if _holds(path, SETTINGS_FILES):
        return [_model_folder(path, overrides, allow_code)]
    if skipped := skipped_code(path, []):
        raise NoModelError(f"{path} holds no model that can be served: {skipped[0]}")
    if way_out := next(filter(None, map(advice, [path, *entries(path)])), None):
        raise LoadError(way_out)
    raise NoModelError(f"{path} holds no model: expected model.onnx, <version>/model.onnx, or .onnx files")


def _is_model_folder(path: Path, allow_code: bool) -> bool:
    if _holds(path, ("config.pbtxt",)) or (allow_code and _code_files(path)):
        return True
    return bool(_model_files(path, _holds(path, SIDE_FILES)))


def _entry_of_repository(entry: Path, overrides: Overrides, allow_code: bool) -> Listing | None:
    if not entry.is_dir():
        return list_only_version(Source(entry.stem, "1", entry, overrides=overrides)) if _is_onnx(entry) else None
    try:
        if _model_files(entry, any_name=True) or _holds(entry, SETTINGS_FILES):
            return _model_folder(entry, overrides, allow_code)
        # Without the flag, a handler is passed over, and a model for one of Triton's backends fails.
        if any(allow_code or each.name.lower() != HANDLER_FILE for each in _code_files(entry).values()):
            return _model_folder(entry, overrides, allow_code)
        # Triton's layout with no config.pbtxt, for another backend.
        problem = next(filter(None, map(_not_onnx, _version_folders(entry))), None)
    except OSError as error:
        problem = _unreadable(error)
    return listing_of(Source(entry.name, "1", entry, problem=problem)) if problem else None


def _not_onnx(version: Path) -> str | None:
    models = [entry for entry in entries(version) if entry.stem == "model" and not _is_onnx(entry)]
    return advice(models[0]) or f"{models[0]} is not ONNX, and jitney runs only ONNX models" if models else None


def _only_code(folder: Path) -> str:
    return f"{folder} holds Python code, and {NEEDS_THE_FLAG}"


def _model_folder(folder: Path, overrides: Overrides, allow_code: bool) -> Listing:
    versions = [each.name for each in _version_folders(folder)] or ["1"]
    whole = Source(folder.name, max(versions, key=int), folder, folder, overrides=overrides)
    try:
        settings = read_settings(whole)
        file_name = settings.triton and settings.triton.default_model_filename
        paths = _model_files(folder, any_name=not file_name, file_name=file_name or "model.onnx")
        paths = _with_code(folder, paths, settings, allow_code)
        if not paths and not settings.config.pipeline:
            raise LoadError(f"{folder} holds no {file_name or 'ONNX'} file, and describes no pipeline")
        if folder in paths.values():
            raise LoadError(f"{folder} holds {len(_onnx_files(folder))} .onnx files; name the one to serve model.onnx")
        return list_versions(whole, paths or dict.fromkeys(versions, folder), settings)
    except LoadError as error:
        return listing_of(replace(whole, problem=str(error)))


def _with_code(folder: Path, graphs: dict[str, Path], settings: Stated, allow_code: bool) -> dict[str, Path]:
    """Adds the versions that are code alone."""
    triton = settings.triton
    if settings.config.pipeline:
        return graphs
    if triton and triton.backend.lower() == "python":
        name = triton.default_model_filename or "model.py"
        graphs = {}
        code = {each.name: each / name for each in _version_folders(folder) if (each / name).is_file()}
        if not code:
            raise LoadError(f"{folder} holds no <version>/{name}, which Triton's Python backend needs")
    elif graphs and not (allow_code and _version_folders(folder)):
        return graphs
    else:
        code = _code_files(folder)
    if graphs:  # a handler beside the versions is for each of them
        code = {version: path for version, path in code.items() if path.parent != folder and path.name != "model.py"}
    if code and not allow_code:
        raise LoadError(_only_code(folder))
    return code | graphs


def _code_files(folder: Path) -> dict[str, Path]:
    """By version: a handler, or a model of Triton's Python backend."""

    def among(place: Path, names: tuple[str, ...]) -> Path | None:
        found = {entry.name.lower(): entry for entry in entries(place) if is_code(entry.name) and entry.is_file()}
        return next((found[name] for name in names if name in found), None)

    shared = among(folder, (HANDLER_FILE,))
    names = (HANDLER_FILE,) if shared else (HANDLER_FILE, "model.py")
    own = {each.name: path for each in _version_folders(folder) if (path := among(each, names))}
    return own or ({"1": shared} if shared else {})


def _model_files(folder: Path, any_name: bool, file_name: str = "model.onnx") -> dict[str, Path]:
    """By version. The folder itself stands for a choice among several files."""
    found = {each.name: _model_file(each, any_name, file_name) for each in _version_folders(folder)}
    if any(found.values()):
        return {version: path for version, path in found.items() if path}
    path = _model_file(folder, any_name, file_name)
    if path is None and _is_hub_layout(folder, folder / "onnx") and (folder / "onnx").is_dir():
        path = _model_file(folder / "onnx", False, file_name)
    return {"1": path or folder} if path or (any_name and _onnx_files(folder)) else {}


def _model_file(folder: Path, any_name: bool, file_name: str) -> Path | None:
    for entry in entries(folder):
        if entry.name.lower() == file_name.lower():
            if not entry.is_dir():
                return entry
            # Triton's layout lets a version's model.onnx be a folder, for a model with external weights.
            return _model_file(entry, any_name, "model.onnx") if is_version(folder.name) else None
    files = _onnx_files(folder) if any_name else []
    return files[0] if len(files) == 1 else None


def _onnx_files(folder: Path) -> list[Path]:
    return [entry for entry in entries(folder) if _is_onnx(entry) and not entry.is_dir()]


def _version_folders(folder: Path) -> list[Path]:
    return [entry for entry in entries(folder) if is_version(entry.name) and entry.is_dir()]


def _holds(folder: Path, names: tuple[str, ...]) -> bool:
    return any(entry.name.lower() in names for entry in entries(folder))


def _is_hub_layout(folder: Path, inner: Path) -> bool:
    """Hugging Face repositories keep their ONNX files in onnx/, below config.json."""
    return inner.name == "onnx" and (folder / "config.json").is_file()


def _is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def _unreadable(error: OSError) -> str:
    return f"cannot read {error.filename}: {error.strerror}"
