"""Where one version of a model is, and the files that describe it."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from jitney_runtime.core.errors import LoadError

YAML_FILES = ("model.yaml", "model.yml")
SETTINGS_FILES = (*YAML_FILES, "config.pbtxt")
# Sentence Transformers reads the first of these that exists.
SENTENCE_FILES = tuple(
    f"sentence_{family}_config.json"
    for family in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
)
SIDE_FILES = (
    *SETTINGS_FILES,
    "labels.txt",
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "chat_template.jinja",
    "modules.json",
    "config_sentence_transformers.json",
    *SENTENCE_FILES,
    "1_Pooling/config.json",
)
HANDLER_FILE = "handler.py"
# Of folders of Python modules. It also ends a loop of links.
DEEPEST_PACKAGE = 8
SIDE_FOLDERS = ("1_Pooling", "samples", "warmup")
_MODULE_FILES = {
    "Transformer": ("tokenizer.json", "tokenizer_config.json", *SENTENCE_FILES),
    **dict.fromkeys(("Dense", "LayerNorm"), ("model.safetensors",)),
}

# Is given a file's name and where it is, and gives the files that it names, such as weights, relative to itself.
NamedFiles = Callable[[str, Path], Iterable[str]]

is_version = re.compile("[1-9][0-9]{0,17}").fullmatch
# model.onnx, or a variant such as model_fp16.onnx, belongs to its folder. Any other file stands alone.
is_variant = re.compile(r"model\b|model_").match


@dataclass(frozen=True)
class Source:
    name: str
    version: str
    path: Path  # the .onnx file, else the .py file, else the model's folder
    folder: Path | None = None  # where model.yaml and labels.txt would be
    problem: str | None = None  # why it cannot be loaded, if that is already known
    address: str | None = None  # the hf:// or s3:// address that it comes from
    overrides: tuple[str, ...] = ()  # from --set

    @property
    def folders(self) -> list[Path]:
        """A file in the version's own folder takes the place of the model's."""
        if self.folder is None:
            return []
        own = self.folder / self.version
        return [own, self.folder] if self.path.is_relative_to(own) else [self.folder]

    @property
    def code_file(self) -> Path | None:
        return self.path if is_code(self.path.name) and not self.path.is_dir() else self.side_file(HANDLER_FILE)

    @property
    def code_folders(self) -> list[Path]:
        """Where its code's imports are looked for."""
        return self.folders if self.code_file else []

    def code_files(self) -> list[Path]:
        return [path for folder in self.code_folders for path in _modules_in(folder, DEEPEST_PACKAGE)]

    def side_file(self, *names: str) -> Path | None:
        for folder in self.folders:
            found = [entry for entry in entries(folder) if entry.name.lower() in names]
            if len(found) > 1:
                raise LoadError(f"{folder} holds both {found[0].name} and {found[1].name}; keep one")
            if found:
                if trail := _trail.get():
                    trail.files.add(found[0])
                return found[0]
        return None

    def find(self, name: str | PurePosixPath) -> Path | None:
        """A file in the model's folder or below it: by this very name, or else in any letter case."""
        for folder in self.folders:
            if (folder / name).is_file():
                return folder / name
            found = [folder]
            for part in PurePosixPath(str(name).lower()).parts:
                found = [each for at in found if at.is_dir() for each in entries(at) if each.name.lower() == part]
            if len(found) > 1:
                first, second = (each.relative_to(folder) for each in found[:2])
                raise LoadError(f"{folder} holds both {first} and {second}; keep one")
            if found:
                return found[0]
        return None

    def read_json(self, name: str) -> Any:
        """A JSON file that describes the model, or None if there is none."""
        path = self.find(name)
        try:
            return path and json.loads(path.read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise LoadError(f"cannot read {path}: {error}") from error

    def files(self) -> list[Path]:
        """What a load may read, but for the files that the graph or config.pbtxt name."""
        found = [] if self.path == self.folder else [self.path]
        for folder in self.folders:
            for entry in entries(folder):
                if entry.name.lower() in SIDE_FILES:
                    found.append(entry)
                    found += filter(Path.is_file, (folder / name for name in module_files(entry.name, entry)))
                elif entry.name.lower() in map(str.lower, SIDE_FOLDERS):
                    with suppress(OSError):
                        found += entries(entry)
        with suppress(LoadError):  # the load will report it
            found += self.code_files()
        return list(dict.fromkeys(found))


def _modules_in(folder: Path, depth: int) -> Iterator[Path]:
    for entry in entries(folder):
        if is_code(entry.name) and entry.is_file():
            yield entry
        elif depth and entry.name.isidentifier() and entry.name != "__pycache__" and entry.is_dir():
            with suppress(OSError):
                if not (entry / "pyvenv.cfg").exists():
                    yield from _modules_in(entry, depth - 1)


def module_files(name: str, path: Path) -> list[str]:
    """If `path` holds a modules.json: the files that its steps may have, in their own folders."""
    if name.lower() != "modules.json":
        return []
    names = []
    # If it cannot be read it names nothing, and its load will say why.
    with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
        for module in json.loads(path.read_bytes()):
            folder, kind = PurePosixPath(module["path"]), str(module["type"]).rpartition(".")[2]
            if folder.parts and not folder.is_absolute() and ".." not in folder.parts:
                names += [str(folder / each) for each in ("config.json", *_MODULE_FILES.get(kind, ()))]
    return names


def is_onnx(name: str) -> bool:
    return Path(name).suffix.lower() == ".onnx"


def is_code(name: str) -> bool:
    return name.lower().endswith(".py")


def entries(folder: Path) -> list[Path]:
    if trail := _trail.get():
        trail.folders.add(folder)
    names = sorted(os.listdir(folder))  # noqa: PTH208 (names sort faster than paths)
    return [folder / name for name in names if not name.startswith(".") and name != "lost+found"]


@dataclass
class Trail:
    """The folders that were listed, and the side files that were asked for."""

    folders: set[Path] = field(default_factory=set)
    files: set[Path] = field(default_factory=set)


_trail: ContextVar[Trail | None] = ContextVar("trail", default=None)


@contextmanager
def leaving_trail(trail: Trail) -> Iterator[Trail]:
    token = _trail.set(trail)
    try:
        yield trail
    finally:
        _trail.reset(token)


def read_lines(path: Path) -> list[str]:
    try:
        lines = path.read_text(encoding="utf-8-sig").removesuffix("\n").split("\n")
    except UnicodeDecodeError as error:
        raise LoadError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except OSError as error:
        raise LoadError(f"cannot read {path}: {error.strerror}") from error
    return [line.strip() for line in lines]


def read_label_lines(path: Path) -> list[str]:
    """labels.txt has one class name a line."""
    return list(filter(None, read_lines(path)))
