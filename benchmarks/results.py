"""What a work measured, and whether that meets its targets."""

import operator
from dataclasses import dataclass, field
from statistics import median
from typing import Literal

Relation = Literal[">=", "<=", "<"]
RELATIONS = {">=": operator.ge, "<=": operator.le, "<": operator.lt}


@dataclass
class Figure:
    unit: str
    runs: list[float] = field(default_factory=list)
    non_200: int = 0
    socket_errors: int = 0
    note: str = ""

    def add(self, run: float, non_200: int, socket_errors: int) -> None:
        self.runs.append(run)
        self.non_200 += non_200
        self.socket_errors += socket_errors

    @property
    def median(self) -> float:
        return median(self.runs)

    @property
    def errors(self) -> str:
        failed = self.non_200 or self.socket_errors
        return f"{self.non_200} non-200, {self.socket_errors} socket errors" if failed else ""


@dataclass(frozen=True)
class Target:
    name: str
    value: float
    relation: Relation
    bound: float
    flaw: str = ""  # why the value cannot be trusted

    @property
    def verdict(self) -> str:
        if self.flaw:
            return f"void: {self.flaw}"
        return "met" if RELATIONS[self.relation](self.value, self.bound) else "missed"


@dataclass(frozen=True)
class Result:
    figures: dict[str, Figure]
    targets: list[Target]


def against(figures: dict[str, Figure], peer: str, relation: Relation, bound: float) -> Result:
    """Holds jitney's median to a multiple of the peer's, if both ran."""
    if not {"jitney", peer} <= figures.keys():
        return Result(figures, [])
    ours, theirs = figures["jitney"], figures[peer]
    ratio = ours.median / theirs.median if theirs.median else float("nan")
    flaw = "requests failed" if ours.errors or theirs.errors else ""
    return Result(figures, [Target(f"jitney / {peer}", ratio, relation, bound, flaw)])
