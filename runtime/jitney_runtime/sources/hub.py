"""Downloads a model from Hugging Face: one ONNX file, its external weights, and the small files that describe it."""

import glob
import logging
import os
import re
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from jitney_runtime.core.code import NEEDS_THE_FLAG
from jitney_runtime.core.errors import LoadError, LoadLaterError, quote, quote_all, shorten
from jitney_runtime.sources.foreign import convert_line
from jitney_runtime.sources.source import (
    HANDLER_FILE,
    SENTENCE_FILES,
    SETTINGS_FILES,
    SIDE_FILES,
    NamedFiles,
    Source,
    entries,
    is_onnx,
    is_version,
    module_files,
)

USUAL_PLACES = ("onnx/model.onnx", "model.onnx")
# A hub that takes longer than this to answer is passed over for the cache.
PROMPT_SECONDS = 3
# A cache that an earlier release filled lacks these, and must still serve with no hub.
_FETCHED_LATER = ["processor_config.json", "chat_template.jinja", HANDLER_FILE, *SENTENCE_FILES[1:]]
_ALWAYS_FETCHED = [name for name in SIDE_FILES if name not in _FETCHED_LATER]
# A handler may read any file beside it, but hardly the same model's weights in another format.
_is_another_model = re.compile(
    r"\.(onnx(_data.*|\.data)?|gguf)$|(^|/)(\w+_)?model[^/]*\.(safetensors|bin|h5|msgpack|ot)$"
).search

log = logging.getLogger(__name__)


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


def downloaded(source: Source, named_files: NamedFiles, allow_code: bool = False) -> Source:
    if source.address is None or not is_address(source.address):
        return source
    folder, path = download(source.address, named_files, allow_code)
    return replace(source, path=path, folder=folder)


def download(address: str, named_files: NamedFiles, allow_code: bool = False) -> tuple[Path, Path]:
    """The model's folder and its ONNX file or handler, in Hugging Face's cache. What is cached is not fetched again."""
    from huggingface_hub import constants, errors

    def from_hub(seconds: float) -> tuple[Path, Path]:
        return _from_hub(address, named_files, seconds, allow_code)

    # Its errors come from several HTTP libraries, with no common base.
    try:
        try:
            return from_hub(PROMPT_SECONDS)
        except (LoadError, errors.RevisionNotFoundError):
            raise
        except Exception as error:
            with suppress(Exception):
                cached = _gather(address, partial(_fetch, address, None), None, named_files, allow_code)
                if not constants.HF_HUB_OFFLINE:
                    log.warning("using the cached copy", extra={"place": address, "error": _plain_words(error)})
                return cached
            return from_hub(constants.HF_HUB_ETAG_TIMEOUT)
    except LoadError:
        raise
    except Exception as error:
        raise LoadLaterError(f"cannot download {address}: {_plain_words(error)}") from error


def _from_hub(address: str, named_files: NamedFiles, seconds: float, allow_code: bool) -> tuple[Path, Path]:
    import huggingface_hub

    where = parse(address)
    # Left to itself, the library would wait for this answer for ever.
    about = huggingface_hub.HfApi().model_info(where.repository, revision=where.revision, timeout=seconds)
    assert about.sha is not None
    fetch = partial(_fetch, address, about.sha)
    found = _gather(address, fetch, [each.rfilename for each in about.siblings or ()], named_files, allow_code)
    # The cache's name for the revision moves only now, so that a download that fails leaves the last one in use.
    if where.revision != about.sha:
        snapshots = next(each for each in found[1].parents if each.name == about.sha).parent
        with suppress(OSError):  # the cache may be read-only
            _point(snapshots.parent / "refs" / (where.revision or "main"), about.sha)
    return found


def _point(reference: Path, commit: str) -> None:
    if not reference.is_file() or reference.read_text() != commit:
        reference.parent.mkdir(parents=True, exist_ok=True)
        draft = reference.with_name(f".{uuid.uuid4()}")
        draft.write_text(commit)
        draft.replace(reference)


