"""Keeps a folder in the cache equal to a prefix of an object store. From there on it is served like any folder."""

import hashlib
import json
import shutil
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath

from jitney_runtime.core.errors import LoadError, LoadLaterError, quote
from jitney_runtime.sources.buckets import Bucket, Objects, Stored, endpoint
from jitney_runtime.sources.cache import REPAIR, locked, require_space
from jitney_runtime.sources.source import (
    HANDLER_FILE,
    SETTINGS_FILES,
    SIDE_FILES,
    SIDE_FOLDERS,
    NamedFiles,
    Source,
    is_code,
    is_onnx,
    is_variant,
    is_version,
    module_files,
)

SCHEMES = ("s3", "gs", "az")
WHOLE = ""  # the only part of a prefix that is one model

# Is given a folder of a model's settings and the versions that exist. Gives those wanted, and so many older ones.
ChooseVersions = Callable[[Source, Collection[str], int], Iterable[str]]


def is_address(place: str) -> bool:
    return place.lower().startswith(tuple(f"{scheme}://" for scheme in SCHEMES))


class Mirror:
    """A prefix is copied in parts, each all or nothing: the entries of a repository, or else the whole."""

    def __init__(
        self,
        address: str,
        cache_folder: Path,
        choose: ChooseVersions,
        named_files: NamedFiles,
        overrides: tuple[str, ...] = (),
    ) -> None:
        """`overrides` are those of --set that choose among versions."""
        scheme, _, rest = address.partition("://")
        bucket, *parts = rest.strip("/").split("/")
        if not bucket or {"", ".", ".."} & {bucket, *parts}:
            raise LoadError(f"{quote(address)} should be {scheme.lower()}://BUCKET/PREFIX")
        self._address = address
        self._file = None
        if parts and parts[-1].lower().endswith(".onnx"):
            # In Hugging Face's layout, the side files are above onnx/.
            depth = 2 if parts[-2:-1] == ["onnx"] and is_variant(parts[-1]) else 1
            parts, self._file = parts[:-depth], PurePosixPath(*parts[-depth:])
        self.bucket = Bucket(address, scheme.lower(), bucket, "/".join(parts))
        # Servers that are told to want different versions would delete each other's from a copy that they shared.
        self._choose, self._overrides = choose, overrides
        identity = hashlib.sha256(repr((address, endpoint(), *self._overrides)).encode()).hexdigest()[:16]
        self._root = cache_folder.expanduser().absolute() / "stores" / identity
        self._folder = self._root / "files" / [bucket, *parts][-1]
        self.path = self._folder / self._file if self._file else self._folder
        self.name = self.path.stem if self._file else self.path.name
        self.older: dict[str, int] = {}  # by model: how many versions to fetch below those that are wanted
        self.held_back: dict[str, LoadError] = {}  # the models that the last update left as they were, and why
        self.copied: set[str] = set()  # the models, or WHOLE, that have matched the store since this process began
        self._named_files = named_files
        self._names: dict[PurePosixPath, tuple[str, list[str]]] = {}  # what each file names, and its tag then
        self._turn = threading.Lock()

    def has_copied(self, model: str) -> bool:
        """What an earlier run left in the cache does not count."""
        return WHOLE in self.copied or model in self.copied

    def update(self) -> list[LoadError]:
        """Blocks. Gives what could not be fetched, or raises LoadError. Each model is as it was or as in the store."""
        with self._turn:
            objects = self._list()
            try:
                self._folder.mkdir(parents=True, exist_ok=True)
                with locked(self._root):
                    return self._update(objects)
            except OSError as error:
                raise LoadError(f"cannot download {self._address}: {error}; {REPAIR}") from error

    def _list(self) -> Objects:
        if self._file is None:
            return self.bucket.list()
        own = self._file.parent
        objects = {key: each for key, each in self.bucket.list(own.name, False).items() if _is_of(self._file, key)}
        if not is_variant(self._file.name):
            return {key: each for key, each in objects.items() if key == self._file}
        if own.name and self.bucket.look_up(PurePosixPath("config.json")):
            own = own.parent
            objects |= {key: each for key, each in self.bucket.list("", False).items() if _is_of(self._file, key)}
        for inner in SIDE_FOLDERS:
            objects |= self.bucket.list(str(own / inner))
        return objects

    def _update(self, objects: Objects) -> list[LoadError]:
        is_whole = self._file is not None or _is_one_model(objects)
        # The settings say which versions are worth the download. They go to a folder of their own, so that
        # new settings never meet an old model.
        settings, files = _Copy(self._root / "settings", is_whole), _Copy(self._folder, is_whole)
        parts: dict[str, Objects] = {part: {} for part in [*files.keys, *settings.keys]}
        for key, each in objects.items():
            parts.setdefault(_part_of(key, is_whole), {})[key] = each
        failures, held_back, claimed = list[LoadError](), dict[str, LoadError](), set[PurePosixPath]()
        # Files that stand alone are first, since their weights change only along with them. What failed
        # before is last, since it may take long to fail again.
        for part in sorted(parts, key=lambda part: (not is_onnx(part), part in self.held_back)):
            model = (Path(part).stem if is_onnx(part) else part) or self.name
            own = {key: each for key, each in parts[part].items() if key not in claimed}
            stated = {key: each for key, each in own.items() if key.name.lower() in SETTINGS_FILES}
            try:
                self._match(settings, part, stated)
                if self._file or is_onnx(part):
                    self._match(files, part, own, lambda key: objects.get(key) or self.bucket.look_up(key))
                else:
                    older = max(self.older.values(), default=0) if is_whole else self.older.get(model, 0)
                    failures += self._match_versions(files, part, own, older, claimed)
                self.copied.add(WHOLE if is_whole else model)
            except LoadError as error:
                failures.append(error)
                if is_whole or stated or any(is_onnx(key.name) or key.name == HANDLER_FILE for key in own):
                    held_back[model] = error
                if isinstance(error, LoadLaterError):
                    self.bucket.list(is_deep=False)  # if the whole store is out, the others need not each find that
            if is_onnx(part) and (self._folder / part).is_file():
                key = PurePosixPath(part)
                claimed.update(self._named_by(key, files.tags.get(part, ""), self._folder / part))
        self.held_back = held_back
        return failures

    def _match_versions(
        self, copy: "_Copy", part: str, objects: Objects, older: int, spared: Collection[PurePosixPath]
    ) -> list[LoadError]:
        """Once older versions are asked for, a new one that cannot be fetched is passed over. Gives why."""
        failures: list[LoadError] = []
        while True:
            try:
                self._match(copy, part, self._without_unwanted_versions(objects, older), spared=spared)
                return failures
            except LoadError as error:
                version = copy.fetching and _version_folder(copy.fetching)
                if not older or not version or (copy.folder / version).is_dir():
                    raise
                objects = {key: each for key, each in objects.items() if not key.is_relative_to(version)}
                if not any(is_onnx(key.name) for key in objects):
                    raise
                failures.append(error)

    def _without_unwanted_versions(self, objects: Objects, older: int) -> Objects:
        by_model: dict[PurePosixPath, dict[str, set[PurePosixPath]]] = defaultdict(lambda: defaultdict(set))
        for key in objects:
            if version := _version_folder(key):
                by_model[version.parent][version.name].add(key)
        graphs = {key for key, each in objects.items() if is_onnx(key.name) and not each.is_folder}
        unwanted: set[PurePosixPath] = set()
        for model, versions in by_model.items():
            complete = {name for name, keys in versions.items() if keys & graphs}
            folder = self._root / "settings" / model
            source = Source(folder.name, "1", folder, folder if folder.is_dir() else None, overrides=self._overrides)
            try:
                chosen = set(self._choose(source, complete, older))
            except LoadError:  # the listing will report it, and what is here stays
                chosen = {name for name in complete if (self._folder / model / name).is_dir()}
            unwanted.update(*(versions[name] for name in complete - chosen))
        return {key: each for key, each in objects.items() if key not in unwanted}

    def _match(
        self,
        copy: "_Copy",
        part: str,
        objects: Objects,
        look_up: Callable[[PurePosixPath], Stored | None] | None = None,
        spared: Collection[PurePosixPath] = (),
    ) -> None:
        """Make a part hold just these objects and, with `look_up`, those that they name."""
        objects, keys, staged = dict(objects), list(objects), dict[PurePosixPath, Path]()
        staging, copy.fetching = self._root / "staging", None
        for key in keys:
            if not copy.has(key, objects[key]):
                if not staged:
                    shutil.rmtree(staging, ignore_errors=True)
                    staging.mkdir()
                    require_space(staging, sum(each.size for key, each in objects.items() if not copy.has(key, each)))
                staged[key], copy.fetching = staging / f"{len(staged)}-{key.name[-50:]}", key
                if objects[key].is_folder:
                    staged[key].mkdir()
                else:
                    self.bucket.download(key, objects[key], staged[key])
            if look_up:
                for name in self._named_by(key, objects[key].tag, staged.get(key, copy.folder / key)):
                    if name not in objects and (found := look_up(name)):
                        objects[name] = found
                        keys.append(name)
        copy.replace(part, objects, staged, spared)

    def _named_by(self, key: PurePosixPath, tag: str, path: Path) -> list[PurePosixPath]:
        if key not in self._names or self._names[key][0] != tag:
            self._names[key] = tag, [*self._named_files(key.name, path), *module_files(key.name, path)]
        return [key.parent / name for name in self._names[key][1]]


