"""`--set KEY=VALUE`: keys of model.yaml for every model, laid over each one's own settings."""

from collections.abc import Sequence
from typing import Any, get_args

import pydantic

from jitney_runtime.config.model_yaml import (
    PIPELINE_KEYS,
    ROLL_OUT_KEYS,
    CombinationError,
    ModelConfig,
    explain,
    explain_problem,
    parse_yaml,
)
from jitney_runtime.core.errors import LoadError, quote

# Each is KEY=VALUE as it was typed. A later one goes over an earlier one.
Overrides = tuple[str, ...]


def check_override(override: str) -> str:
    """Raises ValueError for what no model could accept. The rest of a section may yet come from a model's file."""
    try:
        ModelConfig.model_validate(_parse(override))
    except pydantic.ValidationError as error:
        problems = [
            explain_problem(problem)
            for problem in error.errors()
            if problem["type"] != "missing"
            and problem["input"] is not None
            and not isinstance(problem.get("ctx", {}).get("error"), CombinationError)
        ]
        if problems:
            raise ValueError(f"{quote(override)}: {'; '.join(problems)}") from error
    return override


def roll_out_overrides(overrides: Overrides) -> Overrides:
    """Those that choose among versions."""
    return tuple(each for each in overrides if _parse(each).keys() <= ROLL_OUT_KEYS)


def overridden_keys(overrides: Overrides) -> list[str]:
    """Dotted, as far as the keys of a section."""
    keys = []
    for change in map(_parse, overrides):
        for name, value in change.items():
            keys += [name, *(f"{name}.{key}" for key in (value if isinstance(value, dict) else ()))]
    return keys


def with_overrides(config: ModelConfig, overrides: Overrides) -> ModelConfig:
    if not overrides:
        return config
    changes = [_parse(each) for each in overrides]
    if config.pipeline:
        # It runs no graph of its own. Its steps are served beside it, and take the other keys themselves.
        changes = [change for change in changes if change.keys() <= PIPELINE_KEYS | ROLL_OUT_KEYS]
    keys = _as_dict(config)
    for change in changes:
        keys = _merge(keys, change)
        if str(change.get("precision")).lower() == "fp32":
            # The graph as it is needs no tolerance, and suits a placement, which refuses the key.
            keys = _merge(keys, {"precision": None, "precision_tolerance": None})
    if placement := keys.get("placement"):
        # The first pattern that matches wins, so these go before the file's.
        first = [pattern for change in changes for pattern in change.get("placement") or () if pattern in placement]
        keys["placement"] = dict.fromkeys(first) | placement
    try:
        return ModelConfig.model_validate(keys)
    except pydantic.ValidationError as error:
        raise LoadError(explain(error)) from error


def _parse(override: str) -> dict[str, Any]:
    """As the one top-level key that model.yaml would have for it."""
    key, _, text = (part.strip() for part in override.partition("="))
    # An empty value is more often a shell variable that was not set than a wish to remove the key.
    if not key or not text or text.startswith("#"):
        raise ValueError(f"{quote(override)} should be KEY=VALUE, such as batching.max_rows=8; null removes a key")
    try:
        value = parse_yaml(text)
    except ValueError as error:
        raise ValueError(f"{quote(override)}: the value is not YAML: {error}") from error
    return _nest(key, value, ModelConfig)


def _nest(key: str, value: Any, section: type[pydantic.BaseModel]) -> dict[str, Any]:
    """Dots divide only the names of sections, since the name of a tensor or a node may hold dots too."""
    name, dot, rest = key.partition(".")
    if not dot:
        return {name: value}
    field = section.model_fields.get(name)
    for kind in (field.annotation, *get_args(field.annotation)) if field else ():
        if isinstance(kind, type) and issubclass(kind, pydantic.BaseModel):
            return {name: _nest(rest, value, kind)}
    return {name: {rest: value}}


def _merge(own: dict[str, Any], change: dict[str, Any], path: Sequence[str] = ()) -> dict[str, Any]:
    merged = dict(own)
    for key, value in change.items():
        if isinstance(value, dict):
            inner = _merge(_as_dict(own.get(key)), value, [*path, key])
            # Removing from a section that is not there must not make one.
            value = None if value and not inner else inner
        # Under padding.axes null is a value: the tensor has no length axis.
        if value is None and path != ["padding", "axes"]:
            merged.pop(key, None)
        else:
            merged[key] = value
    return merged


def _as_dict(value: object) -> dict[str, Any]:
    if isinstance(value, pydantic.BaseModel):
        return {key: getattr(value, key) for key in value.model_fields_set}
    return value if isinstance(value, dict) else {}
