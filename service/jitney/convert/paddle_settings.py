"""The labels and preprocessing that PaddleClas and PaddleX save beside a classifier, in jitney's terms."""

from fractions import Fraction
from pathlib import Path
from typing import Any

import yaml

from jitney.convert import ConvertError
from jitney_runtime.config.model_yaml import ImageConfig

_FILTERS = {"linear": "bilinear", "bilinear": "bilinear", "cubic": "bicubic", "bicubic": "bicubic"}


def read_settings(path: Path) -> dict[str, Any]:
    try:
        settings = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise ConvertError(f"{path} is not YAML; repair it, or move it away: {error}") from error
    return settings if isinstance(settings, dict) else {}


def labels(settings: dict[str, Any]) -> list[Any]:
    found = _nested(settings, "PostProcess", "Topk", "label_list")
    return found if isinstance(found, list) else []


def picture_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """The `image` section of model.yaml. Raises ValueError if it could not say all that the steps do."""
    steps = _nested(settings, "PreProcess", "transform_ops")
    if not steps:
        raise ValueError("it has no PreProcess.transform_ops")
    image: dict[str, Any] = {"fit": "center", "divide_by": 1, "mean": 0, "std": 1}
    try:
        for step in steps:
            ((name, options),) = step.items()
            image |= _translated(name, options or {}, image)
    except (AttributeError, KeyError, TypeError, ZeroDivisionError) as error:
        raise ValueError(f"its steps cannot be read ({type(error).__name__}: {error})") from error
    if "size" not in image:
        raise ValueError("its steps give pictures no one size")
    ImageConfig.model_validate(image)
    return image


def _translated(name: str, options: dict[str, Any], earlier: dict[str, Any]) -> dict[str, Any]:
    if name == "ResizeImage" and "size" not in earlier:
        resizing = {"filter": _FILTERS[str(options.get("interpolation") or "linear").lower()]}
        if edge := options.get("resize_short"):
            return resizing | {"fit": "crop", "shortest_edge": edge}
        return resizing | {"fit": "stretch", "size": _height_first(options["size"])}
    if name == "CropImage" and "size" not in earlier:
        return {"size": _height_first(options["size"])}
    if name == "NormalizeImage":
        # The scale is often written as a division: 1./255.
        top, _, bottom = str(options.get("scale", "1/255")).partition("/")
        divide_by = round(float(Fraction(bottom or 1) / Fraction(top)), 6)
        return {"divide_by": divide_by, "mean": options["mean"], "std": options["std"]}
    if name == "ToCHWImage":
        return {}
    raise ValueError(f"jitney has no step like its {name}, at that place")


def _height_first(size: Any) -> Any:
    return size[::-1] if isinstance(size, list) else size


def _nested(settings: Any, *keys: str) -> Any:
    for key in keys:
        settings = settings.get(key) if isinstance(settings, dict) else None
    return settings
