"""What crosses between the server and a process of users' code.

It is MessagePack, and not a pickle like the family's other messages, so that nothing in it can name a class to import.
"""

import socket
import time
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

Tensors = dict[str, NDArray[Any]]  # as in core.datatypes, which is slow to import
Packed = dict[str, tuple[str, tuple[int, ...], Any]]

LENGTH_BYTES = 8
_BFLOAT16 = "<V2"


class Failure(NamedTuple):
    """One request's. Its caller sees the message."""

    message: str
    kind: Literal["invalid", "error", "unavailable", "not_found", "unsupported"] = "error"


def _as_builtin(value: object) -> str | bytes:
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes):
        return bytes(value)
    raise TypeError(f"{type(value).__name__} is not plain data")


encode = msgspec.msgpack.Encoder(enc_hook=_as_builtin).encode


def pack(tensors: Tensors) -> Packed:
    packed: Packed = {}
    for name, array in tensors.items():
        if array.dtype.kind in "OSU":
            elements = array.ravel().tolist()
            if not all(issubclass(kind, str | bytes) for kind in set(map(type, elements))):
                raise TypeError(f"the array {name!r} holds objects that are not texts")
            packed[name] = ("", array.shape, elements)
        else:
            packed[name] = (array.dtype.str, array.shape, array.tobytes())
    return packed


def unpack(packed: Packed) -> Tensors:
    tensors = {}
    for name, (dtype, shape, data) in packed.items():
        if dtype:
            tensors[name] = np.frombuffer(bytearray(data), _dtype(dtype)).reshape(shape)
        else:
            tensors[name] = np.array(data, object).reshape(shape)
    return tensors


def _dtype(spelling: str) -> Any:
    if spelling != _BFLOAT16:
        return spelling
    import ml_dtypes

    return ml_dtypes.bfloat16


def send(end: socket.socket, message: Any, deadline: float | None = None) -> None:
    data = encode(message)
    _wait_until(end, deadline)
    end.sendall(len(data).to_bytes(LENGTH_BYTES) + data)


def receive(end: socket.socket, deadline: float | None = None) -> Any:
    """Raises EOFError if the other side has gone, and TimeoutError at the deadline, which is by time.monotonic."""
    length = int.from_bytes(_read(end, LENGTH_BYTES, deadline))
    return msgspec.msgpack.decode(_read(end, length, deadline))


def _read(end: socket.socket, count: int, deadline: float | None) -> bytearray:
    data = bytearray(count)
    unfilled = memoryview(data)
    while unfilled:
        _wait_until(end, deadline)
        if not (filled := end.recv_into(unfilled)):
            raise EOFError
        unfilled = unfilled[filled:]
    return data


def _wait_until(end: socket.socket, deadline: float | None) -> None:
    if deadline is not None:
        end.settimeout(min(max(deadline - time.monotonic(), 0.001), 1e8))
