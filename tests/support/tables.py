"""Models that state their columns and answer with them, and the bodies that pandas writes."""

import json

from onnx import helper

from jitney_runtime.core.table import TABLE_KEY
from tests.support.graphs import graph

GAP = "\ue000missing"
STATED = {
    "columns": [
        {"name": "age", "input": "X", "index": 1, "missing": "NaN"},
        {"name": "km/h é", "input": "X", "index": 0},
        {"name": "city", "input": "city", "missing": GAP},
        {"name": "size", "input": "size", "categories": ["S", "M", "L"]},
        {"name": "rate", "input": "rate_1", "missing": "NaN"},
        {"name": "count", "input": "count"},
        {"name": "floor", "input": "floor", "missing": -1},
        {"name": "member", "input": "member"},
    ],
    "ignored": ["id"],
    "order": ["age", "km/h é", "id", "city", "size", "rate", "count", "floor", "member"],
}
RECORD = dict(zip(STATED["order"], [30.5, 2, "a7", "Oslo", "M", 0.25, 3, 4, True], strict=True))
_INPUTS = {
    "X": "double[%s, 2]",
    "city": "string[%s, 1]",
    "size": "string[%s]",
    "rate_1": "float[%s, 1]",
    "count": "int64[%s, 1]",
    "floor": "int32[%s, 1]",
    "member": "bool[%s, 1]",
}


def stating(model, table):
    helper.set_model_props(model, {TABLE_KEY: json.dumps(table)})
    return model


def echo_of_columns(rows="N"):
    inputs, outputs = (", ".join(f"{kind % rows} {at}{name}" for name, kind in _INPUTS.items()) for at in ("", "y_"))
    return graph(f"({inputs}) => ({outputs}) {{ {' '.join(f'y_{name} = Identity({name})' for name in _INPUTS)} }}")


def people(rows="N"):
    return stating(echo_of_columns(rows), STATED)


def forms_of(frame):
    """Each way to send a data frame as rows."""
    return [
        *(f'{{"dataframe_{orient}": {frame.to_json(orient=orient)}}}' for orient in ("split", "records")),
        f'{{"dataframe_split": {frame.to_json(orient="split", index=False, force_ascii=False, indent=2)}}}',
        *(json.dumps({f"dataframe_{orient}": frame.to_dict(orient)}) for orient in ("split", "records")),
        json.dumps({"dataframe_split": dict(reversed(frame.to_dict("split").items()))}),
        json.dumps({"instances": frame.to_dict("records")}, ensure_ascii=False),
        json.dumps({"instances": frame.to_dict("records"), "parameters": {"priority": 1}}),
    ]