class _Copy:
    """A folder, and the manifest of which objects it holds."""

    def __init__(self, folder: Path, is_whole: bool) -> None:
        self.folder = folder
        self.fetching: PurePosixPath | None = None
        self.tags: dict[str, str] = {}
        self.keys: dict[str, set[PurePosixPath]] = defaultdict(set)  # of its files and folders, by part
        self._is_whole = is_whole
        self._manifest = folder.parent / f".{folder.name}.json"
        with suppress(FileNotFoundError, ValueError):
            self.tags = json.loads(self._manifest.read_bytes())
        for path in folder.rglob("*"):
            self._note(PurePosixPath(path.relative_to(folder)))

    def has(self, key: PurePosixPath, stored: Stored) -> bool:
        return self.tags.get(str(key)) == stored.tag and key in self.keys.get(_part_of(key, self._is_whole), ())

    def replace(
        self, part: str, objects: Objects, staged: dict[PurePosixPath, Path], spared: Collection[PurePosixPath]
    ) -> None:
        """It only renames and deletes, so it is over in an instant."""
        kept = {each for key in [*objects, *spared] for each in (key, *key.parents)}
        # A file may have become a folder, or the reverse.
        in_the_way = {each for key in staged for each in key.parents if (self.folder / each).is_file()}
        in_the_way |= {key for key, path in staged.items() if path.is_dir() or (self.folder / key).is_dir()}
        gone = (self.keys.get(part, set()) - kept) | in_the_way
        for key in sorted(gone, reverse=True):
            self.tags.pop(str(key), None)
            if (self.folder / key).is_dir():
                shutil.rmtree(self.folder / key)
            else:
                (self.folder / key).unlink(missing_ok=True)
        for key, path in staged.items():
            (self.folder / key).parent.mkdir(parents=True, exist_ok=True)
            path.replace(self.folder / key)
            self.tags[str(key)] = objects[key].tag
            self._note(key)
        if gone or staged:
            self._manifest.write_text(json.dumps(self.tags))

    def _note(self, key: PurePosixPath) -> None:
        self.keys[_part_of(key, self._is_whole)].add(key)


def _part_of(key: PurePosixPath, is_whole: bool) -> str:
    return WHOLE if is_whole else key.parts[0]


def _is_one_model(objects: Objects) -> bool:
    tops = {key.parts[0].lower() for key in objects}
    return any(top in (*SIDE_FILES, "model.onnx", HANDLER_FILE) or is_version(top) for top in tops)


def _is_of(file: PurePosixPath, key: PurePosixPath) -> bool:
    return key == file or key.name.lower() in SIDE_FILES or is_code(key.name)


def _version_folder(key: PurePosixPath) -> PurePosixPath | None:
    return next((each for each in list(key.parents)[-3:] if is_version(each.name)), None)
