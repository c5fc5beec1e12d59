"""What a work measured, and whether that meets its targets."""

import math
import operator
from dataclasses import dataclass, field
from statistics import median
from typing import Literal

from jitney.bench.tally import BUSY_SHARE

Relation = Literal[">=", "<=", "<"]
RELATIONS = {">=": operator.ge, "<=": operator.le, "<": operator.lt}
PEERS = ("mosec", "triton", "fastapi", "mlserver", "fastembed", "infinity")


@dataclass(frozen=True)
class ClosedLoop:
    completed: int  # 200s only
    per_second: float
    median_ms: float
    non_200: int
    socket_errors: int
    busy_share: float  # of one core, by the load generator


@dataclass
class Figure:
    unit: str
    runs: list[float] = field(default_factory=list)
    non_200: int = 0
    socket_errors: int = 0
    note: str = ""
    flaw: str = ""  # why the runs cannot be trusted, besides failed requests

    def add(self, value: float, run: ClosedLoop) -> None:
        self.runs.append(value)
        self.non_200 += run.non_200
        self.socket_errors += run.socket_errors
        if run.busy_share > BUSY_SHARE:
            self.flaw = f"the generator was the limit (it was busy {run.busy_share:.0%} of the time)"

    @property
    def median(self) -> float:
        return median(self.runs)

    def over(self, other: "Figure") -> float:
        return self.median / other.median if other.median else math.nan

    def beats(self, other: "Figure") -> bool:
        return self.median > other.median if self.unit == "req/s" else self.median < other.median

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


@dataclass
class Result:
    figures: dict[str, Figure]
    targets: list[Target]
    conditions: dict[str, str] = field(default_factory=dict)  # the machine, the flags and the time

    @property
    def winning_peers(self) -> list[str]:
        ours = self.figures.get("jitney")
        return [name for name, figure in self.figures.items() if ours and name in PEERS and figure.beats(ours)]


def ratio(figures: dict[str, Figure], ours: str, theirs: str, relation: Relation, bound: float) -> list[Target]:
    """Holds one median to a multiple of another. There is no target unless both ran."""
    if not {ours, theirs} <= figures.keys():
        return []
    pair = figures[ours], figures[theirs]
    flaw = "requests failed" if any(figure.errors for figure in pair) else pair[0].flaw or pair[1].flaw
    return [Target(f"{ours} / {theirs}", pair[0].over(pair[1]), relation, bound, flaw)]
