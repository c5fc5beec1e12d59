"""ResNet-50 against Transformers' pipeline, and UltraFace, on scikit-image's photos."""

import io
import json

import httpx
import pytest
from PIL import Image

from tests.support.outside import data
from tests.support.servers import serving

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500)]

CLASSES = {"camera.png": 872, "chelsea.png": 285, "coffee.png": 967}
ULTRAFACE = "Ultraface.version-RFB-320"
FACE = (180, 62, 268, 174)  # the model's best box for astronaut.png, resized by Pillow and run directly


def predict(server, name, **body):
    response = httpx.post(f"{server.url}/v1/models/{name}:predict", timeout=120, **body)
    assert response.status_code == 200, response.text
    return response.json()["predictions"]


@pytest.fixture(scope="module")
def resnet(prepared, lane):
    with serving(prepared / "resnet50", *lane) as started:
        yield started


@pytest.fixture(scope="module")
def ultraface(lane):
    with serving(data(f"models/ultraface_rfb320/{ULTRAFACE}.onnx"), *lane) as started:
        yield started


@pytest.fixture
def assert_classes(prepared, reference):
    labels = json.loads((prepared / "resnet50" / "config.json").read_text())["id2label"]

    def check(predictions, photos):
        for classes, photo in zip(predictions, photos, strict=True):
            assert classes[0]["label"] == labels[str(CLASSES[photo])]
            # Pillow's rounding to whole grey levels alone moves the cat's best score by 0.026.
            expected = [reference["photos"][photo][each["label"]] for each in classes]
            assert [each["score"] for each in classes] == pytest.approx(expected, abs=0.04)

    return check


@pytest.mark.parametrize("photo", CLASSES)
def test_a_photo_as_the_body(resnet, prepared, assert_classes, photo):
    assert_classes(predict(resnet, "resnet50", content=(prepared / photo).read_bytes()), [photo])


def test_photos_of_different_sizes_in_one_upload(resnet, prepared, assert_classes):
    files = [("file", (photo, (prepared / photo).read_bytes())) for photo in CLASSES]
    assert_classes(predict(resnet, "resnet50", files=files), CLASSES)


@pytest.mark.parametrize(("size", "left", "top"), [((512, 512), 0, 0), ((900, 600), 350, 70)])
def test_the_astronauts_face_is_found_in_the_pictures_own_pixels(ultraface, prepared, size, left, top):
    picture, file = Image.new("RGB", size), io.BytesIO()
    picture.paste(Image.open(prepared / "astronaut.png"), (left, top))
    picture.save(file, "PNG")
    [[face, *others]] = predict(ultraface, ULTRAFACE, content=file.getvalue())
    assert face.keys() == {"label", "score", "box"}
    assert face["score"] > 0.9
    # The model half sees a face in her hair. A duplicate of the real one would score higher.
    assert [other for other in others if other["score"] > 0.9] == []
    expected = [edge + shift for edge, shift in zip(FACE, (left, top, left, top), strict=True)]
    assert face["box"] == pytest.approx(expected, abs=10)
