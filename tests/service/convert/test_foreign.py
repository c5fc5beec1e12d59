"""Recognising other frameworks' files, and what `convert` refuses before it installs anything."""

import io
import pickle
import shlex
import zipfile
from pathlib import Path

import numpy as np
import pytest

from jitney.convert import ConvertError
from jitney.convert.environments import requirements
from jitney.convert.origins import check_example, find_model
from jitney_runtime.sources.foreign import Format, advice
from tests.service.convert.checks import refusal
from tests.support.graphs import mlp
from tests.support.servers import run_jitney

PICKLE = pickle.dumps([1])
ONNX = mlp().SerializeToString()


def archive(*names):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as opened:
        for name in names:
            opened.writestr(name, "x")
    return file.getvalue()


def write(folder, files):
    for name, content in files.items():
        (folder / name).write_bytes(content)


def holding(*names):
    return dict.fromkeys(names, b"x")


@pytest.mark.parametrize(
    ("files", "given", "expected"),
    [
        (holding("inference.json", "inference.pdiparams", "inference.yml"), ".", Format.PADDLE_3),
        (holding("net.json", "net.pdiparams"), "net.pdiparams", Format.PADDLE_3),
        (
            holding("net.pdmodel", "net.pdiparams", "net.pdparams") | {"net.pdiparams.info": PICKLE},
            ".",
            Format.PADDLE_2,
        ),
        (holding("NET.PDMODEL", "NET.PDIPARAMS"), ".", Format.PADDLE_2),
        (holding("__model__", "fc_0.w_0"), "__model__", Format.PADDLE_FOLDER),
        (holding("net.H5"), "net.H5", Format.KERAS),
        ({"net.zip": archive("config.json", "model.weights.h5")}, "net.zip", Format.KERAS),
        (holding("net.joblib.gz"), "net.joblib.gz", Format.PICKLE),
        ({"net.sav": PICKLE}, "net.sav", Format.PICKLE),
        ({"a.pkl": PICKLE, "b.txt": b"tree\nversion=v4"}, ".", Format.PICKLE),
        ({"net.onnx": PICKLE}, "net.onnx", Format.PICKLE),
        ({"net.bin": archive("schema.json", "1.npy")}, "net.bin", Format.SKOPS),
        ({"net.model": b'{"learner":{"attributes":{}', "notes.json": b"{}"}, ".", Format.XGBOOST),
        ({"net.json": b'\xef\xbb\xbf{\r\n  "learner": {\r\n    "attributes": {'}, ".", Format.XGBOOST),
        ({"xgboost-model": b"{L\0\0\0\0\0\0\0\7learner{"}, ".", Format.XGBOOST),
        ({"net.pkl": b"tree\nversion=v4\n"}, "net.pkl", Format.LIGHTGBM),
        ({"NET.TXT": b"\xef\xbb\xbftree\r\nversion=v3\r\n", "labels.txt": b"tree\nbush\n"}, ".", Format.LIGHTGBM),
        (holding("MLmodel", "model.pkl", "conda.yaml"), ".", Format.MLFLOW),
        (holding("MLmodel", "model.pkl"), "MLmodel", Format.MLFLOW),
        ({"net.pt": archive("net/archive_format")}, "net.pt", Format.TORCH_EXPORT),
        (holding("config.json", "model.safetensors", "training_args.bin"), ".", Format.TRANSFORMERS),
        (holding("config.json", "pytorch_model.bin"), "pytorch_model.bin", Format.TRANSFORMERS),
    ],
)
def test_the_advised_line_names_the_same_model(tmp_path, files, given, expected):
    write(tmp_path, files)
    message = advice(tmp_path / given)
    *command, source, _ = shlex.split(message.partition("Run: ")[2])
    assert command == ["jitney", "convert"]
    assert find_model(source) == find_model(str(tmp_path / given))
    assert find_model(source).format is expected
    assert ("runs code" in message) == (expected in (Format.PICKLE, Format.TORCH_EXPORT, Format.MLFLOW))


@pytest.mark.parametrize("name", ["it's $HOME; my `net`", "-net", "modèle"])
def test_any_name_is_safe_to_paste(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, holding(f"{name}.h5"))
    paths = shlex.split(advice(Path(f"{name}.h5")).partition("Run: ")[2])[2:]
    assert list(map(Path, paths)) == [Path(f"{name}.h5"), Path(f"{name}-onnx")]
    assert not any(path.startswith("-") for path in paths)


