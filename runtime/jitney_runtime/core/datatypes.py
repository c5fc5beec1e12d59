"""The tensor types that jitney serves, under their Open Inference Protocol names."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

Array = NDArray[Any]
Tensors = dict[str, Array]


@dataclass(frozen=True, eq=False)
class Datatype:
    name: str
    dtype: np.dtype[Any]
    onnx_type: int

    def __reduce__(self) -> tuple[Any, ...]:
        """In another process it is that process's own, so that `is` still compares."""
        return _named, (self.name,)

    @property
    def is_float(self) -> bool:
        return self.name.startswith(("FP", "BF"))

    @property
    def is_integer(self) -> bool:
        return "INT" in self.name


BOOL = Datatype("BOOL", np.dtype(np.bool_), TensorProto.BOOL)
FP32 = Datatype("FP32", np.dtype(np.float32), TensorProto.FLOAT)
BF16 = Datatype("BF16", np.dtype(ml_dtypes.bfloat16), TensorProto.BFLOAT16)
# Elements are str: onnxruntime turns a bytes element into the text "b'...'", and cuts a unicode array at NUL.
BYTES = Datatype("BYTES", np.dtype(object), TensorProto.STRING)

DATATYPES = (
    BOOL,
    Datatype("UINT8", np.dtype(np.uint8), TensorProto.UINT8),
    Datatype("UINT16", np.dtype(np.uint16), TensorProto.UINT16),
    Datatype("UINT32", np.dtype(np.uint32), TensorProto.UINT32),
    Datatype("UINT64", np.dtype(np.uint64), TensorProto.UINT64),
    Datatype("INT8", np.dtype(np.int8), TensorProto.INT8),
    Datatype("INT16", np.dtype(np.int16), TensorProto.INT16),
    Datatype("INT32", np.dtype(np.int32), TensorProto.INT32),
    Datatype("INT64", np.dtype(np.int64), TensorProto.INT64),
    Datatype("FP16", np.dtype(np.float16), TensorProto.FLOAT16),
    FP32,
    Datatype("FP64", np.dtype(np.float64), TensorProto.DOUBLE),
    BF16,
    BYTES,
)
BY_NAME = {datatype.name: datatype for datatype in DATATYPES}
BY_DTYPE = {datatype.dtype: datatype for datatype in DATATYPES}
BY_ONNX_TYPE = {datatype.onnx_type: datatype for datatype in DATATYPES}


def _named(name: str) -> Datatype:
    return BY_NAME[name]
