"""MLflow's model folders, of the sklearn, xgboost and lightgbm flavours. MLflow itself is not needed to read one."""

import json
import sys
from pathlib import Path
from typing import Any

import joblib
import yaml

from .boosters import open_lightgbm, open_xgboost
from .from_sklearn import fitted, unpickled
from .from_skops import open_skops
from .job import Job, run
from .samples import Refusal
from .tables import export_table

_FLAVOURS = ("sklearn", "xgboost", "lightgbm")
_TYPES = {
    "boolean": "bool",
    "integer": "int32",
    "long": "int64",
    "float": "float32",
    "double": "float64",
    "string": "text",
}


def export(job: Job) -> None:
    described = _read_description(job.source / "MLmodel")
    names, types = _columns(described.get("signature") or {})
    model = fitted(_open(job, described["flavors"]))
    method = (described["flavors"].get("python_function") or {}).get("predict_fn", "predict")
    if method not in ("predict", "predict_proba") and (method != "transform" or hasattr(model, "predict")):
        raise Refusal(f'its pyfunc_predict_fn is "{method}"; save it with "predict" or "predict_proba"')
    export_table(job, model, names, types, with_label=method != "predict_proba")


def _read_description(path: Path) -> dict[str, Any]:
    try:
        described = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise Refusal(f"its MLmodel file is not YAML: {error}") from error
    if not isinstance(described, dict) or not isinstance(described.get("flavors"), dict):
        raise Refusal("its MLmodel file lists no flavors; copy or save the model again")
    return described


def _open(job: Job, flavours: dict[str, Any]) -> Any:
    name = next((each for each in _FLAVOURS if each in flavours), None)
    if name is None:
        raise Refusal(
            f"its flavours are {', '.join(flavours)}, and only {', '.join(_FLAVOURS)} have a converter; "
            "name the model's own file within the folder, if it has one"
        )
    flavour = flavours[name]
    path = job.source / (flavour.get("pickled_model") or flavour.get("data") or "model.pkl")
    if not path.is_file():
        raise Refusal(f"{path} is missing; the model needs it")
    if flavour.get("code"):
        sys.path.append(str(job.source / flavour["code"]))
    if name == "xgboost":
        return open_xgboost(job, path)
    if name == "lightgbm" and flavour.get("model_class", "lightgbm.basic.Booster") == "lightgbm.basic.Booster":
        return open_lightgbm(path)
    if flavour.get("serialization_format") == "skops":
        return open_skops(job, path, flavour.get("skops_trusted_types") or ())
    return unpickled(job, lambda: joblib.load(path))


def _columns(signature: dict[str, Any]) -> tuple[list[str] | None, dict[str, str] | None]:
    """Nothing, if it has no signature, or one of a tensor or of columns with no names."""
    columns = json.loads(signature.get("inputs") or "[]")
    if not columns or any(each["type"] == "tensor" or each.get("name") is None for each in columns):
        return None, None
    # A column of dates or lists may be one that the model drops.
    types = {str(each["name"]): _TYPES[each["type"]] for each in columns if each["type"] in _TYPES}
    # BOOL has no room for a gap.
    types |= {
        str(each["name"]): "int32" for each in columns if each["type"] == "boolean" and not each.get("required", True)
    }
    return [str(each["name"]) for each in columns], types


if __name__ == "__main__":
    run(export)
