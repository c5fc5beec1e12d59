"""A model over a table becomes a graph, the description of its columns, and rows with the source's answers to them."""

import copy
import json
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pandas
from onnx import TensorProto, helper, numpy_helper
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import FeatureUnion, Pipeline

from .declared_types import as_declared, declare_inputs, gap_of
from .delegated import open_session
from .features import FP32, FP64, Column, Feature, Kind, is_gap
from .job import Job, describe, write_labels
from .probes import Probes
from .samples import Array, Refusal
from .sklearn_steps import convert_step, unwrapped
from .table_examples import fp32_columns, read_example
from .table_graph import ELEMENT_TYPES, MISSING_TEXT, Graph, Prediction, Result

_OUTPUT_NAMES = ("label", "probabilities", "variable", "scores")
# Calls to spend on finding the rows that the source takes, among some that it refuses.
MOST_RETRIES = 300


def export_table(
    job: Job,
    model: Any,
    names: Sequence[str] | None = None,
    types: Mapping[str, str] | None = None,
    with_label: bool = True,
) -> None:
    """`names` and `types` are a signature's, for a model that may not know its own. A type is NumPy's, or "text"."""
    with warnings.catch_warnings(action="ignore"):
        model = unwrapped(model)
        types = types or fp32_columns(job.examples, _first_known(model, "feature_names_in_", []))
        table = _Table(model, names, types, with_label)
        probes = Probes(table.graph, table.columns)
        row = table.taken(probes.ordinary(20))[:1]
        table.find_gaps(row)
        table.find_domains(row)
        cases = [
            table.example_case(file, job.workspace / f"example-{number}.json")
            for number, file in enumerate(job.examples)
        ]
        cases.append(table.case("rows made from the model", table.taken(as_declared(probes.rows(), table.columns))))
    onnx.save(table.to_onnx(), job.onnx_file)
    report = {
        "cases": cases,
        "drift": table.graph.drift,
        "delegated": table.graph.delegated,
        "names": table.record_keys(),
        "last_step": type(table.graph.last_step).__name__,
    }
    (job.workspace / "table.json").write_text(json.dumps(report), "utf-8")
    if "probabilities" in table.outputs and not table.has_several_labels:
        write_labels(job.folder, table.model.classes_)


