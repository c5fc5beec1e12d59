"""From the raw picture to the answer, with Transformers and timm as the judges."""

import json
import subprocess

import numpy as np
import onnx
import pytest

from jitney.convert.environments import find_python
from jitney_runtime.tasks import processor_defaults
from tests.service.convert.conftest import MAKERS
from tests.service.convert.makers.picture_settings import FOLLOWED, PROCESSORS, TIMM
from tests.support.graphs import graph
from tests.support.servers import serving
from tests.support.task_models import b64

pytestmark = [pytest.mark.convert, pytest.mark.timeout(900)]

CLASSIFIERS = ["vit-single_label_classification", "vit-multi_label_classification", "timm-resnet18"]
EMBEDDERS = ["clip", "clip-with-text", "siglip", "dinov2", "dinov2-tokens", "resnet", "timm-features"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory, uv_settings):
    folder = tmp_path_factory.mktemp("pictures")
    python = find_python("transformers", ["timm==1.0.32", "torchvision==0.28.0"])
    subprocess.run([python, MAKERS / "make_pictures.py", folder], check=True)
    return folder


def library_pixels(folder):
    with np.load(folder / "pixels.npz") as arrays:
        return list(arrays.values())


def step_for(pixels):
    return max(pixels[0].shape) // 40 + 1


@pytest.fixture(scope="module")
def server(saved):
    """Beside the models, a graph for each processor that gives the shape of its input and a sample of the values."""
    nodes = "y = Slice(x, starts, ends, axes, steps)  s = Shape(x)  size = Unsqueeze(s, first)"
    for folder in (saved / "pixels").iterdir():
        constants = {"starts": [0, 0], "ends": [9999, 9999], "axes": [2, 3], "first": [0]}
        steps = [step_for(library_pixels(folder))] * 2
        text = f"(float[N, 3, H, W] x) => (float[N, 3, h, w] y, int64[1, 4] size) {{ {nodes} }}"
        onnx.save(graph(text, steps=steps, **constants), folder / "model.onnx")
        (folder / "model.yaml").write_text("batching: {enabled: false}")
    with serving(*(saved / "pixels").iterdir(), *(saved / "models").iterdir()) as started:
        yield started


@pytest.fixture
def ask(server, saved):
    files = [b64(file.read_bytes()) for file in sorted(saved.glob("*.png"))]
    return lambda name: server.predict(name, files).predictions


@pytest.fixture
def beside(ask, saved):
    """Each picture's answer, and the library's."""

    def pairs(name):
        return zip(ask(name), json.loads((saved / "models" / name / "answers.json").read_text()), strict=True)

    return pairs


@pytest.mark.parametrize("name", [*PROCESSORS, *TIMM])
def test_the_model_gets_the_librarys_pixels(ask, saved, name):
    expected = library_pixels(saved / "pixels" / name)
    step = step_for(expected)
    for found, pixels in zip(ask(name), expected, strict=True):
        assert np.ravel(found["size"]).tolist() == [1, *pixels.shape]
        # The pictures span about 150 levels, so this is about two of them.
        allowed = np.ptp(pixels, axis=(1, 2)).max() / 60
        np.testing.assert_allclose(np.squeeze(found["y"]), pixels[:, ::step, ::step], rtol=0, atol=allowed)


def test_every_processor_of_the_library_is_followed_or_refused(saved):
    assert set(FOLLOWED) == set(processor_defaults.DEFAULTS)
    for model_type, name in json.loads((saved / "processors.json").read_text()).items():
        kind = processor_defaults.of_class(name)
        assert kind or name == "TimmWrapperImageProcessor", name
        assert processor_defaults.of_model_type(model_type) in (kind, None), model_type


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_classifier_gives_the_librarys_labels_and_scores(beside, name):
    for found, expected in beside(name):
        assert found == [each | {"score": pytest.approx(each["score"], abs=0.01)} for each in expected]


@pytest.mark.parametrize("name", EMBEDDERS)
def test_an_embedder_gives_the_librarys_vector(beside, name):
    found, expected = map(np.array, zip(*beside(name), strict=True))
    np.testing.assert_allclose(found, expected, rtol=0, atol=np.ptp(expected, axis=0).max() / 20)


@pytest.mark.parametrize("name", ["detr", "conditional-detr"])
def test_a_detector_gives_the_librarys_boxes(beside, name):
    for (found, expected), size in zip(beside(name), [(400, 200), (173, 291), (67, 50)], strict=True):
        assert len(found) == len(expected) > 1
        for each in expected:
            box = pytest.approx(np.clip(each["box"], 0, size * 2), abs=1)
            assert {"label": each["label"], "score": pytest.approx(each["score"], abs=0.01), "box": box} in found
