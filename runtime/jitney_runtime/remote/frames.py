"""Messages as bytes. A large array travels in a frame of its own, so that neither loop ever copies it all at once."""

import pickle
from collections.abc import Iterator
from typing import Any

import numpy as np

# Each frame starts with its length. That of an array's is negative.
LENGTH_BYTES = 8
LARGE_BYTES = 2**16


def frames_of(messages: list[Any]) -> list[bytes | memoryview]:
    """They refer to the messages' large arrays, which must not change afterwards."""
    frames: list[bytes | memoryview] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        data = buffer.raw()
        if len(data) >= LARGE_BYTES:
            frames.extend(((-len(data)).to_bytes(LENGTH_BYTES, signed=True), data))
        return len(data) < LARGE_BYTES

    pickled = pickle.dumps(messages, pickle.HIGHEST_PROTOCOL, buffer_callback=stays_inside)
    return [*frames, len(pickled).to_bytes(LENGTH_BYTES), pickled]


class FrameReader:
    def __init__(self) -> None:
        self._unread = bytearray()
        self._arrays: list[memoryview] = []  # for the messages that follow
        self._unfilled = memoryview(b"")  # of the last of those

    def feed(self, data: bytes) -> Iterator[Any]:
        """The messages that are now complete."""
        unread = self._unread
        unread += data
        while unread:
            if self._unfilled:
                count = min(len(unread), len(self._unfilled))
                self._unfilled[:count] = memoryview(unread)[:count]
                self._unfilled = self._unfilled[count:] or memoryview(b"")
                del unread[:count]
                continue
            length = int.from_bytes(unread[:LENGTH_BYTES], signed=True)
            if len(unread) < LENGTH_BYTES + max(length, 0):
                return
            if length < 0:
                self._unfilled = np.empty(-length, np.uint8).data
                self._arrays.append(self._unfilled)
                del unread[:LENGTH_BYTES]
                continue
            messages = pickle.loads(memoryview(unread)[LENGTH_BYTES : LENGTH_BYTES + length], buffers=self._arrays)
            self._arrays = []
            del unread[: LENGTH_BYTES + length]
            yield from messages
