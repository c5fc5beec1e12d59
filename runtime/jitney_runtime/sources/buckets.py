"""Lists and downloads the objects under one prefix of a store."""

import logging
import os
import re
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from http.client import HTTPException
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from urllib import parse
from xml.etree import ElementTree

from rich.console import Console
from rich.progress import DownloadColumn, Progress, TextColumn, TransferSpeedColumn

from jitney_runtime.core.errors import LoadError, LoadLaterError, quote, shorten

# Each part is a request of its own, so a broken connection costs one part and a time limit fits any file.
PART_BYTES = 2**24
REQUEST_SECONDS = 30
RETRIES = {"max_retries": 6, "retry_timeout": timedelta(seconds=REQUEST_SECONDS)}
SECONDS_BETWEEN_LOG_LINES = 5
MAX_NAME_BYTES = 255

# A status that asking again would not change.
_is_refusal = re.compile(r"(status code:|HTTP Error) 4(?!08|29)\d\d|redirect without LOCATION").search
_is_odd_key = re.compile("invalid path|invalid list response").search

log = logging.getLogger(__name__)


class Stored(NamedTuple):
    size: int
    e_tag: str | None = None
    modified: str = ""
    is_folder: bool = False

    @property
    def tag(self) -> str:
        return f"{self.e_tag or self.modified} {self.size}"


Objects = dict[PurePosixPath, Stored]
FOLDER = Stored(0, is_folder=True)


class Bucket:
    """Its methods block. They raise LoadLaterError if the store may answer another time, and else LoadError."""

    def __init__(self, address: str, scheme: str, name: str, prefix: str) -> None:
        self.last_heard = time.monotonic()
        self._address, self._scheme, self._prefix = address, scheme, prefix
        self._store = _open_store(scheme, name, prefix)
        self._has_odd_keys = False

    def list(self, folder: str = "", is_deep: bool = True) -> Objects:
        """Without hidden keys, and those that cannot be a file's path."""
        with self._asking(f"list {self._address}"):
            listed = sorted(self._list(folder, is_deep), key=lambda each: each[1].size)
        objects = {PurePosixPath(key): each for key, each in listed if _is_usable(key)}
        folders = {parent for key in objects for parent in key.parents}
        return {key: self._file_or_folder(key, each) for key, each in objects.items() if key not in folders}

    def look_up(self, key: PurePosixPath) -> Stored | None:
        with self._asking(f"download {quote(str(key))} from {self._address}"):
            try:
                return _stored(self._store.head(str(key))) if _is_usable(str(key)) else None
            except FileNotFoundError:
                return None

    def download(self, key: PurePosixPath, found: Stored, target: Path) -> None:
        name, size, logged = str(key), found.size, -float("inf")
        console = Console(stderr=True)
        columns = (TextColumn("{task.description}", markup=False), DownloadColumn(), TransferSpeedColumn())
        with target.open("wb") as file, Progress(*columns, console=console, disable=not console.is_terminal) as bar:
            task = bar.add_task(quote(name), total=size)
            for start in range(0, size, PART_BYTES):
                # The tag makes sure that all the parts are of one object, even if it is replaced meanwhile.
                wanted = {"range": (start, min(start + PART_BYTES, size))}
                options = wanted | ({"if_match": found.e_tag} if found.e_tag else {})
                with self._asking(f"download {quote(name)} from {self._address}"):
                    part = self._store.get(name, options=options).bytes()
                if time.monotonic() - logged > SECONDS_BETWEEN_LOG_LINES:
                    logged = time.monotonic()
                    log.info("downloading", extra={"place": self._address, "file": name, "bytes": start, "of": size})
                bar.advance(task, file.write(part))
            file.flush()
            os.fsync(file.fileno())

    def _file_or_folder(self, key: PurePosixPath, found: Stored) -> Stored:
        """Consoles store an empty object for each folder, and the slash that ends its key is lost in a listing."""
        if found.size:
            return found
        if key.suffix.lower() != ".onnx":
            return found if key.suffix else FOLDER
        try:
            return self.look_up(key) or FOLDER
        except LoadError:
            return found

    def _list(self, folder: str, is_deep: bool) -> Iterator[tuple[str, Stored]]:
        from obstore.exceptions import BaseError

        if not self._has_odd_keys:
            try:
                if is_deep:
                    listed = [each for page in self._store.list(folder or None) for each in page]
                else:
                    listed = self._store.list_with_delimiter(folder or None)["objects"]
                return ((each["path"], _stored(each)) for each in listed)
            except (BaseError, ValueError) as error:
                if self._scheme != "s3" or not (isinstance(error, ValueError) or _is_odd_key(str(error))):
                    raise
                self._has_odd_keys = True
        return self._list_as_written(folder, is_deep)

    def _list_as_written(self, folder: str, is_deep: bool) -> Iterator[tuple[str, Stored]]:
        """obstore fails a whole listing for one key with `//` or a control character, so this reads S3's own pages."""
        root = f"{self._prefix}/" if self._prefix else ""
        query = {"list-type": "2", "encoding-type": "url", "prefix": f"{root}{folder}/" if folder else root}
        query |= {} if is_deep else {"delimiter": "/"}
        while True:
            with urllib.request.urlopen(self._listing_url(query), timeout=REQUEST_SECONDS) as reply:
                page = ElementTree.fromstring(reply.read())
            for each in page.iterfind("{*}Contents"):
                key = each.findtext("{*}Key", "")
                key = parse.unquote_plus(key) if page.findtext("{*}EncodingType") else key
                about = each.findtext("{*}ETag"), each.findtext("{*}LastModified", "")
                yield key.removeprefix(root).removesuffix("/"), Stored(int(each.findtext("{*}Size", "0")), *about)
            if not (token := page.findtext("{*}NextContinuationToken")):
                return
            query["continuation-token"] = token

    def _listing_url(self, query: dict[str, str]) -> str:
        import obstore

        config = self._store.config
        base = endpoint() or f"https://s3.{config.get('region', 'us-east-1')}.amazonaws.com"
        if not (endpoint() and _is_on(config.get("virtual_hosted_style_request"))):
            base = f"{base.rstrip('/')}/{config['bucket']}"
        url = f"{base}?{parse.urlencode(query, quote_via=parse.quote)}"
        if _is_on(config.get("skip_signature")):
            return url
        # obstore signs its endpoint followed by a key, with whatever credentials it finds. After "#", the key is moot.
        signer = obstore.store.S3Store(config["bucket"], endpoint=f"{url}#", virtual_hosted_style_request=True)
        return obstore.sign(signer, "GET", "key", timedelta(minutes=15)).partition("#")[0]

    @contextmanager
    def _asking(self, what: str) -> Iterator[None]:
        from obstore.exceptions import BaseError

        try:
            yield
        except (BaseError, OSError, ValueError, HTTPException, ElementTree.ParseError) as error:
            kind = LoadError if _is_refusal(str(error)) else LoadLaterError
            raise kind(f"cannot {what}: {_plain_words(error)}") from error
        self.last_heard = time.monotonic()


