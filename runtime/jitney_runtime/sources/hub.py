"""Downloads a model from Hugging Face: one ONNX file, its external weights, and the small files that describe it."""

import glob
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

from jitney_runtime.core.errors import LoadError, LoadLaterError, quote, quote_all, shorten
from jitney_runtime.sources.foreign import convert_line
from jitney_runtime.sources.source import SIDE_FILES, Source

USUAL_PLACES = ("onnx/model.onnx", "model.onnx")

# Gives the files of external weights that an ONNX file names.
WeightsOf = Callable[[Path], Iterable[str]]


@dataclass(frozen=True)
class Address:
    repository: str
    revision: str | None
    file: str | None

    @property
    def name(self) -> str:
        return self.repository.partition("/")[2]


def is_address(path: str | os.PathLike[str]) -> bool:
    return isinstance(path, str) and path.lower().startswith("hf://")


def parse(address: str) -> Address:
    match = re.fullmatch(
        r"(\w[\w.-]*/\w[\w.-]*)(?:@(refs/\w+/[^/]+|[^/]+))?(?:/(.+\.onnx))?/?", address[len("hf://") :]
    )
    if match is None or ".." in (match[3] or "").split("/"):
        raise LoadError(f"{quote(address)} should be hf://ORG/NAME, then optionally @REVISION and /path/to/file.onnx")
    return Address(match[1], match[2] and unquote(match[2]), match[3])


def downloaded(source: Source, weights_of: WeightsOf) -> Source:
    if source.address is None or not is_address(source.address):
        return source
    folder, path = download(source.address, weights_of)
    return replace(source, path=path, folder=folder)


def download(address: str, weights_of: WeightsOf) -> tuple[Path, Path]:
    """The model's folder and its ONNX file, in Hugging Face's cache. What is cached is not fetched again."""
    import huggingface_hub

    where = parse(address)

    def fetch(*names: str) -> Path:
        patterns = [*map(glob.escape, names)]
        return Path(
            huggingface_hub.snapshot_download(where.repository, revision=where.revision, allow_patterns=patterns)
        )

    try:
        for file in [where.file] if where.file else USUAL_PLACES:
            folder = fetch(file, *SIDE_FILES)
            if (folder / file).is_file():
                break
        else:
            file = _only_onnx_file(address, huggingface_hub.list_repo_files(where.repository, revision=where.revision))
            folder = fetch(file)
        weights = [(Path(file).parent / name).as_posix() for name in weights_of(folder / file)]
        return fetch(*weights) if weights else folder, folder / file
    except LoadError:
        raise
    except Exception as error:  # its errors come from several HTTP libraries, with no common base
        raise LoadLaterError(f"cannot download {address}: {shorten(' '.join(str(error).split()), 500)}") from error


def _only_onnx_file(address: str, files: list[str]) -> str:
    found = [name for name in files if name.endswith(".onnx")]
    if not found:
        line = convert_line(address, parse(address).name)
        raise LoadError(f"{address} has no ONNX file. If it is a Transformers model, run: {line}")
    if len(found) > 1 or parse(address).file:
        raise LoadError(f"{address} is not one ONNX file; end the address with one of {quote_all(found)}")
    return found[0]