class _Table:
    def __init__(self, model: Any, names: Sequence[str] | None, types: Mapping[str, str], with_label: bool) -> None:
        self.model, self._types, self._with_label = model, types, with_label
        first = _end_step(model, 0)
        self._is_prose = isinstance(first, CountVectorizer)
        self._fitted_names = list(_first_known(model, "feature_names_in_", []))
        self._is_named = bool(self._fitted_names or names) and not self._is_prose
        count = 1 if self._is_prose else _first_known(model, "n_features_in_", None)
        if count is None:
            raise Refusal(f"its first step, {type(first).__name__}, takes neither a table nor text")
        if names and not self._fitted_names and len(names) != count:
            raise Refusal(f"its signature has {len(names)} columns, and it was fitted on {count}")
        self._names = [str(each) for each in self._fitted_names or names or (f"x{at}" for at in range(count))]
        # LightGBM writes a name's spaces as underscores.
        self._has_underscores = getattr(first, "underscores", type(first).__module__.startswith("lightgbm"))
        if self._has_underscores:
            spelled = {name.replace(" ", "_"): name for name in names or ()}
            self._names = [spelled.get(name, name) for name in self._names]
        self._extra_names = [name for name in names or () if name not in self._names]

        self._is_by_column = self._is_named and (isinstance(first, ColumnTransformer) or bool(types))
        result = self._build()
        is_mixed = len({column.kind for column in self._all if column.kind}) > 1
        if not self._is_by_column and (is_mixed or (self._is_named and self.graph.has_selection)):
            self._is_by_column = True
            result = self._build()
        self.columns = [column for column in self._all if column.kind or not self._is_by_column]
        shared: Kind = next((column.kind for column in self._all if column.kind and not self._is_by_column), "number")
        for column in self._all:
            is_text = self._is_by_column and types.get(column.name) == "text"
            column.kind = column.kind or ("text" if is_text else shared)
            if column.kind == "number" and types.get(column.name, "text") not in ("text", "float64"):
                column.declared = np.dtype(types[column.name])
        self.outputs = result

    def _build(self) -> dict[str, str]:
        self.graph = Graph(_end_step(self.model, -1))
        self._all = [Column(name) for name in self._names]
        self._inputs = {column: self._input_name(column) for column in self._all}
        if self._is_prose:
            features = [Feature(self.graph.op("Unsqueeze", "text", np.array([1])), column=self._all[0])]
        elif self._is_by_column:
            in_fp32 = {name for name in self._names if self._types.get(name) == "float32"}
            if not self._fitted_names and in_fp32 != set(self._names):
                in_fp32.clear()  # an array has one type
            features = [Feature(self._inputs[each], column=each, is_fp32=each.name in in_fp32) for each in self._all]
        else:
            features = [Feature("x", at, len(self._all), column) for at, column in enumerate(self._all)]
        result = convert_step(self.graph, self.model, features)
        self.has_several_labels = isinstance(result, Prediction) and bool(result.labels)
        return self._outputs(result)

    def _input_name(self, column: Column) -> str:
        if not self._is_by_column:
            return "text" if self._is_prose else "x"
        name = column.name
        while not name or name in _OUTPUT_NAMES or (name != column.name and name in self._names):
            name += "_"
        return name

    def _outputs(self, result: Result) -> dict[str, str]:
        graph = self.graph
        if not isinstance(result, Prediction):
            self._methods = ["transform"]
            if texts := [
                each.column.name for each in result if each.column and each.is_raw and each.column.kind == "text"
            ]:
                raise Refusal(f"it gives the text of {texts} with no encoder after it")
            return {"variable": graph.matrix(result)}
        self._methods = ["predict"]
        if result.outputs:
            self._methods += ["transform"] * (len(result.outputs) - 1)
            return result.outputs
        if not hasattr(self.model, "classes_"):
            return {"variable": result.scores}
        if result.parts:
            labels = [
                graph.op("Gather", _labels(classes)[:, None], graph.choice(part))
                for part, classes in zip(result.parts, self.model.classes_, strict=True)
            ]
            outputs = {"label": graph.concat(labels)}
            scores = {f"probabilities_{number}": part.scores for number, part in enumerate(result.parts)}
        elif result.labels:
            outputs = {"label": graph.cast(result.labels, np.int64)}
            scores = {"probabilities": result.scores}
        else:
            outputs = {"label": graph.op("Gather", _labels(self.model.classes_), graph.choice(result))}
            scores = {"probabilities": result.scores}
        if hasattr(self.model, "predict_proba"):
            if not self._with_label:
                outputs, self._methods = {}, []
            self._methods.append("predict_proba")
            outputs |= {name: graph.cast(tensor, FP32) for name, tensor in scores.items()}
        return outputs

    def _answers(self, rows: Array) -> list[Array]:
        given, answers = self._as_given_to_fit(rows), []
        for method in self._methods:
            answer = getattr(self.model, method)(given.copy())
            for each in answer if isinstance(answer, list) else [answer]:
                answers.append(np.asarray(each.toarray() if hasattr(each, "toarray") else each))
        return answers

    def _as_given_to_fit(self, rows: Array) -> Any:
        if self._is_prose:
            return rows[:, 0]
        if not self._fitted_names and all(each.kind == "number" and not each.source_type for each in self._all):
            return rows.astype(FP32 if any(each.is_scaled_in_fp32 for each in self._all) else FP64)
        given = dict(zip(self.columns, rows.T, strict=True))
        series = [_series(column, given.get(column, np.zeros(len(rows)))) for column in self._all]
        frame = pandas.DataFrame(dict(zip(self._fitted_names or range(len(series)), series, strict=True)))
        is_frame = self._fitted_names or any(column.source_type == "category" for column in self._all)
        return frame if is_frame else frame.to_numpy(object)

    def _takes(self, rows: Array) -> bool:
        try:
            self._answers(rows)
        except Exception as error:
            self._failure = error
            return False
        return True

    def taken(self, rows: Array) -> Array:
        """The rows that the source answers."""
        waiting, kept = [rows], []
        for _ in range(MOST_RETRIES):
            if not waiting:
                break
            if self._takes(part := waiting.pop(0)):
                kept.append(part)
            elif len(part) > 1:
                waiting += np.array_split(part, 2)
        if not kept:
            raise Refusal(f"it fails on rows made from its own steps. {describe(self._failure)}")
        return np.vstack(kept)

    def find_gaps(self, row: Array) -> None:
        """Asks the source where it takes one, and infinity. Columns that reach the same steps are asked about once."""
        verdicts = {}
        for position, column in enumerate(self.columns):
            alike = column if column.categories else (*column.readers, column.kind)
            if alike not in verdicts:
                with_gap, with_infinity = row.copy(), row.copy()
                with_gap[0, position], with_infinity[0, position] = None, np.inf
                verdicts[alike] = (
                    column.kind != "long" and self._takes(with_gap),
                    column.kind == "number" and not self._takes(with_infinity),
                )
            takes_gaps, column.refuses_infinity = verdicts[alike]
            column.takes_gaps = takes_gaps and column.declared != np.dtype(bool)

    def find_domains(self, row: Array) -> None:
        """Asks the source whether it goes on after a function has given NaN, or infinity."""
        trials = np.array([-1e9, -2, -1, 0, 1e9])
        for features, table in self.graph.domains:
            feature = next((each for each in features if each.column and not each.column.categories), None)
            if feature is None or feature.column not in self.columns:
                continue
            for length, is_outside in ((2, np.isinf), (1, np.isnan)):
                for value in trials[is_outside(feature.values(trials))][:1]:
                    changed = row.copy()
                    changed[0, self.columns.index(feature.column)] = value
                    if not self._takes(changed):
                        table.CopyFrom(numpy_helper.from_array(np.zeros(length), table.name))

    def example_case(self, file: Path, cells: Path) -> dict[str, Any]:
        rows = as_declared(read_example(file, cells, self.columns, self._is_named), self.columns)
        if not self._takes(rows):
            raise Refusal(f"it fails on --example {file}: {describe(self._failure)}")
        return self.case(f"rows of {file.name}", rows)

    def case(self, title: str, rows: Array) -> dict[str, Any]:
        answers = [each.tolist() for each in self._answers(rows)]
        cells = [[None if is_gap(cell) else _plain(cell) for cell in row] for row in rows.tolist()]
        return {
            "title": title,
            "rows": [row[0] for row in cells] if self._is_prose else cells,
            "answers": dict(zip(self.outputs, answers, strict=True)),
        }

    def record_keys(self) -> list[str] | None:
        return [column.name for column in self.columns] if self._is_named or self._is_by_column else None

    def to_onnx(self) -> onnx.ModelProto:
        shape: list[str | int] = ["N"] if self._is_prose else ["N", 1 if self._is_by_column else len(self.columns)]
        kinds = {self._inputs[column]: ELEMENT_TYPES[column.kind or "number"] for column in self.columns}
        inputs = [helper.make_tensor_value_info(name, kind, shape) for name, kind in kinds.items()]
        model = self.graph.model(inputs, self.outputs)
        if self._is_by_column:
            declare_inputs(model.graph, self.columns)
        _declare_outputs(model)
        if not self._is_prose:
            helper.set_model_props(model, {"jitney.table": json.dumps(self._description())})
        return model

    def _description(self) -> dict[str, Any]:
        columns = []
        for position, column in enumerate(self.columns):
            described: dict[str, Any] = {"name": column.name, "input": self._inputs[column]}
            if not self._is_by_column:
                described["index"] = position
            if column.takes_gaps:
                described["missing"] = MISSING_TEXT if column.kind == "text" else gap_of(column)
            if column.refuses_infinity:
                described["finite"] = True
            if column.is_closed:
                described["categories"] = [_plain(each) for each in column.categories]
            columns.append(described)
        served = set(self.columns)
        ignored = [column.name for column in self._all if column not in served] + self._extra_names
        table = {"columns": columns, "ignored": ignored, "named": self._is_named}
        if ignored:
            table["order"] = self._names + self._extra_names
        if self._has_underscores:
            table["underscores"] = True
        return table