def endpoint() -> str:
    return next(filter(None, map(os.environ.get, ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"))), "")


def _open_store(scheme: str, bucket: str, prefix: str) -> Any:
    try:
        from obstore import store
        from obstore.exceptions import BaseError
    except ImportError as error:
        repair = "run `pip install '.[s3]'` in jitney's checkout"
        raise LoadError(f"{scheme}://{bucket} needs the s3 extra: {repair}") from error
    options: dict[str, Any] = {"retry_config": RETRIES, "prefix": prefix or None}
    if scheme == "s3" and (url := endpoint()):
        options |= {"endpoint": url, "client_options": {"allow_http": parse.urlsplit(url).scheme == "http"}}
    kind = {"s3": store.S3Store, "gs": store.GCSStore, "az": store.AzureStore}[scheme]
    try:
        return kind(bucket, **options)
    except (BaseError, ValueError) as error:
        raise LoadError(f"cannot use {scheme}://{bucket}: {_plain_words(error)}") from error


def _stored(meta: Any) -> Stored:
    return Stored(meta["size"], meta["e_tag"], str(meta["last_modified"]))


def _is_usable(key: str) -> bool:
    fit = all(part[:1] not in ("", ".") and len(part.encode()) <= MAX_NAME_BYTES for part in key.split("/"))
    return fit and not re.search(r"[\x00-\x1f\x7f]", key)


def _is_on(value: object) -> bool:
    return str(value).lower() in ("1", "true", "on", "yes", "y")


def _plain_words(error: Exception) -> str:
    return shorten(" ".join(str(error).partition("Debug source:")[0].split()), 600)
