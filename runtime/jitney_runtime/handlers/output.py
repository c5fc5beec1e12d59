"""Turns what users' code prints, and what its program logs, into the server's log lines."""

import codecs
import json
import logging
import os
import selectors
import time
from collections.abc import Mapping
from contextlib import suppress

# A longer line is logged in pieces.
LONGEST_TEXT = 8192
# A line with no end yet is logged after this much silence.
PATIENCE_SECONDS = 0.5
# After logging, the reader rests this many times as long. So a flood slows the code that prints, and no other model.
REST = 2
RECORDS = "records"  # the stream that `Link` writes

log = logging.getLogger(__name__)


def relay_output(streams: Mapping[int, str], about: Mapping[str, object]) -> None:
    """Blocks until all these pipes end, and closes them. They are by descriptor."""
    with selectors.DefaultSelector() as selector:
        for descriptor, name in streams.items():
            selector.register(descriptor, selectors.EVENT_READ, _Lines(name, about))
        while keys := list(selector.get_map().values()):
            ready = selector.select(PATIENCE_SECONDS if any(key.data.rest for key in keys) else None)
            started = time.thread_time()
            for key in () if ready else keys:
                key.data.flush()
            for key, _ in ready:
                if chunk := os.read(key.fd, 2**14):
                    key.data.feed(chunk)
                else:
                    key.data.flush()
                    selector.unregister(key.fd)
                    os.close(key.fd)
            time.sleep(REST * (time.thread_time() - started))


class _Lines:
    def __init__(self, stream: str, about: Mapping[str, object]) -> None:
        self.rest = ""
        self._stream, self._about = stream, about
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode

    def feed(self, chunk: bytes) -> None:
        *lines, self.rest = (self.rest + self._decode(chunk)).split("\n")
        for line in lines:
            self._log(line)
        if len(self.rest) >= LONGEST_TEXT:
            self.flush()

    def flush(self) -> None:
        if self._stream != RECORDS:
            self._log(self.rest)
            self.rest = ""

    def _log(self, line: str) -> None:
        if self._stream == RECORDS:
            with suppress(ValueError):  # a fork wrote into it
                level, message, fields = json.loads(line)
                number = logging.getLevelNamesMapping().get(level.upper(), logging.INFO)
                log.log(number, message, extra={**self._about, **fields})
            return
        line = line.removesuffix("\r")
        for start in range(0, len(line), LONGEST_TEXT):
            text = line[start : start + LONGEST_TEXT]
            log.info("handler output", extra={**self._about, "stream": self._stream, "text": text})
