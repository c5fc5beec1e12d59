"""A library's picture settings are applied, or refused by name. tests/service/convert asks the libraries themselves."""

import codecs
import json

import numpy as np
import pytest
from PIL import Image

from jitney_runtime.core.tasks.resizing import Resizing
from tests.support.graphs import graph
from tests.support.servers import serving
from tests.support.task_models import colour_classifier, detector, file_of, photo, picture_echo, with_files

ORANGE = file_of(Image.new("RGB", (400, 200), (255, 128, 0)))
HALVES = [1, 0.004, -1]
SQUASH = {"input_size": [3, 299, 299], "crop_pct": 1, "crop_mode": "squash", "mean": [0.5] * 3, "std": [0.5] * 3}
SMALL = SQUASH | {"input_size": [3, 16, 16]}
DPT = {"size": {"height": 518, "width": 518}, "keep_aspect_ratio": True, "ensure_multiple_of": 14}
CLASSIFY = {"task": "classify-image"}
UNBATCHED = {"batching": {"enabled": False}}


def processor(kind, **fields):
    return {"preprocessor_config": {"image_processor_type": f"{kind}ImageProcessor", **fields}}


def probe():
    """Gives its input's mean colour and shape."""
    nodes = "p = GlobalAveragePool(x)  colour = Flatten(p)  s = Shape(x)  size = Unsqueeze(s, first)"
    return graph(f"(float[N, 3, H, W] x) => (float[N, 3] colour, int64[1, 4] size) {{ {nodes} }}", first=[0])


def pooled(name):
    return graph(f"(float[N, 3, 16, 16] x) => (float[N, 3] {name}) {{ p = GlobalAveragePool(x)  {name} = Flatten(p) }}")


def detr(scores):
    """Its two boxes overlap by 0.6."""
    return detector(logits=np.array(scores), pred_boxes=np.array([[0.4, 0.5, 0.4, 0.4], [0.5, 0.5, 0.4, 0.4]]))


