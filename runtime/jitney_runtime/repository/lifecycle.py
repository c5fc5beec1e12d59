"""What to load or unload next, for one model. Pure: it sees no file, engine or clock."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple


@dataclass(frozen=True)
class There:
    """A mark stands for everything that a version is made from, and changes when any of it does."""

    wanted: Mapping[str, Hashable]  # each version that should serve, and its mark
    candidate: str | None = None  # the canary or shadow among them
    present: Collection[str] = ()  # every version that exists, wanted or not
    older: Sequence[str] = ()  # to try in turn while nothing serves


@dataclass(frozen=True)
class Loaded:
    serving: Hashable | None = None  # the mark of what answers requests
    tried: Hashable | None = None  # the mark of the last attempt, whether or not it succeeded


class Action(NamedTuple):
    verb: Literal["load", "unload"]
    version: str


def next_action(there: There, loaded: Mapping[str, Loaded]) -> Action | None:
    """Loads come first, and nothing that serves is unloaded until something can take its place."""
    for version in sorted(there.wanted, key=lambda each: (each == there.candidate, -int(each))):
        if loaded.get(version, Loaded()).tried != there.wanted[version]:
            return Action("load", version)
    is_serving = any(each.serving is not None for version, each in loaded.items() if version != there.candidate)
    spares = () if is_serving else there.older
    for version in spares:
        if loaded.get(version, Loaded()).tried is None:
            return Action("load", version)
    stable = [version for version in there.wanted if version != there.candidate]
    all_replaced = all(loaded[version].serving == there.wanted[version] for version in stable)
    any_serves = any(loaded[version].serving is not None for version in stable)
    for version in sorted(loaded.keys() - there.wanted.keys() - set(spares), key=int):
        if loaded[version].serving is None or all_replaced or (any_serves and version not in there.present):
            return Action("unload", version)
    return None
