"""The makers run in the frameworks' environments. Each saves models, and their answers from before they were saved."""

import sys
from pathlib import Path

import numpy as np

FOLDER = Path(sys.argv[1])
RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def save_answers(name, inputs, outputs):
    np.savez(FOLDER / f"{name}.inputs.npz", **inputs)
    np.savez(FOLDER / f"{name}.outputs.npz", *outputs)
