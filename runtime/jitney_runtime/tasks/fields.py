"""The rule for each field of a model's files: it is applied, known to be harmless, refused, or shown as unknown."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from jitney_runtime.core.errors import LoadError, shorten


class RefusedError(LoadError):
    """A field needs a step that jitney lacks. The model loads all the same, and serves only its tensors."""

    def __init__(self, file: str, name: str, value: Any, why: str) -> None:
        """`why` says what it needs, and what to do."""
        super().__init__(f"{file} has {name}: {shorten(json.dumps(value, ensure_ascii=False))}, {why}")


@dataclass
class Findings:
    """What a task's builder notes on its way. They stand even if it then refuses."""

    unknown: dict[str, list[str]] = field(default_factory=dict)  # by file
    # Earlier releases did not give such a model this task, so it must not take another's calls that name no model.
    is_second_choice: bool = False

    def account_for(self, file: str, stated: Mapping[str, Any], known: Iterable[str], within: str = "") -> None:
        """`known` are the fields that are applied, refused or harmless, and may hold a `*`. A null asks for nothing."""
        patterns = list(known)
        for name, value in stated.items():
            if value is not None and not any(fnmatchcase(name, pattern) for pattern in patterns):
                names = self.unknown.setdefault(file, [])
                if within + name not in names:
                    names.append(within + name)