PREPARED = {
    "timm": ({"about": {"pretrained_cfg": SQUASH}}, HALVES, [299, 299]),
    "nested": (
        {"processor_config": {"image_processor": processor("Siglip")["preprocessor_config"]}},
        HALVES,
        [224] * 2,
    ),
    "vit": ({"preprocessor_config": {"feature_extractor_type": "ViTFeatureExtractor", "size": 32}}, HALVES, [32, 32]),
    "mobilevit": (processor("MobileViT", size=32, crop_size=32), [0, 0.502, 1], [32, 32]),
    "dpt": (processor("DPT", **DPT), HALVES, [252, 518]),
}
REFUSED = {
    "do_thumbnail": processor("Donut", size=16, do_pad=True, do_thumbnail=True),
    "do_pad": processor("CLIP", crop_size=8, do_pad=True, pad_size=16),
    "keep_aspect_ratio": processor("DPT", **DPT),
    "image_processor_type": processor("Perceiver"),
    "do_grayscale": processor("SuperPoint", do_grayscale=True),
    "auto_map": processor("Own", auto_map={"AutoImageProcessor": "own.Own"}),
    "crop_size": processor("CLIP", crop_size=20),
    "crop_mode": {"about": {"pretrained_cfg": SMALL | {"crop_mode": "wavy"}}},
    "label_names": {"about": {"pretrained_cfg": SMALL, "label_names": ["one"]}},
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, timm = tmp_path_factory.mktemp("settings"), {"pretrained_cfg": SMALL}
    for name, (files, *_) in PREPARED.items():
        with_files(folder / name, probe(), UNBATCHED, **files)
    for name, files in REFUSED.items():
        with_files(folder / name, colour_classifier(), CLASSIFY | UNBATCHED, **files)
    with_files(folder / "overruled", colour_classifier(), {"image": {"fit": "stretch"}}, **processor("DPT", **DPT))
    with_files(folder / "as-it-is", picture_echo(), **processor("ViT", do_resize=False))
    with_files(folder / "labelled", colour_classifier(), about=timm | {"label_names": {"0": "red", "2": "blue"}})
    file = folder / "labelled" / "config.json"
    file.write_bytes(codecs.BOM_UTF8 + file.read_bytes())
    with_files(folder / "features", colour_classifier(), about=timm | {"num_classes": 0})
    for name in ("image_embeds", "pooler_output"):
        with_files(folder / name, pooled(name), **processor("ViT", size=16))
    backbone = graph(
        """(float[N, 3, 16, 16] x) => (float[N, 3, 16] last_hidden_state, float[N, 3] pooler_output) {
            last_hidden_state = ReduceMax<keepdims = 0>(x, last)
            pooler_output = ReduceMax<keepdims = 0>(last_hidden_state, last)
        }""",
        last=[-1],
    )
    with_files(folder / "backbone", backbone, **processor("ViT", size=16))
    with_files(folder / "backbone-embeds", backbone, {"task": "embed-image"}, **processor("ViT", size=16))
    with_files(folder / "detr", detr([[9.0, 0]] * 2), about={"id2label": {"0": "cat"}})
    with_files(folder / "suppressed", detr([[9.0, 0]] * 2), {"detection": {"iou_threshold": 0.5}}, labels=["cat"])
    with_files(folder / "rt-detr", detr([[9.0, 8], [7, -9]]), about={"model_type": "rt_detr"})
    with_files(folder / "cropped", detr([[9.0, 0]] * 2), {"task": "detect"}, **processor("CLIP", size=80, crop_size=64))
    with_files(folder / "own-edge", colour_classifier(), {"image": {"shortest_edge": 20}}, about=timm)
    with serving(folder) as started:
        yield started


@pytest.mark.parametrize("name", PREPARED)
def test_a_librarys_settings_are_applied(server, name):
    (found,) = server.predict(name, ORANGE).predictions
    _, colour, size = PREPARED[name]
    assert np.ravel(found["colour"]) == pytest.approx(colour, abs=1e-3)
    assert np.ravel(found["size"]).tolist() == [1, 3, *size]


@pytest.mark.parametrize("name", REFUSED)
def test_a_missing_step_is_refused_by_name_and_tensors_are_served(server, name):
    assert server.predict(name, ORANGE).refuses(f"has {name}: ")
    assert server.infer(name, {"x": np.ones((1, 3, 16, 16), np.float32)})["y"].tolist() == [[1, 1, 1]]


def test_model_yaml_takes_the_place_of_a_refused_field(server):
    (found,) = server.predict("overruled", ORANGE, query="?raw_scores=true").predictions
    assert [each["score"] for each in found] == pytest.approx(HALVES, abs=1e-3)


def test_a_librarys_fit_that_does_not_suit_the_settings_fails_no_load(server):
    assert server.predict("cropped", ORANGE).refuses("has crop_size: 64, but the fit crop would hide")
    (found,) = server.predict("own-edge", ORANGE, query="?raw_scores=true").predictions
    assert [each["score"] for each in found] == pytest.approx(HALVES, abs=1e-3)


def test_a_picture_that_the_model_cannot_take_is_refused(server):
    assert server.predict("dpt", file_of(photo(40, 4000))).status == 200
    assert server.predict("dpt", file_of(photo(600, 9000))).refuses("the model would get 518x7770", 413)
    assert server.predict("dpt", file_of(photo(1, 70_000))).refuses("limit on a side", 413)
    assert server.predict("as-it-is", ORANGE).refuses("with do_resize false the model takes only 12x8")
    assert server.predict("as-it-is", file_of(photo(12, 8))).status == 200


def test_timms_labels(server):
    assert [each["label"] for each in server.predict("labelled", ORANGE).predictions[0]] == ["red", "1", "blue"]


@pytest.mark.parametrize("name", ["features", "image_embeds", "pooler_output", "backbone-embeds"])
def test_features_are_a_vector(server, name):
    assert server.predict(name, ORANGE).predictions == [pytest.approx(HALVES, abs=1e-3)]


def test_a_backbone_answers_with_all_of_its_outputs(server):
    (found,) = server.predict("backbone", ORANGE).predictions
    assert np.shape(found["last_hidden_state"]) == (3, 16)
    assert found["pooler_output"] == pytest.approx(HALVES, abs=1e-3)


def test_detr_suppresses_nothing_unless_it_is_asked_to(server):
    def found(name):
        return [(each["label"], each["box"][0]) for each in server.predict(name, ORANGE).predictions[0]]

    assert found("detr") == [("cat", 80), ("cat", 120)]
    assert found("suppressed") == [("cat", 80)]
    # A sigmoid for each class, and as many answers as it has boxes.
    assert found("rt-detr") == [("0", 80), ("1", 80)]


def test_inspect_is_told_of_unknown_fields(load_engine):
    stated = processor("ViT", size=16, do_convert_rgb=True, do_sharpen=True)
    engine = load_engine(colour_classifier(), UNBATCHED, **stated)
    assert json.dumps(engine.description.unknown_fields) == '{"preprocessor_config.json": ["do_sharpen"]}'


@pytest.mark.parametrize("size", [(900, 9), (7, 800)])
def test_only_what_is_kept_of_a_thin_picture_is_resized(size):
    picture, resizing = photo(*size).effect_spread(40), Resizing("edges", (20, 20), (24, 16), "bicubic")
    height, width = resizing.scaled(*size[::-1])
    left, top = int((width - 16) / 2), int((height - 24) / 2)
    whole = picture.resize((width, height), Image.Resampling.BICUBIC).crop((left, top, left + 16, top + 24))
    np.testing.assert_allclose(np.asarray(resizing.apply(picture), int), whole, atol=2)
