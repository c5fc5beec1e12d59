"""Everything around the exporters. A graph made here, and answers from NumPy, take a framework's place."""

import codecs
import sys

import numpy as np
import onnx
import pytest

from jitney.convert import ConvertError, conversion, exporting
from jitney.convert.environments import requirements
from jitney.convert.exporters.job import Job
from jitney.convert.exporters.names import rename
from jitney.convert.exporters.samples import Input, Refusal
from tests.support.graphs import busy, graph, solo

FP32 = np.dtype("float32")


def doubling(rows="N"):
    return graph(f"(float[{rows}, 2] x) => (float[{rows}, 2] y) {{ y = Add(x, x) }}")


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "source" / "model.h5").write_bytes(b"x")
    return tmp_path / "source"


@pytest.fixture
def convert(source, tmp_path, monkeypatch):
    def run(model=None, answer=lambda x: [2 * x], shape=(None, 2), examples=(), destination="out"):
        def export(_, workspace, examples, *__):
            job = Job(source, workspace, examples)
            job.folder.mkdir()
            job.record([Input("x", FP32, shape)], lambda arrays: answer(*arrays))
            onnx.save(model or doubling(), job.onnx_file)

        monkeypatch.setattr(conversion, "export", export)
        return "\n".join(conversion.convert_model(str(source), tmp_path / destination, examples, [], print))

    return run


def names(folder):
    return sorted(entry.name for entry in folder.iterdir())


def test_a_match_is_published_with_its_side_files(convert, source, tmp_path):
    labels = codecs.BOM_UTF8 + b"bus\r\ncab\r\n"
    (source / "Labels.TXT").write_bytes(labels)
    (source / "model.yaml").write_text("another tool's: settings")
    summary = convert(destination="models/it's new")
    assert "matches its source to 0.0e+00 on inputs of [2, 2], [1, 2], [5, 2]" in summary
    assert names(tmp_path) == ["models", "source"]
    assert names(tmp_path / "models" / "it's new") == ["labels.txt", "model.onnx"]
    assert (tmp_path / "models" / "it's new" / "labels.txt").read_bytes() == labels


def test_a_fixed_batch_is_compared_at_a_larger_one_too(convert):
    assert "on inputs of [1, 2], [3, 2]" in convert(doubling(rows=1), shape=(1, 2))


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (lambda x: [2.01 * x], r'output "y", on inputs of \[2, 2\], is off by 5.0e-03'),
        (lambda x: [2 * x + (len(x) == 5)], r"on inputs of \[5, 2\], is off by"),
        (lambda x: [2 * x[:, :1]], r"has shape \[2, 2\], and the source's has \[2, 1\]"),
        (lambda x: [2 * x * [1, np.nan]], "which values are NaN"),
        (lambda x: [x * np.nan], "nothing can be compared"),
        (lambda x: [2 * x, x], "1 outputs, and its source has 1 and 2"),
    ],
)
def test_a_mismatch_writes_nothing(convert, tmp_path, answer, words):
    with pytest.raises(ConvertError, match=words):
        convert(answer=answer, destination="models/out")
    assert names(tmp_path) == ["source"]


def test_nan_from_the_converted_model_is_a_mismatch(convert):
    with pytest.raises(ConvertError, match="which values are NaN"):
        convert(graph("(float[N, 2] x) => (float[N, 2] y) { n = Neg(x) y = Sqrt(n) }"))


def test_a_label_may_differ_only_in_a_tie(convert, tmp_path):
    text = "(float[N, 2] x) => (int64[N] label, float[N, 2] y) { label = ArgMax<axis=1, keepdims=0>(x) y = Abs(x) }"

    def with_rows(*rows):
        np.savez(tmp_path / "example.npz", x=rows)
        return convert(graph(text), lambda x: [np.ones(len(x), np.int64), x], examples=[tmp_path / "example.npz"])

    with pytest.raises(ConvertError, match="differs in 1 of 2 values"):
        with_rows([0.5, 0.5], [0.6, 0.4])
    assert "matches its source" in with_rows([0.5, 0.5], [0.4, 0.6])


