"""LightGBM saves the categories of a data frame's columns in order, but not which columns those were."""

import re
from collections.abc import Collection
from typing import Any

from .samples import Refusal

Way = list[int]  # a column for each list of categories


def named_categories(header: dict[str, str], text: str, lists: list[list[Any]]) -> dict[int, list[Any]]:
    """By the column's position."""
    if not lists:
        return {}
    seen = header["feature_infos"].split(" ")
    highest = list(map(_highest_code, seen))
    as_categories = {position for position, each in enumerate(seen) if each[0] not in "[n"}
    if declared := re.search(r"^\[categorical_feature: ([\d,]+)\]$", text, re.MULTILINE):
        as_categories |= set(map(int, declared[1].split(",")))
    fitting = [[at for at, code in enumerate(highest) if code < len(known)] for known in lists]
    filling = [[at for at, code in enumerate(highest) if code == len(known) - 1] for known in lists]
    is_text = [bool(known) and isinstance(known[0], str) for known in lists]

    # By default it splits those columns as categories, and no others. It splits ordered categories as numbers.
    usual = [[at for at in each if at in as_categories] for each in fitting]
    attempts = [(usual, set()), (fitting, as_categories), (fitting, set())]
    choices, required = next((attempt for attempt in attempts if _two_ways(*attempt)), attempts[-1])
    ways = _two_ways(choices, required)
    if len(ways) > 1:
        # The likelier column will do for texts: if that were wrong, each row would be refused and none misread.
        likely = [
            [at for at in each if at in filling[number] or not is_text[number]] or each
            for number, each in enumerate(choices)
        ]
        ways = _two_ways(likely, required) or ways
    doubtful = set(ways[0]) ^ set(ways[-1]) if ways else set(as_categories)
    for number, chosen in enumerate(ways[0] if ways else []):
        # Integers are misread in silence, so no other column may fit them better.
        if not is_text[number] and chosen not in filling[number] and (better := set(filling[number]) - set(ways[0])):
            doubtful |= {chosen, *better}
    if doubtful or not ways:
        names = " and ".join(f'"{header["feature_names"].split(" ")[at]}"' for at in sorted(doubtful))
        raise Refusal(
            f"LightGBM does not save which columns were pandas categories, and {names or 'several'} are in doubt; "
            "give them unordered categories of text, or encode them in a pipeline"
        )
    return dict(zip(ways[0], lists, strict=True))


def _highest_code(seen: str) -> float:
    """Of a feature's values in training, as "[0:2]", "-1:0:2:1" or "none". Infinite, if they are no codes."""
    if seen == "none":
        return 0
    values = seen.strip("[]").split(":")
    are_codes = all(each.isdigit() or (each == "-1" and seen[0] != "[") for each in values)
    return max(map(int, values)) if are_codes else float("inf")


def _two_ways(choices: list[list[int]], required: Collection[int]) -> list[Way]:
    """Up to two ways to take one of each list of choices, in rising order, and with all of `required` among them."""
    by_last: dict[int, list[Way]] = {-1: [[]]}
    for each in choices:
        following: dict[int, list[Way]] = {}
        for last, ways in by_last.items():
            limit = min((at for at in required if at > last), default=float("inf"))
            for at in each:
                if last < at <= limit and len(found := following.setdefault(at, [])) < 2:
                    found += [[*way, at] for way in ways[: 2 - len(found)]]
        by_last = following
    return [way for last, ways in by_last.items() if last >= max(required, default=-1) for way in ways][:2]
