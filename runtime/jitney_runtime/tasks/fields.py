"""The rule for each field of a model's files: it is applied, known to be harmless, refused, or shown as unknown."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, TypeVar, cast

from jitney_runtime.core.errors import LoadError, shorten

T = TypeVar("T")
_KINDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    list: "a list",
    dict: "an object",
}


class RefusedError(LoadError):
    """A field needs a step that jitney lacks. The model loads all the same, and serves only its tensors."""

    def __init__(self, file: str, name: str, value: Any, why: str) -> None:
        """`why` says what it needs, and what to do."""
        super().__init__(f"{file} has {name}: {shorten(json.dumps(value, ensure_ascii=False))}, {why}")


class UnreadableError(RefusedError):
    """The same, for a whole file."""

    def __init__(self, message: str) -> None:
        LoadError.__init__(self, message)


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


@dataclass(frozen=True)
class Stated:
    """A JSON object of a model's files, or one within it."""

    file: str
    fields: Mapping[str, Any]
    within: str = ""

    def get(self, name: str, kind: type[T]) -> T | None:
        """A value of another kind is refused. An int passes for a float, and 0 and 1 for a bool."""
        value: Any = self.fields.get(name)
        if kind is bool and value in (0, 1):
            value = bool(value)
        if value is None or type(value) is kind or (kind is float and type(value) is int):
            return cast(T | None, value)
        raise self.refusal(name, f"which should be {_KINDS[kind]}")

    def section(self, name: str) -> "Stated":
        return Stated(self.file, self.get(name, dict) or {}, f"{self.within}{name}.")

    def refusal(self, name: str, why: str) -> RefusedError:
        return RefusedError(self.file, self.within + name, self.fields.get(name), why)

    def account_for(self, findings: Findings, known: Iterable[str]) -> None:
        findings.account_for(self.file, self.fields, known, self.within)