@pytest.mark.parametrize("make", ["mkdir", "touch", "link"])
def test_an_existing_destination_is_left_alone(convert, tmp_path, make):
    destination = tmp_path / "out"
    destination.symlink_to("nowhere") if make == "link" else getattr(destination, make)()
    before = destination.lstat()
    with pytest.raises(ConvertError, match="already exists"):
        convert()
    assert destination.lstat() == before


def test_a_destination_that_appears_meanwhile_is_left_alone(convert, tmp_path):
    def answer(x):
        (tmp_path / "out").write_text("mine")
        return [2 * x]

    with pytest.raises(ConvertError, match="already exists"):
        convert(answer=answer)
    assert (names(tmp_path), (tmp_path / "out").read_text()) == (["out", "source"], "mine")


@pytest.mark.parametrize(("name", "words"), [("out.ONNX", "DEST is a folder"), ("source/model.h5/x", "not a folder")])
def test_a_destination_that_cannot_be_a_folder(convert, name, words):
    with pytest.raises(ConvertError, match=words):
        convert(destination=name)


def test_an_interruption_leaves_nothing(convert, tmp_path):
    def answer(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        convert(answer=answer)
    assert names(tmp_path) == ["source"]


def test_labels_that_do_not_fit_are_refused(convert, source):
    (source / "labels.txt").write_text("a\nb\nc\n")
    with pytest.raises(ConvertError, match=r"nothing was written: labels\.txt has 3 labels"):
        convert()


def test_a_converter_that_crashes_is_quoted(source, tmp_path, monkeypatch):
    # jitney's own environment has no framework, so the real exporter ends at its first import.
    monkeypatch.setattr(exporting, "find_python", lambda *_: sys.executable)
    with pytest.raises(ConvertError, match=r"(?s)the converter failed.*No module named"):
        conversion.convert_model(str(source), tmp_path / "out", [], [], print)
    assert names(tmp_path) == ["source"]


@pytest.mark.parametrize(
    ("example", "words"),
    [
        ({"ids": [[1, 2]]}, r"lacks the inputs \['x'\]"),
        ({"ids": [[1, 2, 3]], "x": [0.5]}, r'"ids" needs shape \[-1, 2\], got \[1, 3\]'),
        ({"ids": [[1, 2.5]], "x": [0.5]}, "values that int8 cannot hold"),
        ({"ids": [[1, 300]], "x": [0.5]}, "values that int8 cannot hold"),
        ({"ids": [[1, 2]], "x": ["a"]}, '"x" needs float32'),
    ],
)
def test_an_example_must_fit_the_inputs(tmp_path, example, words):
    np.savez(tmp_path / "example.npz", **example)
    inputs = [Input("ids", np.dtype("int8"), (None, 2)), Input("x", FP32, (None, 1))]
    with pytest.raises(Refusal, match=words):
        Job(tmp_path, tmp_path, [tmp_path / "example.npz"]).record(inputs, list)


def test_random_integers_shrink_until_the_model_takes_them(tmp_path):
    job, inputs = Job(tmp_path, tmp_path, []), [Input("ids", np.dtype("int64"), (None, None))]
    cases = job.record(inputs, lambda arrays: [np.arange(12)[arrays[0]]])
    assert max(ids.max() for (ids,) in cases) == 9
    with pytest.raises(Refusal, match='give real values of "ids" with --example'):
        job.record(inputs, lambda arrays: [np.arange(1)[arrays[0]]])


def test_a_requirement_replaces_the_pin_of_the_same_name():
    wanted = requirements("scikit-learn", ["Scikit_Learn==1.7.2", "category-encoders"])
    assert [each for each in wanted if "earn" in each] == ["Scikit_Learn==1.7.2"]
    assert "category-encoders" in wanted
    with pytest.raises(ConvertError, match="should be a requirement"):
        requirements("torch", ["--upgrade"])


def test_renaming_reaches_subgraphs_and_never_takes_a_name_in_use():
    model = busy()
    rename(model.graph, model.graph.output, ["more"])
    assert model == busy()
    rename(model.graph, [*model.graph.input, model.graph.initializer[1]], ["how many", "step size"])
    (answer,) = solo(model)({"how many": np.array(3)}).values()
    assert answer == solo(busy())({"steps": np.array(3)})["y"]
