"""Rows made from the fitted model, to compare on: they reach its branches, and sit at and beside each threshold."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .features import FP64, LARGEST, Column, Feature
from .samples import Array
from .table_graph import Graph
from .trees import Tree, goes_left, magnitudes

ORDINARY_ROWS = 300
MOST_SPLITS = 1200
MOST_CELLS = 1_000_000
# How far from a threshold to stay, as a share of it, where the last bits of a feature may differ from the source's.
MARGIN = 1e-9

Row = dict[Column, Any]
Condition = tuple[int, bool]  # a node, and whether to go left there


def note_span(features: Sequence[Feature], lows: Array, highs: Array) -> None:
    """Where a step saw most of each feature's values."""
    for feature, low, high in zip(features, lows, highs, strict=True):
        if (
            feature.column
            and not feature.column.span
            and not feature.column.categories
            and np.isfinite([low, high]).all()
        ):
            below, above = _crossings(feature, np.array([low, high], FP64))
            if max(abs(above[0]), abs(below[1])) < LARGEST / 2:
                feature.column.span = (min(above[0], below[1]), max(above[0], below[1]))


def note_marks(feature: Feature, thresholds: Array) -> None:
    if feature.column and not feature.column.categories:
        feature.column.marks += np.concatenate(_crossings(feature, thresholds)).tolist()


def unseen_category(known: Sequence[Any]) -> Any:
    if known and isinstance(known[0], str):
        return max(known, key=len) + "?"
    return max(known, default=0) + 1 if max(known, default=0) < 2**63 - 1 else min(known) - 1


def _crossings(feature: Feature, thresholds: Array) -> tuple[Array, Array]:
    """For each threshold, the raw values just left and just right of it."""
    margin = 0 if feature.is_exact else MARGIN * magnitudes(thresholds)
    return feature.last_within(thresholds - margin), np.nextafter(feature.last_within(thresholds + margin), np.inf)


