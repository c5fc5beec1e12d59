"""Opens XGBoost's and LightGBM's models. A bare booster is given the manners of a scikit-learn estimator."""

import codecs
import contextlib
import importlib
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from sklearn.base import BaseEstimator

from .job import Job
from .samples import Array, Refusal

Version = tuple[int, ...]

# The first XGBoost that stores the names of categories.
_STORES_CATEGORIES = (3, 1)
_LAST_TO_READ_BINARY = (3, 0, 5)
_FIRST_CPU_BUILD = (2, 1, 1)
# In JSON, and in UBJSON.
_VERSION = re.compile(rb'"version"\s*:\s*\[\s*(\d+),\s*(\d+),\s*(\d+)|\x07version\[#L\0{7}\x03i(.)i(.)i(.)', re.DOTALL)


class _Booster(BaseEstimator):  # type: ignore[misc]
    def __init__(self, booster: Any, width: int, names: list[str] | None) -> None:
        self.booster, self.width, self.names = booster, width, names
        self.n_features_in_ = width
        if names:
            self.feature_names_in_ = np.array(names, object)

    def fit(self, *_: Any) -> None:
        """scikit-learn takes nothing without this method for an estimator."""
        raise NotImplementedError


class XGBoostBooster(_Booster):
    def predict(self, rows: Any) -> Array:
        import xgboost

        return np.asarray(self.booster.predict(xgboost.DMatrix(rows, enable_categorical=True)))


class LightGBMBooster(_Booster):
    underscores = True  # stand for the spaces in its columns' names

    def predict(self, rows: Any) -> Array:
        return np.asarray(self.booster.predict(rows))


def adapted(model: Any) -> Any:
    """Anything but a bare booster stays as it is. Importing a library's steps registers their converters."""
    xgboost, lightgbm = sys.modules.get("xgboost"), sys.modules.get("lightgbm")
    if xgboost and isinstance(model, xgboost.Booster):
        importlib.import_module(".xgboost_steps", __package__)
        return XGBoostBooster(model, model.num_features(), model.feature_names)
    if lightgbm and isinstance(model, lightgbm.Booster):
        importlib.import_module(".lightgbm_steps", __package__)
        return LightGBMBooster(model, model.num_feature(), _lightgbm_names(model))
    if lightgbm and isinstance(model, lightgbm.LGBMModel) and model.__sklearn_is_fitted__():
        # A pickle from before LightGBM 4.7 does not say, and would then hide its columns' names.
        vars(model).setdefault("_fitted_with_feature_names", _lightgbm_names(model.booster_) is not None)
    return model


@contextlib.contextmanager
def checking_versions(job: Job) -> Iterator[None]:
    """XGBoost does not promise to read another version's pickle. LightGBM pickles its model as text, which lasts."""
    try:
        import xgboost
    except (ImportError, ValueError):  # as without OpenMP, which only a pickle that needs XGBoost should mind
        yield
        return
    restore = xgboost.Booster.__setstate__

    def checked(booster: Any, state: dict[str, Any]) -> None:
        saved = _saved_version(state.get("handle") or b"")
        if saved and saved != _installed_version() and job.ask_for(_requirement(saved)):
            raise Refusal(f"it was saved by XGBoost {_dotted(saved)}")
        restore(booster, state)

    with mock.patch.object(xgboost.Booster, "__setstate__", checked):
        yield


