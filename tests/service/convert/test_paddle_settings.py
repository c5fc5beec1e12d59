import codecs

import pytest
import yaml

from jitney.convert import ConvertError
from jitney.convert.side_files import add_side_files
from jitney_runtime.sources.foreign import Foreign, Format

NORMALIZE = {"NormalizeImage": {"scale": 0.00392156862745098, "mean": [0.4, 0.5, 0.6], "std": [0.1, 0.2, 0.3]}}


@pytest.fixture
def translate(tmp_path, capsys):
    def run(*steps, labels=()):
        settings = {"PreProcess": {"transform_ops": steps}, "PostProcess": {"Topk": {"label_list": labels}}}
        text = yaml.safe_dump(settings, allow_unicode=True, line_break="\r\n")
        (tmp_path / "net.yml").write_bytes(codecs.BOM_UTF8 + text.encode())
        add_side_files(Foreign(Format.PADDLE_3, tmp_path / "net.json"), tmp_path, print)
        return yaml.safe_load((tmp_path / "model.yaml").read_text()), capsys.readouterr().out

    return run


def test_resize_crop_normalize_and_labels(translate, tmp_path):
    steps = {"ResizeImage": {"resize_short": 256}}, {"CropImage": {"size": 224}}, NORMALIZE, {"ToCHWImage": None}
    config, said = translate(*steps, labels=["猫", 180])
    sizes = {"fit": "crop", "shortest_edge": 256, "size": 224, "filter": "bilinear"}
    assert (config, said) == (
        {"image": sizes | {"divide_by": 255, "mean": [0.4, 0.5, 0.6], "std": [0.1, 0.2, 0.3]}},
        "",
    )
    assert (tmp_path / "labels.txt").read_text("utf-8") == "猫\n180\n"


def test_a_size_is_width_first_in_paddle(translate):
    config, _ = translate({"ResizeImage": {"size": [160, 80], "interpolation": "bicubic"}})
    levels = {"divide_by": 1, "mean": 0, "std": 1}
    assert config["image"] == {"fit": "stretch", "size": [80, 160], "filter": "bicubic"} | levels


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ([{"DetResizeForTest": {}}], "no step like its DetResizeForTest"),
        ([{"ResizeImage": {"size": 256}}, {"CropImage": {"size": 224}}], "no step like its CropImage"),
        ([{"ResizeImage": {"resize_short": 256}}], "no one size"),
        ([{"ResizeImage": {"size": 8, "interpolation": "lanczos"}}], "lanczos"),
        (["ResizeImage"], "cannot be read"),
        ([], "no PreProcess.transform_ops"),
    ],
)
def test_other_preprocessing_is_never_guessed_at(translate, steps, words):
    config, said = translate(*steps)
    assert config == {"task": "none"}
    assert words in said


def test_broken_settings_are_named(tmp_path):
    (tmp_path / "net.yml").write_text("a: [")
    with pytest.raises(ConvertError, match=r"net\.yml is not YAML"):
        add_side_files(Foreign(Format.PADDLE_3, tmp_path / "net.json"), tmp_path, print)
