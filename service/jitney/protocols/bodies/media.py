"""What `Content-Type` and `Accept` say."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from python_multipart.multipart import parse_options_header

from jitney.protocols.wire import Headers

JSON, CSV, NPY = "application/json", "text/csv", "application/x-npy"
# Browsers on Windows give a .csv file Excel's type.
CSV_TYPES = frozenset([CSV, "application/csv", "text/tab-separated-values", "application/vnd.ms-excel"])

_is_weight = re.compile(r"[01](\.[0-9]*)?|\.[0-9]+").fullmatch


class Media(NamedTuple):
    name: str
    options: Mapping[str, str]  # in lower case


def sent(headers: Headers) -> Media:
    return _media(headers.get(b"content-type", b"")[:256])


def accepted(headers: Headers, offers: tuple[str, ...]) -> Media:
    """The best of `offers`. It is the first if the caller takes none of them, or all alike."""
    return _best(headers.get(b"accept", b"")[:1024], offers)


def is_json_both_ways(headers: Headers) -> bool:
    return sent(headers).name not in CSV_TYPES and accepted(headers, (JSON, CSV)).name == JSON


@lru_cache(maxsize=256)
def _media(text: bytes) -> Media:
    try:
        name, options = parse_options_header(text.lower())
    except (ValueError, TypeError, AssertionError):
        name, options = text.lower().partition(b";")[0], {}
    return Media(
        name.decode("latin-1").strip(), {key.decode("latin-1"): each.decode("latin-1") for key, each in options.items()}
    )


@lru_cache(maxsize=256)
def _best(accept: bytes, offers: tuple[str, ...]) -> Media:
    ranges = [_media(each) for each in accept.split(b",")]
    best, best_rank = Media(offers[0], {}), (0.0, 0, 0)
    for offer in offers:
        # The most specific range that fits an offer gives its weight.
        patterns = ["*/*", f"{offer.partition('/')[0]}/*", offer]
        fitting = [(patterns.index(each.name), -place) for place, each in enumerate(ranges) if each.name in patterns]
        if not fitting:
            continue
        detail, place = max(fitting)
        options = ranges[-place].options
        weight = float(options["q"]) if _is_weight(options.get("q", "")) else 1.0
        if weight and (weight, detail, place) > best_rank:
            best, best_rank = Media(offer, options), (weight, detail, place)
    return best
