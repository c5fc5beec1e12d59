"""gzip and deflate, over a whole body."""

import zlib
from functools import lru_cache

from jitney_runtime.core.errors import InvalidRequestError, TooLargeError, quote

_WINDOW_BITS = {b"gzip": 31, b"x-gzip": 31, b"deflate": 15}
# Most HTTP libraries offer several encodings on every request, and a small reply is quicker sent as it is.
SMALLEST_WORTH_COMPRESSING = 1024


class UnknownEncodingError(InvalidRequestError):
    """The body is compressed, or written, in a way that the server does not read."""


def decompress(body: bytes, encoding: bytes, max_bytes: int) -> bytes:
    encoding = encoding.strip().lower()
    if encoding in (b"", b"identity"):
        return body
    if encoding not in _WINDOW_BITS:
        raise UnknownEncodingError(f"Content-Encoding {quote(encoding.decode('latin-1'))} is not gzip or deflate")
    stream = zlib.decompressobj(_WINDOW_BITS[encoding])
    try:
        inflated = stream.decompress(body, max_bytes + 1)
    except zlib.error as error:
        raise InvalidRequestError(f"the body is not valid {encoding.decode()}: {error}") from error
    if len(inflated) > max_bytes:
        raise TooLargeError(f"the body inflates to more than the limit of {max_bytes} bytes")
    if not stream.eof:
        raise InvalidRequestError(f"the {encoding.decode()} body is truncated")
    if stream.unused_data:
        raise InvalidRequestError(f"{len(stream.unused_data)} bytes follow the end of the {encoding.decode()} stream")
    return inflated


def choose_encoding(accepted: bytes, size: int) -> bytes | None:
    if size < SMALLEST_WORTH_COMPRESSING and b"," in accepted:
        return None
    return _preferred(accepted[:256])


def compress(body: bytes, encoding: bytes) -> bytes:
    # Tensors hardly shrink further at the slower levels.
    return zlib.compress(body, 1, _WINDOW_BITS[encoding])


@lru_cache(maxsize=64)
def _preferred(accepted: bytes) -> bytes | None:
    weights = {}
    for offer in accepted.lower().replace(b" ", b"").split(b","):
        name, _, weight = offer.partition(b";q=")
        # Weights are decimals from 0 to 1, so without their trailing zeros they sort as text.
        weights[name] = (weight or b"1").rstrip(b"0").rstrip(b".").lstrip(b"0")
    best = max((b"gzip", b"deflate"), key=lambda name: weights.get(name, b""))
    return best if weights.get(best) else None
