"""Pickled scikit-learn estimators and pipelines."""

import warnings
from collections.abc import Callable
from typing import Any

import joblib
import sklearn.base
from sklearn.utils.validation import check_is_fitted

from .boosters import adapted, checking_versions
from .job import Job, describe, run
from .samples import Refusal
from .tables import export_table


def export(job: Job) -> None:
    export_table(job, fitted(load(job)))


def load(job: Job) -> Any:
    return unpickled(job, lambda: joblib.load(job.source))


def unpickled(job: Job, opener: Callable[[], Any]) -> Any:
    with warnings.catch_warnings():
        # Another version may fail on the pickle, or misread it.
        warnings.filterwarnings("error", "Trying to unpickle estimator")
        try:
            with checking_versions(job):
                return adapted(opener())
        except UserWarning as warning:
            if version := getattr(warning, "original_sklearn_version", None):
                job.ask_for(f"scikit-learn=={version}")
            raise Refusal(f"it was saved by scikit-learn {version or 'of another version'}") from warning
        except (ModuleNotFoundError, Refusal):
            raise
        except Exception as error:
            raise Refusal(f"it cannot be unpickled: {describe(error)}") from error


def fitted(model: Any) -> Any:
    if not isinstance(model, sklearn.base.BaseEstimator):
        raise Refusal(f"it holds a {type(model).__name__}, not a scikit-learn estimator or pipeline")
    check_is_fitted(model)
    return model


if __name__ == "__main__":
    run(export)
