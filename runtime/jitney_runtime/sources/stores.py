"""Keeps a folder in the cache equal to a prefix of an object store. From there on it is served like any folder."""

import hashlib
import json
import logging
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from rich.console import Console
from rich.progress import DownloadColumn, Progress, TextColumn, TransferSpeedColumn

from jitney_runtime.core.errors import LoadError, quote, shorten
from jitney_runtime.sources.cache import REPAIR, locked, require_space
from jitney_runtime.sources.source import SETTINGS_FILES, SIDE_FILES, Source, is_version

if TYPE_CHECKING:
    from obstore import ObjectMeta

SCHEMES = ("s3", "gs", "az")
# Each part is a request of its own, so a broken connection costs one part and a time limit fits any file.
PART_BYTES = 2**24
RETRIES = {"max_retries": 6, "retry_timeout": timedelta(seconds=30)}
SECONDS_BETWEEN_LOG_LINES = 5

Objects = dict[PurePosixPath, "ObjectMeta"]
# Is given a folder of a model's settings and the versions that exist, and gives those that are wanted.
ChooseVersions = Callable[[Source, Collection[str]], Iterable[str]]

log = logging.getLogger(__name__)


def is_address(place: str) -> bool:
    return place.lower().startswith(tuple(f"{scheme}://" for scheme in SCHEMES))


