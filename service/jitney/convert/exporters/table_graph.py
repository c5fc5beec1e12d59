"""The graph of a model over a table, built a step at a time, in FP64 as the source computes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from .features import FP64, Column, Feature, Kind, is_gap
from .names import names_read
from .samples import Array, Refusal

OPSETS = {"": 20, "ai.onnx.ml": 4, "com.microsoft": 1}
# What the reader feeds for a gap in a text column. It starts with a private-use character, so it is nobody's category.
MISSING_TEXT = "\ue000missing"
LARGEST_EXACT_INTEGER = 2**53
ELEMENT_TYPES = {"number": TensorProto.DOUBLE, "text": TensorProto.STRING, "long": TensorProto.INT64}


@dataclass(frozen=True)
class Prediction:
    """Names of tensors."""

    scores: str  # [N, width]: a regressor's values or a classifier's probabilities, or else its margins
    width: int
    choice: str | None = None  # [N]: the position of each row's class, if that is not where its best score is
    labels: str | None = None  # [N, width]: 0 or 1 for each class, where a row may have several
    margins: str | None = None  # what `decision_function` gives, with one column for two classes
    parts: "Sequence[Prediction]" = ()  # in place of the above, for a classifier with several targets
    outputs: dict[str, str] = field(default_factory=dict)  # or by name, for what is neither classifier nor regressor


Result = list[Feature] | Prediction
Converter = Callable[["Graph", Any, list[Feature]], Result | None]  # None: leave it to skl2onnx
CONVERTERS: dict[type, Converter] = {}
C = TypeVar("C", bound=Converter)


def converts(*classes: type) -> Callable[[C], C]:
    def register(converter: C) -> C:
        CONVERTERS.update(dict.fromkeys(classes, converter))
        return converter

    return register


class Graph:
    def __init__(self, last_step: Any = None) -> None:
        self.last_step = last_step  # a step that can both transform and predict does the latter here
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.forests: list[tuple[list[Feature], list[Any]]] = []  # each set of trees, and what it reads
        self.has_selection = False  # whether any step picks columns, so that the others may be anything
        self.domains: list[tuple[list[Feature], TensorProto]] = []  # see `_guarded`
        self.delegated: list[str] = []  # the steps that skl2onnx converted
        self.rounded: dict[str, str] = {}  # tensors that were computed in FP32, and by which step
        self.drift = 0.0  # how far a long sum in FP32 may take the source's answer, as a share of it
        self._count = 0

    def new_name(self, hint: str) -> str:
        self._count += 1
        return f"/{self._count}/{hint}"

    def op(self, op_type: str, *operands: Any, domain: str = "", name: str | None = None, **attributes: Any) -> str:
        """An operand is a tensor's name, or else a constant. Python's numbers are FP64."""
        inputs = [each if isinstance(each, str) else self._constant(each) for each in operands]
        output = self.new_name(op_type)
        self.nodes.append(
            helper.make_node(op_type, inputs, [output], f"{output}{name or ''}", None, domain, **attributes)
        )
        for each in self.rounded.keys() & inputs:
            self.rounded[output] = self.rounded[each]
        return output

    def _constant(self, value: Any) -> str:
        array = np.asarray(value, FP64 if isinstance(value, int | float) else None)
        self.constants.append(numpy_helper.from_array(array, self.new_name("constant")))
        return self.constants[-1].name

    def cast(self, tensor: str, dtype: Any = FP64) -> str:
        return self.op("Cast", tensor, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def concat(self, tensors: Sequence[str]) -> str:
        return tensors[0] if len(tensors) == 1 else self.op("Concat", *tensors, axis=1)

    def take(self, tensor: str, indices: Sequence[int]) -> str:
        return self.op("Gather", tensor, np.array(indices, np.int64), axis=1)

    def row_sum(self, tensor: str) -> str:
        return self.op("ReduceSum", tensor, np.array([1]))

    def sigmoid(self, margins: str) -> str:
        return self.op("Sigmoid", margins)

    def logistic(self, margins: str) -> str:
        """Two classes' probabilities, from the margin of the second."""
        return self.sigmoid(self.op("Mul", margins, np.array([-1.0, 1.0])))

    def softmax(self, margins: str) -> str:
        return self.op("Softmax", margins, axis=1)

    def choice(self, prediction: Prediction) -> str:
        return prediction.choice or self.op("ArgMax", prediction.scores, axis=1, keepdims=0)

    def features(self, tensor: str, width: int, is_sparse: bool = False) -> list[Feature]:
        return [Feature(tensor, index, width, is_exact=False, is_sparse=is_sparse) for index in range(width)]

    def matrix(self, features: Sequence[Feature], dtype: Any = FP64) -> str:
        """The features side by side, as numbers."""
        if not features:
            raise Refusal("no column is left for it to work on")
        runs = groupby(map(self.number, features), lambda each: each.tensor)
        joined = self.concat([self._picked(list(run)) for _, run in runs])
        return joined if dtype == FP64 else self.cast(joined, dtype)

    def _picked(self, features: list[Feature]) -> str:
        first, indices = features[0], [each.index for each in features]
        return first.tensor if indices == list(range(first.width)) else self.take(first.tensor, indices)

    def number(self, feature: Feature) -> Feature:
        if feature.column is None or not feature.is_raw:
            return feature
        if feature.column.kind == "long":
            return Feature(self.cast(self._picked([feature])), column=feature.column, of_raw=feature.values)
        _settle(feature.column, "number")
        if not feature.fills:
            return feature
        tensor = self._picked([feature])
        for missing, fill in feature.fills:
            tensor = self.op("Where", self.is_missing(tensor, missing), float(fill), tensor)
        return Feature(tensor, column=feature.column, of_raw=feature.values)

    def text(self, feature: Feature) -> str:
        """The name of an [N, 1] tensor. Its `fills` are the caller's to apply."""
        if feature.column is None or not feature.is_raw:
            raise Refusal("it takes text, and the step before it gives numbers")
        _settle(feature.column, "text")
        return self._picked([feature])

    def is_missing(self, tensor: str, missing: Any) -> str:
        return self.op("IsNaN", tensor) if is_gap(missing) else self.op("Equal", tensor, float(missing))

    def mapped(
        self,
        features: Sequence[Feature],
        build: Callable[[str], str],
        twin: Callable[[Array, int], Array],
        is_exact: bool = True,
    ) -> list[Feature]:
        """Change each value by itself. `twin` does in NumPy, for the feature at one position, what `build` does."""
        given = self.matrix(features)
        tensor, table = (build(given), None) if is_exact else self._guarded(given, build(given))

        def changed(position: int, old: Feature) -> Feature:
            new = Feature(tensor, position, len(features), is_exact=is_exact and old.is_exact, is_sparse=old.is_sparse)
            if old.column is None:
                return new
            new = replace(new, column=old.column, of_raw=lambda raw: twin(old.values(raw), position))
            if not is_exact:
                old.column.mappings.append(new.values)
            return new

        result = [changed(position, old) for position, old in enumerate(features)]
        if table is not None:
            self.domains.append((result, table))
        return result

    def _guarded(self, given: str, result: str) -> tuple[str, TensorProto]:
        """A logarithm may give NaN or infinity, which the source may then refuse, and so must the graph.

        Each value picks a zero to add from a table: the first if it is finite, the second if it has become NaN, and the
        third if it is infinite. Cutting the table short makes the graph fail on those.
        """
        is_new_gap = self.op("Xor", self.op("IsNaN", result), self.op("IsNaN", given))
        index = self.op("Where", self.op("IsInf", result), np.int64(2), self.cast(is_new_gap, np.int64))
        zeros = self.op("Gather", np.zeros(3), index, name=" (a value outside the domain of a function)")
        return self.op("Add", result, zeros), self.constants[-1]

    def codes(
        self, feature: Feature, categories: Sequence[Any], as_category: bool = False, unknown: str = "missing"
    ) -> Feature:
        """Each category's position. A gap is NaN, and so is any other value unless `unknown` is "error"."""
        if as_category and feature.column and feature.is_raw:
            feature.column.source_type = "category"
        known = {each: float(code) for code, each in enumerate(categories) if not is_gap(each)}
        return self.looked_up(feature, known, np.nan, None if unknown == "error" else np.nan)

    def looked_up(self, feature: Feature, known: dict[Any, float], gap: float | None, other: float | None) -> Feature:
        """A number for each category, for a gap and for any other value. With None, the graph fails on such a row."""
        kind, column = _kind_of(known, feature), feature.column
        if column and feature.is_raw:
            _settle(column, kind)
            tensor = self._picked([feature])
        else:
            tensor = self.text(feature) if kind == "text" else self.matrix([feature])

        def find(value: Any) -> float | None:
            value = feature.filled(value)
            return gap if is_gap(value) else known.get(value, other)

        replaced = [missing for missing, _ in feature.fills if not is_gap(missing)]
        table = {key: find(key) for key in (*known, *replaced)}
        if kind != "long":
            table[MISSING_TEXT if kind == "text" else np.nan] = find(column.gap if column else np.nan)
        if column and (feature.is_raw or _keeps(feature, list(known))):
            sentinels = replaced if feature.is_raw else column.marks
            column.categories = list(dict.fromkeys([*column.categories, *known, *sentinels]))
            column.is_closed |= other is None

        def of_raw(raw: Array) -> Array:
            return np.array([find(each) for each in (raw if feature.is_raw else feature.values(raw))], FP64)

        output = self._lookup(tensor, kind, table, other, f" (an unknown category of {column.name})" if column else "")
        return Feature(output, column=column, of_raw=of_raw if column else None)

    def _lookup(self, tensor: str, kind: Kind, table: dict[Any, float | None], other: float | None, name: str) -> str:
        def encode(keys: list[Any], values: Array, default: Any) -> str:
            typed = np.array(keys, helper.tensor_dtype_to_np_dtype(ELEMENT_TYPES[kind]))
            return self.op(
                "LabelEncoder",
                tensor,
                domain="ai.onnx.ml",
                keys_tensor=numpy_helper.from_array(typed),
                values_tensor=numpy_helper.from_array(values),
                default_tensor=numpy_helper.from_array(np.array([default], values.dtype)),
            )

        keys = [key for key, value in table.items() if value is not None]
        values = np.array([table[key] for key in keys], FP64)
        if other is not None:
            return encode(keys, values, other)
        # No op raises an error, but an index past the end does.
        return self.op("Gather", values, encode(keys, np.arange(len(keys)), len(keys)), name=name)

    def model(self, inputs: Sequence[onnx.ValueInfoProto], outputs: dict[str, str]) -> onnx.ModelProto:
        """With only the nodes that the outputs need. The outputs' types are left to the caller."""
        nodes = [helper.make_node("Identity", [tensor], [name]) for name, tensor in outputs.items()]
        needed = set(outputs.values())
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.output):
                nodes.append(node)
                needed |= names_read(node)
        constants = [each for each in self.constants if each.name in needed]
        declared = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(nodes[::-1], "model", inputs, declared, constants)
        domains = {"", *(node.domain for node in nodes)}
        opsets = [helper.make_opsetid(domain, OPSETS[domain]) for domain in sorted(domains)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9, producer_name="jitney")


def _settle(column: Column, kind: Kind) -> None:
    if column.kind not in (None, kind):
        raise Refusal(f'the column "{column.name}" is read both as {column.kind} and as {kind}')
    column.kind = kind


def _keeps(feature: Feature, categories: list[Any]) -> bool:
    """Whether its column's numbers reach it unchanged, as they do through an imputer."""
    values = np.array([*categories, *(each + 0.25 for each in categories)], FP64)
    return (
        feature.column is not None
        and feature.column.kind == "number"
        and np.array_equal(feature.values(values), values)
    )


def _kind_of(known: dict[Any, float], feature: Feature) -> Kind:
    if not known:
        return (feature.column and feature.is_raw and feature.column.kind) or "number"
    if all(isinstance(each, str) for each in known):
        return "text"
    for each in known:
        if not isinstance(each, int | float | np.integer | np.floating | np.bool_) or isinstance(each, np.timedelta64):
            raise Refusal(f"its category {each!r} is a {type(each).__name__}; only texts and numbers can be served")
    is_long = any(isinstance(each, int | np.integer) and abs(int(each)) >= LARGEST_EXACT_INTEGER for each in known)
    return "long" if is_long and feature.is_raw else "number"
