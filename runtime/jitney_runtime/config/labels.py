"""labels.txt: one class name a line."""

from pathlib import Path

from jitney_runtime.core.datatypes import BYTES
from jitney_runtime.core.errors import LoadError
from jitney_runtime.core.signature import VARIABLE, Signature


def read_lines(path: Path) -> list[str]:
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise LoadError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except OSError as error:
        raise LoadError(f"cannot read {path}: {error.strerror}") from error
    return [line.strip() for line in lines]


def read_label_lines(path: Path) -> list[str]:
    return list(filter(None, read_lines(path)))


def read_labels(path: Path, signature: Signature) -> dict[str, list[str]]:
    """The labels of each output that has one score for each of them."""
    labels = read_label_lines(path)
    classes = {
        name: next((size for size in reversed(spec.shape[1:] or spec.shape) if size != 1), 1)
        if spec.shape
        else VARIABLE
        for name, spec in signature.outputs.items()
        if spec.datatype is not BYTES and spec.shape != ()
    }
    matching = [name for name, count in classes.items() if count == len(labels)]
    matching = matching or [name for name, count in classes.items() if count == VARIABLE]
    # A detector's outputs mix classes with boxes, so its task checks the count.
    if not matching and not any(len(spec.shape or ()) == 3 for spec in signature.outputs.values()):
        outputs = "; ".join(map(str, signature.outputs.values()))
        raise LoadError(f"{path} has {len(labels)} labels, and no output has that many classes ({outputs})")
    return dict.fromkeys(matching, labels)