class Probes:
    def __init__(self, graph: Graph, columns: Sequence[Column]) -> None:
        self._random = np.random.default_rng(0)
        self._columns = columns
        self._most_rows = max(MOST_CELLS // len(columns), 60)
        self._splits = self._choose_splits(graph)
        self._sides = self._find_sides()
        self._values = {column: self._usual_values(column) for column in columns}

    def ordinary(self, count: int) -> Array:
        """Rows of objects, with no gaps and nothing unseen."""
        rows = np.empty((count, len(self._columns)), object)
        for position, column in enumerate(self._columns):
            rows[:, position] = self._random.choice(self._values[column], count)
        return rows

    def rows(self) -> Array:
        """Call it once each column's `takes_gaps` is known. A gap is None."""
        changes = [{column: value} for column in self._columns for value in self._special_values(column)]
        changes = self._some(changes, self._most_rows // 3)
        changes += [row for split in self._splits for row in self._rows_at(*split)]
        with_gaps = [column for column in self._columns if column.takes_gaps]
        if with_gaps:
            for share in np.linspace(0.05, 1, min(ORDINARY_ROWS, self._most_rows) // 3):
                changes.append({column: None for column in with_gaps if self._random.random() <= share})
        changes = [{}] * min(ORDINARY_ROWS, self._most_rows // 3) + changes
        rows = self.ordinary(len(changes))
        positions = {column: at for at, column in enumerate(self._columns)}
        for row, change in zip(rows, changes, strict=True):
            for column, value in change.items():
                row[positions[column]] = value
        return rows

    def _some(self, items: Sequence[Any], count: int) -> list[Any]:
        return [items[index] for index in np.sort(self._random.permutation(len(items))[:count])]

    def _choose_splits(self, graph: Graph) -> list[tuple[list[Feature], Tree, list[Condition]]]:
        """Some of the splits, each as the way to it from the root. The last condition is the split's own."""
        total = sum(np.count_nonzero(tree.left >= 0) for _, trees in graph.forests for tree in trees)
        share = min(MOST_SPLITS, self._most_rows // 8) / max(total, 1)
        splits = []
        for features, trees in graph.forests:
            for tree in trees:
                inner = np.flatnonzero(tree.left >= 0)
                parents = np.full(len(tree.left), -1)
                parents[tree.left[inner]] = parents[tree.right[inner]] = inner
                for node in inner[self._random.random(len(inner)) < share].tolist():
                    way = [(node, True)]
                    while (parent := int(parents[way[-1][0]])) >= 0:
                        way.append((parent, tree.left[parent] == way[-1][0]))
                    splits.append((features, tree, way[::-1]))
        return splits

    def _find_sides(self) -> dict[tuple[Feature, float], tuple[float, float]]:
        """The raw values just left and right of each threshold on those ways."""
        thresholds: dict[Feature, set[float]] = {}
        for features, tree, way in self._splits:
            for node, _ in way:
                feature = features[tree.feature[node]]
                if feature.column and not feature.column.categories and feature.column.kind == "number":
                    thresholds.setdefault(feature, set()).add(tree.threshold[node])
        sides: dict[tuple[Feature, float], tuple[float, float]] = {}
        for feature, found in thresholds.items():
            listed = np.array(sorted(found))
            below, above = _crossings(feature, listed)
            sides |= {(feature, each): (low, high) for each, low, high in zip(listed, below, above, strict=True)}
            within = below[np.abs(below) < LARGEST / 2]
            if feature.column and not feature.column.span and len(within):
                reach = np.ptp(within) / 4 or max(abs(within[0]) / 4, 1)
                feature.column.span = (within.min() - reach, within.max() + reach)
        return sides

    def _usual_values(self, column: Column) -> Array:
        if column.categories:
            return np.array(column.categories, object)
        if column.kind == "text":
            return np.array([self._prose(column.words or ["text"]) for _ in range(ORDINARY_ROWS)], object)
        # Where nothing shows the data's scale they are positive, since some steps take only counts.
        values = self._random.uniform(*column.span, 200) if column.span else 10 ** self._random.uniform(-1.5, 1.5, 200)
        values[::4] = np.round(values[::4])
        valid = _within_domain(column, values)
        return (valid if len(valid) else values).astype(object)

    def _prose(self, words: Sequence[str]) -> str:
        chosen = [words[index] for index in self._random.integers(len(words), size=self._random.integers(1, 12))]
        chosen += [chosen[0]] * self._random.integers(3) + ["unheardof", f"{chosen[-1]}é"][: self._random.integers(3)]
        text = str(self._random.choice([" ", " ", ", ", "  ", "\n", "-"])).join(chosen)
        return [text, text.capitalize() + ".", text.title() + "!"][self._random.integers(3)]

    def _special_values(self, column: Column) -> list[Any]:
        values: list[Any] = [None] * 3 * column.takes_gaps
        if column.categories:
            values += self._some(column.categories, ORDINARY_ROWS)
            return values + ([] if column.is_closed else [unseen_category(column.categories)] * 3)
        if column.kind == "text":
            return [*values, "", " ", "?", "unheardof"]
        low, high = column.span or (0.0, 1.0)
        beyond = [low, high, 2 * low - high, 2 * high - low, 0.0]
        return [*values, *_within_domain(column, np.array(column.marks + beyond)).tolist()]

    def _rows_at(self, features: list[Feature], tree: Tree, way: list[Condition]) -> list[Row]:
        """Rows that reach the last node on the way, and leave it by each side."""
        row: Row = {}
        allowed: dict[Column, Array] = {}
        for node, is_left in way:
            feature = features[tree.feature[node]]
            if (column := feature.column) is None:
                options: tuple[list[Any], list[Any]] = ([], [])
            elif column.categories:
                values = allowed.get(column, self._values[column])
                values = values[self._random.permutation(len(values))[:ORDINARY_ROWS]]
                if column not in allowed and column.takes_gaps:
                    values = np.append(values, np.array([column.gap], object))
                went_left = goes_left(tree, node, feature.values(values))
                options = (values[went_left][:1].tolist(), values[~went_left][:1].tolist())
                allowed[column] = values[went_left == is_left]
            else:
                options = self._numbers_at(feature, column, tree, node)
            if column and (chosen := options[0 if is_left else 1]) and node != way[-1][0]:
                row[column] = chosen[0]
        return [row | {column: value} for value in (*options[0], *options[1])] if column else []

    def _numbers_at(self, feature: Feature, column: Column, tree: Tree, node: int) -> tuple[list[Any], list[Any]]:
        if (feature, tree.threshold[node]) not in self._sides:
            return [], []
        below, above = self._sides[feature, tree.threshold[node]]
        # A gap, and the values that FP32 and an integer column would hold, follow the two that are closest.
        near = [below, above, float(np.float32(below)), float(np.round(below))]
        values = _within_domain(column, np.array(list(dict.fromkeys(near))))
        values = np.append(values, [np.nan] * column.takes_gaps)
        went_left = goes_left(tree, node, feature.values(values))
        return values[went_left].tolist(), values[~went_left].tolist()


def _within_domain(column: Column, values: Array) -> Array:
    values = values[np.abs(values) < LARGEST / 2]
    for mapping in column.mappings:
        values = values[np.abs(mapping(values)) < LARGEST]
    return values
