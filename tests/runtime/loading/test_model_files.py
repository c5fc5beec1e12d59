import numpy as np
import onnx
import pytest

from jitney_runtime import LoadError
from jitney_runtime.config.model_yaml import read_config
from jitney_runtime.config.options import Options
from jitney_runtime.loading.load import load
from jitney_runtime.repository.catalog import find_sources
from tests.support import graphs
from tests.support.engines import loaded, together
from tests.support.graphs import assert_same, graph, noise, save, solo


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def load_folder(folder):
    return load(find_sources([folder])[0], Options(device="cpu", threads=1))


def test_a_repository_holds_files_and_folders(tmp_path):
    touch(tmp_path, "a.onnx", "B.ONNX", "c/model.onnx", "d/2/model.onnx", "d/10/model.onnx", "d/tmp/model.onnx")
    touch(tmp_path, "d/011/model.onnx", "e/other.onnx", "f/1/model.onnx/model.onnx", "README.md", "notes/todo.txt")
    touch(tmp_path, ".git/model.onnx", "..data/model.onnx", "lost+found/model.onnx", "._a.onnx")
    found = {each.name: (each.version, str(each.path.relative_to(tmp_path))) for each in find_sources([tmp_path])}
    assert found == {
        "a": ("1", "a.onnx"),
        "B": ("1", "B.ONNX"),
        "c": ("1", "c/model.onnx"),
        "d": ("10", "d/10/model.onnx"),
        "e": ("1", "e/other.onnx"),
        "f": ("1", "f/1/model.onnx/model.onnx"),
    }
    assert [each.name for each in find_sources([tmp_path / "a.onnx", tmp_path / "d", tmp_path / "d"])] == ["a", "d"]


def test_clashing_names_and_empty_folders_are_errors(tmp_path):
    touch(tmp_path, "clash/a.onnx", "clash/a/model.onnx", "empty/notes.txt")
    with pytest.raises(LoadError, match='two models are named "a"'):
        find_sources([tmp_path / "clash"])
    with pytest.raises(LoadError, match="holds no model"):
        find_sources([tmp_path / "empty"])


def test_each_model_fails_alone_with_its_reason_and_they_share_the_threads(tmp_path):
    for name in ("good", "stats", "new\nline"):
        save(tmp_path / name, graphs.mlp())
    save(tmp_path / "list", graph("(float[2] x) => (seq(float) y) { y = SequenceConstruct(x) }"))
    save(tmp_path / "strange", graph("(float[2] x) => (float[2] y) { y = com.microsoft.NoSuchOp(x) }"))
    touch(tmp_path, "two/a.onnx", "two/b.onnx")
    (tmp_path / "cut.onnx").write_bytes(graphs.mlp().SerializeToString()[:100])
    repository = loaded(tmp_path, threads=15)
    assert repository.entry("good").engine.description.threads == 2
    reasons = {"stats": "rename", "'new\\nline'": "rename", "list": "sequence type", "strange": "NoSuchOp"}
    for name, words in (reasons | {"two": "2 .onnx files", "cut": "cut short"}).items():
        assert words in repository.entry(name).failure


def test_a_rewritten_graph_finds_its_external_weights(tmp_path):
    model = graphs.mlp(rows=1)
    expected = solo(model)({"x": noise(1, 4)})
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0, location="weights")
    engine = load_folder(tmp_path)
    assert "rewritten" in engine.description.reason
    assert_same(together(engine, [{"x": noise(1, 4)}])[0], expected)


def test_text_is_lowered_without_the_en_us_locale(open_engine):
    model = graph('(string[N] x) => (string[N] y) { y = StringNormalizer<case_change_action = "LOWER">(x) }')
    assert together(open_engine(model), [{"x": np.array(["ÉCOLE Ж"], object)}])[0]["y"].tolist() == ["école ж"]


def test_side_files_saved_on_windows_read_like_clean_ones(tmp_path):
    folder = save(tmp_path / "m", graphs.mlp())
    (folder / "Labels.txt").write_bytes("\ufeffcat \r\n\r\nchien é\r\nsea lion\r\n\r\n".encode())
    (folder / "model.yml").write_bytes("\ufeff\r\ndevice: CPU\r\nsequence:\r\nbatching:\r\n  max_rows: 5\r\n".encode())
    report = load_folder(folder).description
    assert (report.labels, report.limits.max_rows) == ({"y": ["cat", "chien é", "sea lion"]}, 5)


@pytest.mark.parametrize(("content", "words"), [(b"a\nb\n", "has 2 labels"), ("a\nb\nc".encode("utf-16"), "not UTF-8")])
def test_bad_labels_are_refused(tmp_path, content, words):
    (save(tmp_path / "m", graphs.mlp()) / "labels.txt").write_bytes(content)
    with pytest.raises(LoadError, match=words):
        load_folder(tmp_path / "m")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("devise: cpu", 'unknown key "devise"; did you mean "device"'),
        ("batching: {max_row: 4}", 'batching: unknown key "max_row"; did you mean "max_rows"'),
        ("batching: {max_rows: 0}", "batching.max_rows: .* greater than 0"),
        ("batching: {max_rows: true}", "batching.max_rows"),
        ("batching: false", "enabled: "),
        ("device: gpu", "auto, cpu, cuda"),
        ("threads: 1\nthreads: 2", "set twice.*line 2"),
        ("batching:\n\tmax_rows: 4", "line 2"),
        ("threads: 2026-02-30", "out of range"),
        ("- a", "expected keys"),
    ],
)
def test_a_bad_model_yaml_names_the_cause(tmp_path, text, words):
    (tmp_path / "model.yaml").write_text(text)
    with pytest.raises(LoadError, match=words):
        read_config(tmp_path / "model.yaml")