@pytest.mark.parametrize(
    ("name", "content", "way_out"),
    [
        ("net.cntk", b"x", "cntk.ModelFormat.ONNX"),
        ("net.model", "BCN\0".encode("utf-16-le"), "cntk.ModelFormat.ONNX"),
        ("net.zip", archive("configuration.json", "coefficients.bin"), "give the .h5 file"),
        ("net.bin", archive("net/data.pkl"), "torch.export.save"),
        ("net.pdparams", PICKLE, "paddle.jit.save"),
        ("net.txt", b"booster[0]:\n0:[f0<1] yes=1", 'save_model("model.json")'),
        ("net.json", b'[\n  { "nodeid": 0,', 'save_model("model.json")'),
        ("net.json", b'{"name": "tree", "version": "v4"', 'save_model("model.txt")'),
        ("net.weights.h5", b"x", 'model.save("model.keras")'),
    ],
)
def test_a_format_with_no_converter_gets_the_way_out(tmp_path, name, content, way_out):
    write(tmp_path, {name: content})
    with pytest.raises(ConvertError) as refused:
        find_model(str(tmp_path / name))
    assert way_out in str(refused.value)
    assert advice(tmp_path / name) == advice(tmp_path) == str(refused.value)


@pytest.mark.parametrize("name", ["model.onnx", "config.json", "spiece.model", "cut.zip", "absent.h5", "."])
def test_other_files_get_no_advice(tmp_path, name):
    write(tmp_path, {"model.onnx": ONNX, "config.json": b"{}", "spiece.model": b"\n\x0e", "cut.zip": b"PK\3\4"})
    assert advice(tmp_path / name) is None


def test_a_folder_of_several_models_is_advised_on_one(tmp_path):
    write(tmp_path, holding("a.h5", "b.h5"))
    assert advice(tmp_path) == advice(tmp_path / "a.h5")


def test_a_pickle_is_recognised_without_being_opened(tmp_path):
    class Marks:
        def __reduce__(self):
            return (tmp_path / "opened").touch, ()

    write(tmp_path, {"net.pkl": pickle.dumps(Marks())})
    assert "jitney convert" in advice(tmp_path / "net.pkl")
    assert find_model(str(tmp_path)).format is Format.PICKLE
    assert not (tmp_path / "opened").exists()


@pytest.mark.parametrize(
    ("files", "given", "words"),
    [
        ({}, "absent.h5", "does not exist"),
        (holding("notes.txt"), ".", "is not a Paddle inference model"),
        ({"model.onnx": ONNX}, ".", "is ONNX already"),
        (holding("a.h5", "b.pt2"), ".", 'several models ."a.h5", "b.pt2".; name one'),
        ({"net.keras": b""}, "net.keras", "is empty"),
        ({"net.ubj": b"version https://git-lfs"}, "net.ubj", "git lfs pull"),
        (holding("MLmodel") | {"model.pkl": b""}, ".", "model.pkl is empty"),
        (holding("net.pdmodel"), ".", "net.pdiparams is missing"),
        ({"config.json": b"{}", "model.safetensors": b"version https://git-lfs"}, ".", "git lfs pull"),
    ],
)
def test_a_source_that_cannot_be_read_is_explained(tmp_path, files, given, words):
    write(tmp_path, files)
    with pytest.raises(ConvertError, match=words):
        find_model(str(tmp_path / given))


@pytest.mark.parametrize(
    ("save", "words"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.write_text("[1, 2]"), "is not a .npz file"),
        (lambda path: np.savez(path, x=np.array([{}])), "text as arrays of str"),
        (lambda path: np.savez(path, x=np.zeros((0, 4))), "has no values"),
    ],
)
def test_a_bad_example_is_explained(tmp_path, save, words):
    save(tmp_path / "example.npz")
    with pytest.raises(ConvertError, match=words):
        check_example(tmp_path / "example.npz")


def test_the_command_prints_a_refusal_and_fails(tmp_path):
    write(tmp_path, holding("net.cntk"))
    assert refusal(tmp_path / "net.cntk", tmp_path) == f"jitney: {advice(tmp_path / 'net.cntk')}\n"


@pytest.mark.parametrize(
    "files", [{"net.pkl": PICKLE}, holding("config.json", "model.safetensors"), holding("MLmodel", "model.pkl")]
)
def test_serve_prints_the_advice(tmp_path, files):
    write(tmp_path, files)
    result = run_jitney("serve", "--port", "0", tmp_path)
    assert (result.returncode, advice(tmp_path) in result.stderr) == (1, True), result.stderr


def test_an_old_library_gets_the_companions_that_it_works_with():
    wanted = requirements("scikit-learn", ["xgboost==1.7.6"])
    assert {"xgboost==1.7.6", "scikit-learn==1.5.2"} == {each for each in wanted if each.startswith(("xgb", "scikit"))}
    assert {"scikit-learn==1.2.2", "numpy<2"} < set(requirements("skops", ["scikit-learn==1.2.2", "xgboost==1.7.6"]))
