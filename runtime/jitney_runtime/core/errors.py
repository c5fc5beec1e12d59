"""Every failure that jitney explains. A message says what was wrong, where, and what to do."""

import difflib
import json
from collections.abc import Iterable


class JitneyError(Exception):
    """The base of jitney's errors."""


class LoadError(JitneyError):
    """A model or its settings cannot be loaded."""


class LoadLaterError(LoadError):
    """The same files may load later, as when there is room for them."""


class NoModelError(LoadError):
    """A folder holds no model."""


class DeviceError(JitneyError):
    """A device is missing, unusable or has failed."""


class DeviceLostError(DeviceError):
    """Every later call to the device will fail too, until the process restarts."""


class RunStoppedError(DeviceError):
    """A run passed its time limit, and was stopped. The device is sound."""


class CodeError(JitneyError):
    """A model's own Python has failed, through no fault of the request."""


class UnsupportedError(CodeError):
    """A model's own Python says that it cannot do what was asked."""


class InvalidRequestError(JitneyError):
    """The request is malformed, or the model fails on it when it runs alone."""


class UnknownSequenceError(InvalidRequestError):
    """The request continues a sequence that this engine does not have."""


class TooLargeError(InvalidRequestError):
    """The request is past a stated limit."""


class OverloadedError(JitneyError):
    """There is no room for the request now. It has not run, and may be sent again."""


class OutOfMemoryError(OverloadedError):
    """A run needed more memory than the device had."""


class ExpiredError(JitneyError):
    """The request's timeout passed, or would have, before it could run."""


class NotFoundError(JitneyError):
    """No such model or version exists."""


class NotReadyError(JitneyError):
    """The model is loading, has failed to load or is closed."""


def shorten(text: str, limit: int = 80) -> str:
    return text if len(text) <= limit else f"{text[:limit]}..."


def quote(text: str) -> str:
    """Someone else's text, made short and unambiguous for a message."""
    return json.dumps(shorten(text), ensure_ascii=False)


def quote_all(texts: Iterable[str]) -> str:
    return shorten(", ".join(map(quote, texts)), 400) or "none"


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, else all of them."""
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word[:80].lower(), by_lower_case, n=1)
    if nearest:
        return f"did you mean {quote(by_lower_case[nearest[0]])}?"
    return f"known: {quote_all(by_lower_case.values())}"
