"""A stand-in for CUDA's libraries, on which onnxruntime's real CUDA provider runs with no GPU. See README.md."""

from tests.standin.control import Standin
from tests.standin.counts import Counts, counting, counts_here

__all__ = ["Counts", "Standin", "counting", "counts_here"]