class Mirror:
    def __init__(
        self, address: str, cache_folder: Path, choose: ChooseVersions, overrides: tuple[str, ...] = ()
    ) -> None:
        """`overrides` are those of --set that choose among versions."""
        scheme, _, rest = address.partition("://")
        bucket, *parts = rest.strip("/").split("/")
        if not bucket or {"", ".", ".."} & {bucket, *parts}:
            raise LoadError(f"{quote(address)} should be {scheme.lower()}://BUCKET/PREFIX")
        self._address = address
        self._file = parts.pop() if parts and parts[-1].lower().endswith(".onnx") else None
        self._store = _open_store(f"{scheme.lower()}://{bucket}", "/".join(parts))
        # Servers that are told to want different versions would delete each other's from a copy that they shared.
        self._choose, self._overrides = choose, overrides
        identity = hashlib.sha256(repr((address, _endpoint(), *self._overrides)).encode()).hexdigest()[:16]
        self._root = cache_folder.expanduser().absolute() / "stores" / identity
        self._folder = self._root / "files" / [bucket, *parts][-1]
        self.path = self._folder / self._file if self._file else self._folder
        self.name = self.path.stem if self._file else self.path.name

    def update(self) -> None:
        """Blocks. Raises LoadError, and then every file is whole, and as it was or as it is in the store."""
        from obstore.exceptions import BaseError

        try:
            objects = self._list()
        except (BaseError, OSError) as error:
            raise LoadError(f"cannot list {self._address}: {_plain_words(error)}") from error
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with locked(self._root):
                # The settings say which versions are worth the download. They go to a folder of their own, so that
                # new settings never meet an old model.
                settings = {key: each for key, each in objects.items() if key.name.lower() in SETTINGS_FILES}
                self._match(self._root / "settings", settings)
                self._match(self._folder, self._without_unwanted_versions(objects))
        except (BaseError, OSError) as error:
            repair = f"; {REPAIR}" if isinstance(error, OSError) and error.errno else ""
            raise LoadError(f"cannot download {self._address}: {_plain_words(error)}{repair}") from error

    def _list(self) -> Objects:
        if self._file:
            beside = self._store.list_with_delimiter()["objects"]
            listed = [each for each in beside if each["path"].startswith(self._file) or each["path"] in SIDE_FILES]
        else:
            listed = [each for page in self._store.list() for each in page]
        objects = {PurePosixPath(each["path"]): each for each in listed}
        folders = {parent for key in objects for parent in key.parents}
        # Consoles and some tools store an empty object for each folder.
        return {
            key: each
            for key, each in objects.items()
            if key not in folders and (each["size"] or key.suffix) and not any(part[0] in "./" for part in key.parts)
        }

    def _without_unwanted_versions(self, objects: Objects) -> Objects:
        by_model: dict[PurePosixPath, dict[str, set[PurePosixPath]]] = defaultdict(lambda: defaultdict(set))
        for key in objects:
            if version := next((each for each in list(key.parents)[-3:] if is_version(each.name)), None):
                by_model[version.parent][version.name].add(key)
        unwanted: set[PurePosixPath] = set()
        for model, versions in by_model.items():
            complete = {name for name, keys in versions.items() if any(key.suffix.lower() == ".onnx" for key in keys)}
            folder = self._root / "settings" / model
            source = Source(folder.name, "1", folder, folder if folder.is_dir() else None, overrides=self._overrides)
            try:
                chosen = set(self._choose(source, complete))
            except LoadError:  # the listing will report it, and what is here stays
                chosen = {name for name in complete if (self._folder / model / name).is_dir()}
            unwanted.update(*(versions[name] for name in complete - chosen))
        return {key: each for key, each in objects.items() if key not in unwanted}

    def _match(self, folder: Path, objects: Objects) -> None:
        """Make `folder` hold just these objects. Nothing in it changes until every download is whole."""
        manifest, staging = folder.parent / f".{folder.name}.json", self._root / "staging"
        known = {}
        with suppress(FileNotFoundError, ValueError):
            known = json.loads(manifest.read_bytes())
        tags = {str(key): f"{each['e_tag'] or each['last_modified']} {each['size']}" for key, each in objects.items()}
        stale = [key for key in objects if known.get(str(key)) != tags[str(key)] or not (folder / key).is_file()]
        if not stale and known == tags:
            return
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        require_space(staging, sum(objects[key]["size"] for key in stale))
        for number, key in enumerate(stale):
            self._download(objects[key], staging / str(number))
        for path in sorted(folder.rglob("*"), reverse=True):
            if path.is_file() and path.relative_to(folder).as_posix() not in tags:
                path.unlink()
            elif path.is_dir() and not any(path.iterdir()):
                path.rmdir()
        for number, key in enumerate(stale):
            (folder / key).parent.mkdir(parents=True, exist_ok=True)
            (staging / str(number)).replace(folder / key)
        manifest.write_text(json.dumps(tags))

    def _download(self, found: "ObjectMeta", target: Path) -> None:
        name, size, logged = found["path"], found["size"], -float("inf")
        console = Console(stderr=True)
        columns = (TextColumn("{task.description}", markup=False), DownloadColumn(), TransferSpeedColumn())
        with target.open("wb") as file, Progress(*columns, console=console, disable=not console.is_terminal) as bar:
            task = bar.add_task(quote(name), total=size)
            for start in range(0, size, PART_BYTES):
                if time.monotonic() - logged > SECONDS_BETWEEN_LOG_LINES:
                    logged = time.monotonic()
                    log.info("downloading", extra={"place": self._address, "file": name, "bytes": start, "of": size})
                # The tag makes sure that all the parts are of one object, even if it is replaced meanwhile.
                part = {"range": (start, min(start + PART_BYTES, size))}
                options = part | ({"if_match": found["e_tag"]} if found["e_tag"] else {})
                bar.advance(task, file.write(self._store.get(name, options=options).bytes()))
            file.flush()
            os.fsync(file.fileno())


def _endpoint() -> str:
    return next(filter(None, map(os.environ.get, ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"))), "")


def _open_store(bucket: str, prefix: str) -> Any:
    try:
        from obstore import store
        from obstore.exceptions import BaseError
    except ImportError as error:
        raise LoadError(f"{bucket} needs the s3 extra: run `pip install '.[s3]'` in jitney's checkout") from error
    options: dict[str, Any] = {"retry_config": RETRIES, "prefix": prefix or None}
    if bucket.startswith("s3") and (endpoint := _endpoint()):
        options |= {"endpoint": endpoint, "client_options": {"allow_http": urlsplit(endpoint).scheme == "http"}}
    kind = {"s3": store.S3Store, "gs": store.GCSStore, "az": store.AzureStore}[bucket[:2]]
    try:
        return kind(bucket.partition("://")[2], **options)
    except (BaseError, ValueError) as error:
        raise LoadError(f"cannot use {bucket}: {_plain_words(error)}") from error


def _plain_words(error: Exception) -> str:
    return shorten(" ".join(str(error).partition("Debug source:")[0].split()), 600)
