"""Lists the models in all the places that a server was given: paths, Hugging Face and object stores."""

import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from jitney_runtime.config.options import Options
from jitney_runtime.config.overrides import Overrides, roll_out_overrides
from jitney_runtime.core.errors import LoadError, NoModelError, quote
from jitney_runtime.repository.layouts import find_listings, with_checked_name
from jitney_runtime.repository.listings import Listing, choose_versions, list_only_version, listing_of
from jitney_runtime.sources import hub, stores
from jitney_runtime.sources.source import Source

Place = str | os.PathLike[str]

log = logging.getLogger(__name__)


class Catalog:
    def __init__(
        self, places: Iterable[Place], cache_folder: Path, may_be_empty: bool = False, overrides: Overrides = ()
    ) -> None:
        """Downloads nothing. Raises LoadError for a place that is plainly wrong."""
        self._places = list(dict.fromkeys(os.fspath(place) for place in places))
        self._mirrors = {
            each: stores.Mirror(each, cache_folder, choose_versions, roll_out_overrides(overrides))
            for each in self._places
            if stores.is_address(each)
        }
        self._may_be_empty = may_be_empty
        self._overrides = overrides
        self._repositories: set[str] = set()
        self._found = {place: self._list(place) for place in self._places if place not in self._mirrors}
        self._failures: dict[str, str] = {}
        self.listings = _by_name(self._found.values(), allow_clashes=False)

    def scan(self) -> dict[str, Listing]:
        """Blocks. A place that cannot be read keeps its last listing, so that an outage unloads nothing."""
        for place in self._places:
            try:
                if mirror := self._mirrors.get(place):
                    mirror.update()
                self._found[place] = self._list(place)
                self._failures.pop(place, None)
            except LoadError as error:
                if place in self._found and place not in self._failures:
                    log.warning("cannot look for changes", extra={"place": place, "error": str(error)})
                self._failures[place] = str(error)
        never_read = [
            with_checked_name(listing_of(Source(mirror.name, "1", mirror.path, None, self._failures[place], place)))
            for place, mirror in self._mirrors.items()
            if place not in self._found
        ]
        self.listings = _by_name([*self._found.values(), never_read])
        return self.listings

    def glance(self) -> dict[str, Listing]:
        """What is there now, without a download. Safe beside a scan."""
        found = []
        for place, last in list(self._found.items()):
            try:
                found.append(self._list(place))
            except LoadError:
                found.append(last)
        return _by_name(found)

    def _list(self, place: str) -> list[Listing]:
        if hub.is_address(place):
            source = Source(hub.parse(place).name, "1", Path(place), address=place, overrides=self._overrides)
            return [with_checked_name(list_only_version(source))]
        mirror = self._mirrors.get(place)
        path = mirror.path if mirror else Path(place).expanduser().absolute()
        try:
            listings = find_listings(path, place in self._repositories, self._overrides)
        except NoModelError as error:
            if self._may_be_empty:
                return []
            raise LoadError(str(error).replace(str(mirror.path), place) if mirror else str(error)) from error
        if any((source.folder or source.path).parent == path for each in listings for source in each.wanted):
            self._repositories.add(place)  # for good, or one stray model.onnx would replace all its models
        return [_from_address(each, place) for each in listings] if mirror else listings


def find_sources(places: Iterable[Place]) -> list[Source]:
    """For each model, the version that a request with none would get."""
    return [listing.wanted[0] for listing in Catalog(places, Options().cache_folder).scan().values()]


def _from_address(listing: Listing, address: str) -> Listing:
    return replace(listing, wanted=tuple(replace(source, address=address) for source in listing.wanted))


def _by_name(found: Iterable[Sequence[Listing]], allow_clashes: bool = True) -> dict[str, Listing]:
    named: dict[str, Listing] = {}
    for listing in (each for listings in found for each in listings):
        first = named.setdefault(listing.name, listing)
        if (one := first.wanted[0].path) != (other := listing.wanted[0].path):
            clash = f"two models are named {quote(listing.name)}: {one} and {other}"
            if not allow_clashes:
                raise LoadError(clash)
            named[listing.name] = first.with_problem(clash)
    return named
