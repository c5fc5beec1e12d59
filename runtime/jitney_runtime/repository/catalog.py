"""Lists the models in all the places that a server was given: paths, Hugging Face and object stores."""

import asyncio
import logging
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from jitney_runtime.config.options import Options
from jitney_runtime.config.overrides import Overrides, roll_out_overrides
from jitney_runtime.core.errors import InvalidRequestError, LoadError, NoModelError, quote
from jitney_runtime.core.threads import background
from jitney_runtime.loading.named_files import named_files
from jitney_runtime.repository.downloads import Downloads
from jitney_runtime.repository.layouts import find_listings, skipped_code, with_checked_name
from jitney_runtime.repository.listings import Listing, choose_versions, list_only_version, listing_of
from jitney_runtime.sources import hub, stores
from jitney_runtime.sources.source import Source

Place = str | os.PathLike[str]

log = logging.getLogger(__name__)


class Catalog:
    def __init__(
        self,
        places: Iterable[Place],
        cache_folder: Path,
        may_be_empty: bool = False,
        overrides: Overrides = (),
        allow_code: bool = False,
    ) -> None:
        """Downloads nothing. Raises LoadError for a place that is plainly wrong."""
        self._places = list(dict.fromkeys(os.fspath(place) for place in places))
        self._mirrors = {
            each: stores.Mirror(each, cache_folder, choose_versions, named_files, roll_out_overrides(overrides))
            for each in self._places
            if stores.is_address(each)
        }
        self.downloads = Downloads(self._mirrors)
        self._may_be_empty = may_be_empty
        self._overrides, self._allow_code = overrides, allow_code
        self.skipped: list[str] = []  # folders of code, which is not allowed
        self._repositories: set[str] = set()
        self._found = {place: self._list(place) for place in self._places if place not in self._mirrors}
        self._unreadable: set[str] = set()
        self.listings = _by_name(self._found.values(), allow_clashes=False)

    def scan(self) -> dict[str, Listing]:
        """Blocks, but waits for no store. A place that cannot be read keeps its last listing."""
        failed: list[Listing] = []
        for place in self._places:
            problem = None
            try:
                if self._may_list(place):
                    self._found[place] = self._list(place)
                self._unreadable.discard(place)
            except LoadError as error:
                problem = str(error)
                if place in self._found and place not in self._unreadable:
                    log.warning("cannot look for changes", extra={"place": place, "error": problem})
                self._unreadable.add(place)
            if place in self._mirrors:
                failed += self._never_copied(place, problem)
        self.listings = _by_name([*self._found.values(), failed])
        return self.listings

    @property
    def local_paths(self) -> list[Path] | None:
        """None if a place is a store."""
        paths = [Path(place).expanduser().absolute() for place in self._places if not hub.is_address(place)]
        return None if self._mirrors else paths

    def glance(self) -> dict[str, Listing]:
        """What is there now, without a download. Safe beside a scan."""
        found = []
        for place in filter(self._may_list, self._places):
            try:
                found.append(self._list(place))
            except LoadError:
                found.append(self._found.get(place, []))
        return _by_name(found)

    async def fetch(self, name: str) -> None:
        """Brings a model up to date, and looks for any steps that are missing. It waits for no other model's store."""
        if not self._mirrors:
            return
        known = await background.run(self.glance)
        if name in known and (place := known[name].wanted[0].address) in self._mirrors:
            await background.run(self.downloads.update, place)
            if failure := self.downloads.outages.get(place) or self._mirrors[place].held_back.get(name):
                raise InvalidRequestError(f"{quote(name)}: {failure}")
            known = await background.run(self.glance)
        if not _is_complete(name, known):
            for update in asyncio.as_completed([background.run(self.downloads.update, each) for each in self._mirrors]):
                await update
                if _is_complete(name, await background.run(self.glance)):
                    return

    def ask_for_older(self, listing: Listing) -> None:
        """No version of it loads. If it is in a store, the next download brings one more."""
        if mirror := self._mirrors.get(listing.wanted[0].address or ""):
            mirror.older[listing.name] = len(listing.older) + 1

    def _may_list(self, place: str) -> bool:
        return place not in self._mirrors or place in self.downloads.listed or bool(self._mirrors[place].copied)

    def _never_copied(self, place: str, problem: str | None) -> list[Listing]:
        """A failed model for each that a store has yet to give, whatever the cache holds from an earlier run."""
        mirror = self._mirrors[place]
        if place in self.downloads.awaited:
            return []
        problems = {name: str(error) for name, error in mirror.held_back.items() if not mirror.has_copied(name)}
        if not problems and place not in self._found and (problem := problem or self.downloads.outages.get(place)):
            problems = {mirror.name: problem}
        sources = [Source(name, "1", mirror.path, None, why, place) for name, why in problems.items()]
        return [with_checked_name(listing_of(source)) for source in sources]

    def _list(self, place: str) -> list[Listing]:
        if hub.is_address(place):
            source = Source(hub.parse(place).name, "1", Path(place), address=place, overrides=self._overrides)
            return [with_checked_name(list_only_version(source))]
        mirror = self._mirrors.get(place)
        path = mirror.path if mirror else Path(place).expanduser().absolute()
        try:
            listings = find_listings(path, place in self._repositories, self._overrides, self._allow_code)
        except NoModelError as error:
            if self._may_be_empty:
                self._note_skipped(path, [])
                return []
            raise LoadError(str(error).replace(str(mirror.path), place) if mirror else str(error)) from error
        if any((source.folder or source.path).parent == path for each in listings for source in each.wanted):
            self._repositories.add(place)  # for good, or one stray model.onnx would replace all its models
        self._note_skipped(path, listings)
        if mirror is None:
            return listings
        return [_from_address(each, place) for each in listings if mirror.has_copied(each.name)]

    def _note_skipped(self, path: Path, listings: list[Listing]) -> None:
        with suppress(OSError):  # the next look will report it
            for note in () if self._allow_code else skipped_code(path, listings):
                if note not in self.skipped:
                    self.skipped = [*self.skipped, note]
                    log.warning("code skipped", extra={"note": note})


def find_sources(places: Iterable[Place]) -> list[Source]:
    """For each model, the version that a request with none would get."""
    catalog = Catalog(places, Options().cache_folder)
    catalog.downloads.update_all()
    return [listing.wanted[0] for listing in catalog.scan().values()]


def _is_complete(name: str, listings: dict[str, Listing]) -> bool:
    return name in listings and all(step in listings for step in listings[name].steps)


def _from_address(listing: Listing, address: str) -> Listing:
    wanted = tuple(replace(source, address=address) for source in listing.wanted)
    return replace(listing, wanted=wanted, older=tuple(replace(source, address=address) for source in listing.older))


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
