from collections.abc import Iterable
from pathlib import Path


def write_labels(folder: Path, labels: Iterable[object]) -> None:
    """Left out if a label could not be read back from a line of its own."""
    lines = [str(label) for label in labels]
    if lines and all(line.strip() and len(line.splitlines()) == 1 for line in lines):
        (folder / "labels.txt").write_text("".join(f"{line}\n" for line in lines), "utf-8")
