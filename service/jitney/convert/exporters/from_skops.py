"""skops files. People choose them because opening one runs no code of its author's, so that must hold here too."""

import importlib
import re
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import skops.io

from .from_sklearn import fitted, unpickled
from .job import Job, run
from .samples import Refusal
from .tables import export_table

# What fitted models hold, beyond the types that skops trusts. Nothing here reads a file or calls what it is given
# by name. A forged tree can still crash the converter, which is a process of its own.
_PARTS_OF_MODELS = re.compile(
    r"""
    sklearn\.(_loss|calibration|compose|ensemble|feature_selection|linear_model|metrics|model_selection\._split
              |neighbors|neural_network|preprocessing|tree)(\.\w+)+
    | sklearn\.utils\._bunch\.Bunch
    | xgboost\.(core\.Booster|sklearn\.XGB\w+|callback\.EarlyStopping)
    | lightgbm\.(basic\.Booster|sklearn\.LGBM\w+)
    | numpy\.(dtype|number|integer|floating) | collections\.(OrderedDict|defaultdict) | builtins\.(object|bytearray)
    """,
    re.VERBOSE,
)


def export(job: Job) -> None:
    export_table(job, fitted(open_skops(job, job.source)))


def open_skops(job: Job, path: Path, also_trusted: Collection[str] = ()) -> Any:
    if not zipfile.is_zipfile(path):
        raise Refusal("it is not a whole skops file; copy or save the model again")
    types = skops.io.get_untrusted_types(file=path)
    if untrusted := [name for name in types if name not in also_trusted and not _is_part_of_models(name)]:
        raise Refusal(
            f"it holds types that could run code as it is opened: {', '.join(untrusted)}. If you trust it, "
            "open it with skops.io.load(path, trusted=[...]), save it with joblib.dump, and convert that file"
        )
    return unpickled(job, lambda: skops.io.load(path, trusted=types))


def _is_part_of_models(name: str) -> bool:
    if not _PARTS_OF_MODELS.fullmatch(name) or ".tests." in name:
        return False
    module, _, attribute = name.rpartition(".")
    try:
        found = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError):
        return True  # of another version, which opening it will ask for
    # A module also offers whatever it has imported.
    return bool(getattr(found, "__module__", None) == module)


if __name__ == "__main__":
    run(export)
