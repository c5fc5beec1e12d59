"""Makes an HDF5 file from Keras 2 mean the same to Keras 3."""

import json
from pathlib import Path
from typing import Any

import h5py
import keras

# Settings that Keras 2 saved and never used, and that Keras 3 refuses.
_UNUSED_KERNEL = ("groups", "kernel_initializer", "kernel_regularizer", "kernel_constraint")
_UNUSED = {"Depthwise": _UNUSED_KERNEL, "Separable": _UNUSED_KERNEL, "Transpose": ("groups",)}


def update_in_place(file: Path) -> dict[str, Any]:
    """Returns the custom objects to load it with."""
    with h5py.File(file, "r+") as saved:
        version = saved.attrs.get("keras_version", "")
        if (version.decode() if isinstance(version, bytes) else version).startswith("3."):
            return {}
        if "model_config" in saved.attrs:
            saved.attrs["model_config"] = json.dumps(json.loads(saved.attrs["model_config"], object_hook=_updated))
    return {"old_hard_sigmoid": _old_hard_sigmoid}


def _updated(layer: dict[str, Any]) -> dict[str, Any]:
    config = layer.get("config")
    if "class_name" not in layer or not isinstance(config, dict):
        return layer
    unused = {key for word, keys in _UNUSED.items() if word in layer["class_name"] for key in keys}
    if config.get("time_major") is False:
        unused.add("time_major")
    for key in ("activation", "recurrent_activation"):
        if config.get(key) == "hard_sigmoid":
            config[key] = "old_hard_sigmoid"
    return layer | {"config": {key: value for key, value in config.items() if key not in unused}}


def _old_hard_sigmoid(x: Any) -> Any:
    """Keras 3 kept the name and changed the slope to 1/6. Early recurrent layers used it by default."""
    return keras.ops.clip(0.2 * x + 0.5, 0.0, 1.0)
