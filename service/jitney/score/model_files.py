"""A fingerprint of a model on disk."""

from collections.abc import Collection, Iterator
from pathlib import Path

from jitney.score.rows import checksum
from jitney.score.unfinished import SUFFIX
from jitney_runtime.config.options import Options
from jitney_runtime.loading.named_files import named_files
from jitney_runtime.repository.catalog import Catalog

# A run's own by-products may lie beside a handler's code.
_NOT_A_HANDLERS = (".pyc", ".log", ".out", ".err")


def fingerprint(model: str, version: str, others: Collection[Path]) -> str:
    """`others` are no part of it, wherever they lie. An address is left to the witnesses."""
    if "://" in model:
        return model
    skipped = [path.resolve() for path in others]
    files: set[Path] = set()
    # Listing code runs none of it.
    listings = Catalog([model], Options().cache_folder, allow_code=True).listings
    sources = [source for each in listings.values() for source in (*each.wanted, *each.older)]
    for source in (each for each in sources if each.version == version):
        for path in source.files():
            files |= {path, *(path.parent / name for name in named_files(path.name, path))}
        if source.folder and any(any(folder.glob("*.py")) for folder in source.folders):
            files.update(_all_below(source.folder))  # code may read any of them
    own = [path for path in files if path.is_file() and not any(map(path.resolve().is_relative_to, skipped))]
    return checksum(sorted(own))


def _all_below(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if path.name.startswith(".") or path.name.endswith((SUFFIX, *_NOT_A_HANDLERS)):
            continue
        yield from _all_below(path) if path.is_dir() and not path.is_symlink() else [path]