def _fetch(address: str, commit: str | None, patterns: list[str]) -> Path:
    """The repository's root. With no commit it looks only in the cache, and raises if that is known to lack a file."""
    from huggingface_hub import snapshot_download

    where = parse(address)
    revision = commit or where.revision
    return Path(
        snapshot_download(where.repository, revision=revision, allow_patterns=patterns, local_files_only=not commit)
    )


def _gather(
    address: str, fetch: Callable[[list[str]], Path], files: list[str] | None, named_files: NamedFiles, allow_code: bool
) -> tuple[Path, Path]:
    """`files` are the repository's. Where they are not known, the cache's stand for them."""
    named, has_hub = parse(address).file, files is not None
    for file in [named] if named else USUAL_PLACES:
        if file in files if files is not None else (fetch([glob.escape(file)]) / file).is_file():
            break
    else:
        if files is None:
            root = fetch(["*.onnx"])
            files = [path.relative_to(root).as_posix() for path in root.rglob("*.onnx")]
            if (root / HANDLER_FILE).is_file():
                files.append(HANDLER_FILE)
        if HANDLER_FILE in files and not named and not any(map(is_onnx, files)):
            if not allow_code:
                raise LoadError(f"it holds {HANDLER_FILE}, and {NEEDS_THE_FLAG}; {_no_onnx_file(address)}")
            root = fetch(["*" if has_hub else HANDLER_FILE])
            return root, root / HANDLER_FILE
        file = _only_onnx_file(address, files)
    # As on disk, the side files are beside the model, but above onnx/ and above the folder of a version.
    own = PurePosixPath(file).parent
    homes = [own, own.parent] if own.name == "onnx" or (is_version(own.name) and not named) else [own]
    usual = [pattern for home in homes for pattern in _side_patterns(home, _ALWAYS_FETCHED)]
    later = [pattern for home in homes for pattern in _side_patterns(home, _FETCHED_LATER)]
    root = fetch([glob.escape(file), *usual, *(later if has_hub else ())])
    folder, path = root / homes[-1], root / file
    if own.name != "1" and _has_side_files(root / own) and not (folder / "config.json").is_file():
        folder = root / own
    naming = [path, *(entry for entry in entries(folder) if entry.name.lower() in SETTINGS_FILES)]
    names = [each.parent.relative_to(root) / name for each in naming for name in named_files(each.name, each)]
    if names:
        fetch([glob.escape(name.as_posix()) for name in names])
    # In the cache alone, a step's missing file is left to the load, which then names it.
    if has_hub and (of_steps := module_files("modules.json", folder / "modules.json")):
        fetch([glob.escape((folder.relative_to(root) / name).as_posix()) for name in of_steps])
    if has_hub and allow_code and (folder / HANDLER_FILE).is_file():
        own_files = [name for name in files or () if (root / name).is_relative_to(folder)]
        fetch([glob.escape(name) for name in own_files if not _is_another_model(name)])
    return folder, path


def _side_patterns(home: PurePosixPath, names: list[str]) -> list[str]:
    any_case = [re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", name.lower()) for name in names]
    return [
        str(PurePosixPath(glob.escape(str(home)), each)) for each in [*any_case, "samples/*.[nN][pP][zZ]", "warmup/*"]
    ]


def _has_side_files(folder: Path) -> bool:
    return any(entry.name.lower() in SIDE_FILES for entry in entries(folder))


def _plain_words(error: Exception) -> str:
    return shorten(" ".join(str(error).split()), 500)


def _no_onnx_file(address: str) -> str:
    line = convert_line(address, parse(address).name)
    return f"{address} has no ONNX file. If it is a Transformers model, run: {line}"


def _only_onnx_file(address: str, files: list[str]) -> str:
    found = [name for name in files if name.endswith(".onnx")]
    if not found:
        raise LoadError(_no_onnx_file(address))
    if len(found) > 1 or parse(address).file:
        raise LoadError(f"{address} is not one ONNX file; end the address with one of {quote_all(found)}")
    return found[0]
