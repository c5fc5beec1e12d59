"""What a model.py's `auto_complete_config` is given: a configuration that it may add to, and never contradict."""

import operator
from collections.abc import Mapping
from typing import Any

_NEEDED = ("name", "data_type", "dims")
# The fields that are left out, since `initialize` may read any.
_ANY_TENSOR = {"is_shape_tensor": False, "is_non_linear_format_io": False}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "input": {"format": "FORMAT_NONE", "allow_ragged_batch": False, "optional": False, **_ANY_TENSOR},
    "output": {"label_filename": "", **_ANY_TENSOR},
}


class ModelConfig:
    def __init__(self, config: dict[str, Any]) -> None:
        self._config = config

    def as_dict(self) -> dict[str, Any]:
        return self._config

    def set_max_batch_size(self, max_batch_size: int) -> None:
        if max_batch_size < (stated := self._config["max_batch_size"]):
            raise ValueError(f"max_batch_size is {stated} already, and cannot be lowered to {max_batch_size}")
        self._config["max_batch_size"] = operator.index(max_batch_size)

    def set_dynamic_batching(self) -> None:
        self._config.setdefault("dynamic_batching", {"preferred_batch_size": [], "max_queue_delay_microseconds": 0})

    def set_model_transaction_policy(self, transaction_policy_dict: Mapping[str, Any]) -> None:
        self._config["model_transaction_policy"] = dict(transaction_policy_dict)

    def add_input(self, input: Mapping[str, Any]) -> None:
        self._add("input", input, {*_NEEDED, "optional"})

    def add_output(self, output: Mapping[str, Any]) -> None:
        self._add("output", output, set(_NEEDED))

    def _add(self, role: str, tensor: Mapping[str, Any], allowed: set[str]) -> None:
        if missing := [key for key in _NEEDED if key not in tensor]:
            raise ValueError(f"add_{role} needs the key {missing[0]!r}")
        if others := tensor.keys() - allowed:
            raise ValueError(f"add_{role} takes only {', '.join(sorted(allowed))}, and got {min(others)!r}")
        given = {**tensor, "dims": list(map(operator.index, tensor["dims"]))}
        known = next((each for each in self._config[role] if each["name"] == given["name"]), None)
        if known is None:
            self._config[role].append(_DEFAULTS[role] | given)
            return
        for key, value in given.items():
            if known.get(key) not in (value, None, [], "TYPE_INVALID"):
                raise ValueError(f"the {role} {given['name']!r} has {key} {known[key]} already, and is given {value}")
        known.update(given)