def open_xgboost(job: Job, path: Path) -> Any:
    """As the class that saved it, which decides whether it gives labels, and stops at the best iteration."""
    import xgboost

    content = bytearray(path.read_bytes().removeprefix(codecs.BOM_UTF8).lstrip())
    is_binary = not content.startswith(b"{")
    if (
        is_binary
        and _installed_version() > _LAST_TO_READ_BINARY
        and job.ask_for(_requirement(_LAST_TO_READ_BINARY, "<="))
    ):
        raise Refusal("it is in XGBoost's old binary format")
    if not is_binary and not content.startswith((b"{L", b"{i", b"{U")):
        content = _compact(content)
    saved = _saved_version(content) or ()
    if saved[:2] > _installed_version()[:2] and job.ask_for(_requirement(saved)):
        raise Refusal(f"it was saved by XGBoost {_dotted(saved)}")
    try:
        booster = xgboost.Booster(model_file=content)
    except xgboost.core.XGBoostError as error:
        raise Refusal(f"XGBoost cannot read it; it may be cut short or damaged. {_first_line(error)}") from error
    check_categories(booster, saved)
    if not (saved_by := booster.attr("scikit_learn")):
        return adapted(booster)
    settings = json.loads(saved_by)
    if (classes := settings.get("classes_")) and classes != list(range(len(classes))):
        raise Refusal("an old XGBoost gave its classes names, which later ones do not read; convert its pickle instead")
    # A ranker answers as a regressor does.
    model = (xgboost.XGBClassifier if settings.get("_estimator_type") == "classifier" else xgboost.XGBRegressor)()
    booster.set_attr(scikit_learn=None)
    model.load_model(booster.save_raw("ubj"))
    if settings.get("missing") is not None:  # saved until 2.0
        model.missing = settings["missing"]
    return model


def check_categories(booster: Any, saved_by: Version | None = None) -> None:
    """Its caller would send the category 20, and the trees would take that for the twenty-first."""
    columns = zip(booster.feature_names or [], booster.feature_types or [], strict=False)
    is_old = (saved_by or _installed_version()) < _STORES_CATEGORIES
    if is_old and (name := next((name for name, kind in columns if kind == "c"), None)):
        raise Refusal(
            f'the column "{name}" has native categories, and XGBoost before 3.1 does not save what they are; '
            "fit it with a later XGBoost, or encode the column in a pipeline"
        )


def open_lightgbm(path: Path) -> Any:
    import lightgbm

    text = "".join(f"{line.rstrip(' ')}\n" for line in path.read_text("utf-8-sig").strip().split("\n"))
    # Its last line lists the categories, and is all that tells a category's name from its number.
    is_from_python = "\npandas_categorical:" in text
    if "\nend of trees\n" not in text or not (is_from_python or text.endswith("end of parameters\n")):
        raise Refusal("it is cut short; copy or save the model again")
    # These sizes are stale once line ends have changed, and LightGBM then ends the process. It can do without them.
    text = re.sub(r"(?m)^tree_sizes=.*\n", "", text, count=1)
    try:
        return adapted(lightgbm.Booster(model_str=text))
    except (lightgbm.basic.LightGBMError, ValueError) as error:
        raise Refusal(f"LightGBM cannot read it; it may be damaged. {_first_line(error)}") from error


def _installed_version() -> Version:
    import xgboost

    return tuple(map(int, re.findall(r"\d+", xgboost.__version__)[:3]))


def _saved_version(content: bytes | bytearray) -> Version | None:
    if not (found := _VERSION.search(content)):
        return None
    return tuple(map(int, found.groups()[:3])) if found[1] else tuple(map(ord, found.groups()[3:]))


def _requirement(version: Version, relation: str = "==") -> str:
    has_cpu_build = version >= _FIRST_CPU_BUILD and sys.platform != "darwin"
    return f"{'xgboost-cpu' if has_cpu_build else 'xgboost'}{relation}{_dotted(version)}"


def _dotted(version: Version) -> str:
    return ".".join(map(str, version))


def _compact(content: bytearray) -> bytearray:
    """XGBoost tells JSON by its first two characters, and does not read \\u escapes."""
    try:
        document = json.loads(content)
    except ValueError as error:
        raise Refusal(f"it is not whole JSON; it may be cut short or damaged. {error}") from error
    return bytearray(json.dumps(document, ensure_ascii=False, separators=(",", ":")), "utf-8")


def _lightgbm_names(booster: Any) -> list[str] | None:
    """LightGBM makes up names for an array's columns."""
    names: list[str] = booster.feature_name()
    return None if names == [f"Column_{position}" for position in range(len(names))] else names


def _first_line(error: Exception) -> str:
    return re.sub(r"^\[[\d:]+\] \S+: ", "", str(error).strip().partition("\n")[0])