def _end_step(model: Any, end: int) -> Any:
    """The first or the last step that does anything."""
    model = unwrapped(model)
    if isinstance(model, FeatureUnion) and end == 0:
        return _end_step(model.transformer_list[0][1], end)
    if not isinstance(model, Pipeline):
        return model
    steps = [step for _, step in model.steps if step is not None and not isinstance(step, str)]
    return _end_step(steps[end], end)


def _first_known(model: Any, attribute: str, default: Any) -> Any:
    """A pipeline that starts with "passthrough" has none of its own."""
    found = getattr(model, attribute, None)
    return getattr(_end_step(model, 0), attribute, default) if found is None else found


def _labels(classes: Array) -> Array:
    labels = np.array(np.asarray(classes).tolist())
    if labels.dtype.kind == "U":
        return labels.astype(object)
    if labels.dtype.kind not in "biuf":
        raise Refusal(f"its classes are of the type {type(classes[0]).__name__}; only texts and numbers can be served")
    return labels if labels.dtype == bool or (labels % 1).any() else labels.astype(np.int64)


def _series(column: Column, values: Array) -> Any:
    if column.source_type == "category":
        # An unseen category is a gap, as when pandas casts to the type that the model was fitted on.
        known = set(column.categories)
        return pandas.Categorical([each if each in known else None for each in values], categories=column.categories)
    if column.kind == "text" or column.source_type == "object":
        return pandas.Series([column.gap if is_gap(each) else each for each in values], dtype=object)
    floats = FP32 if column.is_scaled_in_fp32 else FP64
    return pandas.Series(values.astype(np.int64 if column.kind == "long" else floats))


def _plain(value: Any) -> Any:
    """As JSON holds it. A boolean is the number that the graph takes."""
    value = value.item() if isinstance(value, np.generic) else value
    return int(value) if isinstance(value, bool) else value


def _declare_outputs(model: onnx.ModelProto) -> None:
    """onnxruntime's inference knows every op here, which ONNX's does not."""
    kinds = {f"tensor({name.lower()})": kind for name, kind in TensorProto.DataType.items()}
    trial = copy.deepcopy(model)
    for node in trial.graph.node:
        # It needs a locale, which the server chooses as it loads.
        if node.op_type == "StringNormalizer":
            node.CopyFrom(helper.make_node("Identity", node.input, node.output))
    for output, found in zip(model.graph.output, open_session(trial).get_outputs(), strict=True):
        shape = ["N", *(size if isinstance(size, int) else None for size in found.shape[1:])] if found.shape else None
        output.CopyFrom(helper.make_tensor_value_info(output.name, kinds[found.type], shape))
