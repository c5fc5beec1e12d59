"""Keras .keras and .h5 files, through Keras's own export."""

import shutil
import zipfile
from typing import Any

import h5py
import keras
import numpy as np

from .job import Job, run
from .samples import Array, Input, Refusal

_RAW_LEVELS = """\
# The model rescales pictures itself.
image: {fit: stretch, divide_by: 1, mean: 0, std: 1}
"""


def export(job: Job) -> None:
    model = _load(job)
    if not getattr(model, "inputs", None):
        raise Refusal("it does not declare its inputs; wrap it in keras.Model(inputs, outputs), and save that")
    inputs = [Input(each.name, np.dtype(each.dtype.replace("string", "O")), each.shape) for each in model.inputs]
    structure = model.inputs[0] if isinstance(model, keras.Sequential) else model.input

    def answer(arrays: list[Array]) -> list[Array]:
        tensors = keras.tree.pack_sequence_as(structure, [keras.ops.convert_to_tensor(each) for each in arrays])
        return [each.numpy() for each in keras.tree.flatten(model(tensors, training=False))]

    job.record(inputs, answer)
    signature = keras.tree.map_structure(
        lambda each: keras.InputSpec(shape=each.shape, dtype=each.dtype, name=each.name), structure
    )
    model.export(str(job.onnx_file), format="onnx", input_signature=[signature], verbose=False)
    if _rescales_pictures(model):
        (job.folder / "model.yaml").write_text(_RAW_LEVELS)


def _load(job: Job) -> Any:
    is_archive = zipfile.is_zipfile(job.source)
    if not is_archive and not h5py.is_hdf5(job.source):
        raise Refusal("it is neither a Keras archive nor an HDF5 file, or is cut short")
    # Keras goes by the suffix, whatever the file holds.
    copy = shutil.copyfile(job.source, job.workspace / ("source.keras" if is_archive else "source.h5"))
    return keras.saving.load_model(copy, compile=False, safe_mode=True)


def _rescales_pictures(model: Any) -> bool:
    """jitney would otherwise normalise pictures as for ImageNet, and the model would do it a second time."""
    shape = model.inputs[0].shape
    if len(model.inputs) != 1 or len(shape) != 4 or shape[-1] != 3:
        return False
    first = model
    while isinstance(first, keras.Model):
        first = next(
            (layer for layer in first.layers if _changes_levels(layer)),
            None,
        )
    return isinstance(first, keras.layers.Rescaling) and bool(np.all(np.asarray(first.scale) < 0.1))


def _changes_levels(layer: Any) -> bool:
    if isinstance(layer, keras.Sequential):
        return any(map(_changes_levels, layer.layers))
    return not type(layer).__name__.startswith(("InputLayer", "Random", "Resizing", "CenterCrop"))


if __name__ == "__main__":
    run(export)
