"""Small models of tables that give their inputs back, so that a test sees what was read."""

import json

from tests.support.graphs import graph, save

PEOPLE = (
    "(double[N, 1] age, string[N, 1] city, int64[N, 1] visits, bool[N, 1] member)"
    " => (double[N] a, string[N] c, int64[N] v, bool[N] m)"
    "{ a = Reshape(age, flat)  c = Reshape(city, flat)  v = Reshape(visits, flat)  m = Reshape(member, flat) }"
)


def with_table(model, columns, **others):
    model.metadata_props.add(key="jitney.table", value=json.dumps({"columns": columns, **others}))
    return model


def save_table_models(folder):
    missing = {"age": {"missing": "NaN"}, "city": {"missing": "?"}}
    columns = [{"name": name, "input": name, **missing.get(name, {})} for name in ("age", "city", "visits", "member")]
    order = ["id", "age", "city", "visits", "member"]
    save(folder / "people", with_table(graph(PEOPLE, flat=[-1]), columns, ignored=["id"], order=order))
    for name, names in {"gaps": ["Height", "body weight"], "one": ["x"]}.items():
        echo = graph(f"(double[N, {len(names)}] X) => (double[N, {len(names)}] variable) {{ variable = Identity(X) }}")
        columns = [{"name": each, "input": "X", "index": place, "missing": "NaN"} for place, each in enumerate(names)]
        save(folder / name, with_table(echo, columns))
    save(folder / "matrix", graph("(double[N, 3] X) => (double[N, 3] y) { y = Identity(X) }"))
    save(folder / "words", graph("(string[N] text) => (string[N] y) { y = Identity(text) }"))
    save(folder / "cube", graph("(float[N, 2, 2] x) => (float[N, 2, 2] y) { y = Identity(x) }"))
    save(folder / "ragged", graph("(int64[N, L] x) => (int64[N, L] y) { y = Identity(x) }"))
    classifier = """(float[N, 2] X) => (int64[N] label, float[N, 2] probabilities) {
        label = ArgMax<axis = 1, keepdims = 0>(X)  probabilities = Identity(X)
    }"""
    save(folder / "classifier", graph(classifier))
    (folder / "classifier" / "labels.txt").write_text("no\nyes;=1+1\n")
    return folder
