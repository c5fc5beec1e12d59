"""What crosses between the server and a process of users' code.

It is MessagePack, and not a pickle like the family's other messages, so that nothing in it can name a class to import.
"""

import socket
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

Tensors = dict[str, NDArray[Any]]  # as in core.datatypes, which is slow to import
Packed = dict[str, tuple[str, tuple[int, ...], Any]]

LENGTH_BYTES = 8
USUAL_BYTES = 2**16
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


def send(end: socket.socket, message: Any) -> None:
    data = encode(message)
    end.sendall(len(data).to_bytes(LENGTH_BYTES) + data)


def receive(end: socket.socket) -> Any:
    """Raises EOFError if the other side has gone. The two take turns, so all that can be read is of one message."""
    start = end.recv(USUAL_BYTES)
    if len(start) < LENGTH_BYTES:
        start = _filled(end, start, LENGTH_BYTES)
    size = LENGTH_BYTES + int.from_bytes(start[:LENGTH_BYTES])
    whole = start if len(start) == size else _filled(end, start, size)
    return msgspec.msgpack.decode(memoryview(whole)[LENGTH_BYTES:])


def _filled(end: socket.socket, start: bytes, size: int) -> Any:
    # Unlike a bytearray's, its memory is not touched until it is filled, whatever size has been claimed.
    data = np.empty(size, np.uint8).data
    data[: len(start)] = start
    unfilled = data[len(start) :]
    while unfilled:
        if not (count := end.recv_into(unfilled)):
            raise EOFError
        unfilled = unfilled[count:]
    return data
