"""Logs as JSON, one object a line, on standard error."""

import json
import logging
import os
import sys
import time
from datetime import UTC, datetime

# uvicorn adds the last.
_BUILT_IN_FIELDS = {*logging.makeLogRecord({}).__dict__, "message", "color_message"}


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
        }
        line |= {key: value for key, value in vars(record).items() if key not in _BUILT_IN_FIELDS and value is not None}
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


def configure_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    for ours in ("jitney", "jitney_runtime"):
        logging.getLogger(ours).setLevel(logging.INFO)
    # It logs each malformed upload as an error, which the request's own line already reports.
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)
    logging.captureWarnings(True)
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


class Throttle:
    """Keeps a flood of failures from spending the server on its log."""

    def __init__(self, lines_a_second: int) -> None:
        self._limit = lines_a_second
        self._second = 0
        self._used = 0
        self._skipped = 0

    def allow(self) -> bool:
        second = int(time.monotonic())
        if second != self._second:
            self._second, self._used = second, 0
        self._used += 1
        self._skipped += self._used > self._limit
        return self._used <= self._limit

    def take_skipped(self) -> int:
        skipped, self._skipped = self._skipped, 0
        return skipped
