"""A folder of pictures, with the folders below it. Each picture is a row, in the order of their names."""

import os
import secrets
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from jitney.bench.endpoint import Body
from jitney.score.rows import BLOCK_BYTES, Block, Form, Input
from jitney_runtime.core.errors import InvalidRequestError, JitneyError, quote

# HEIC and SVG are not read, but should be errors and not strays.
SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif", ".heic", ".svg")


class PictureFolder(Input):
    own_kept = ("file",)
    has_plain_rows = True

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.columns = ["file"]
        names = sorted(_files_below(path))
        self._names = [name for name in names if name.lower().endswith(SUFFIXES)]
        if strays := [name for name in names if not name.lower().endswith(SUFFIXES) and ".unfinished/" not in name]:
            if not self._names:
                raise JitneyError(f"{path} holds no pictures; to score {quote(_shown(strays[0]))}, name that file")
            self.notes.append(f"Leaving out {len(strays):,} of the files, such as {quote(_shown(strays[0]))}")

    def blocks(self) -> Iterator[Block]:
        start = nbytes = 0
        for stop, name in enumerate(self._names, 1):
            nbytes += self._stamp(name)[0]
            if nbytes >= 2 * BLOCK_BYTES or stop == len(self._names):
                yield Block(self._names[start:stop], stop / len(self._names))
                start, nbytes = stop, 0

    def values(self, rows: list[Any], column: str) -> Sequence[Any]:
        return list(map(_shown, rows))

    def bodies(self, rows: list[Any], form: Form) -> Iterator[Body]:
        boundary = secrets.token_hex(16)
        opening = f'--{boundary}\r\nContent-Disposition: form-data; name="file"; filename="picture"\r\n\r\n'.encode()
        parts = [part for name in rows for part in (opening, self._read(name), b"\r\n")]
        data = b"".join([*parts, f"--{boundary}--\r\n".encode()])
        yield Body(data, content_type=f"multipart/form-data; boundary={boundary}")

    def fingerprint(self) -> str:
        """By names, sizes and times, since reading every picture twice would be slow."""
        crc = 0
        for name in self._names:
            crc = zlib.crc32(ascii((name, self._stamp(name))).encode(), crc)
        return f"{len(self._names)}:{crc:08x}"

    def _read(self, name: str) -> bytes:
        path = self.path / name
        try:
            if path.exists() and not path.is_file():
                raise InvalidRequestError("it is not a plain file")
            return path.read_bytes()
        except OSError as error:
            if not self.path.is_dir():
                raise JitneyError(f"{self.path} has gone") from error
            raise InvalidRequestError(f"cannot read the file: {error.strerror}") from error

    def _stamp(self, name: str) -> tuple[int, int]:
        try:
            found = (self.path / name).stat()
        except OSError:
            return 0, 0
        return found.st_size, found.st_mtime_ns


def _files_below(folder: Path, prefix: str = "") -> Iterator[str]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith("."):
                continue
            if entry.is_dir(follow_symlinks=False):
                yield from _files_below(Path(entry.path), f"{prefix}{entry.name}/")
            else:
                yield prefix + entry.name


def _shown(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")
