import base64
import json
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
from onnx.helper import set_model_props
from PIL import Image, PngImagePlugin

from jitney_runtime import LoadError
from tests.support.docs import curl_lines, run_curl
from tests.support.graphs import graph
from tests.support.servers import run_jitney, serving
from tests.support.task_models import b64, colour_classifier, detector, file_of, photo, picture_echo, with_files

LEVELS = {"image": {"fit": "stretch", "divide_by": 1, "mean": 0, "std": 1}}
COLOURS = ["red", "green", "blue"]
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
BILINEAR, BICUBIC = Image.Resampling.BILINEAR, Image.Resampling.BICUBIC
BOXES = np.array([[0.1, 0.2, 0.5, 0.6], [0.1, 0.2, 0.5, 0.61], [0.5, 0.5, 1.2, 1], [0, 0, 1, 1]])
SCORES = np.array([[0.1, 0.9, 0], [0.2, 0.8, 0], [0.4, 0, 0.6], [0.9, 0.05, 0.05]])


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    with_files(folder / "levels", picture_echo(), LEVELS)
    with_files(folder / "resnet", colour_classifier(rows=1), labels=COLOURS)
    with_files(folder / "detector", detector(scores=SCORES, boxes=BOXES), labels=["cat", "dog"])
    return folder


@pytest.fixture(scope="module")
def server(repository, lane):
    with serving(repository, *lane) as started:
        yield started
        assert not [line for line in started.logs() if line["level"] == "error"]


def assert_levels(found, picture, tolerance=2):
    expected = np.asarray(picture.resize((12, 8), BILINEAR)).transpose(2, 0, 1)
    np.testing.assert_allclose(found, expected, atol=tolerance)


def oriented(number):
    """The photo, stored so that EXIF orientation `number` turns it upright."""
    turns = [
        None,
        "FLIP_LEFT_RIGHT",
        "ROTATE_180",
        "FLIP_TOP_BOTTOM",
        "TRANSPOSE",
        "ROTATE_90",
        "TRANSVERSE",
        "ROTATE_270",
    ]
    exif = Image.Exif()
    exif[0x0112] = number
    stored = photo().transpose(Image.Transpose[turns[number - 1]]) if number > 1 else photo()
    return file_of(stored, "JPEG", exif=exif, quality=100, subsampling=0)


# Orientation 6, and a resolution stored as text.
ODD_EXIF = b"Exif\0\0II*\0" + struct.pack("<IHHHIIHHI4sI", 8, 2, 0x0112, 3, 1, 6, 0x011A, 2, 3, b"72", 0)
GREY = photo().convert("L")
AS_PEOPLE_SEND_THEM = {
    **{f"orientation {number}": (oriented(number), photo()) for number in range(1, 9)},
    **{kind: (file_of(photo(), kind, lossless=True), photo()) for kind in ("PNG", "WEBP", "BMP", "TIFF")},
    "a malformed tag beside the orientation": (
        file_of(photo().transpose(Image.Transpose.ROTATE_90), "JPEG", exif=ODD_EXIF, quality=100, subsampling=0),
        photo(),
    ),
    "junk EXIF": (file_of(photo(), exif=b"junk" * 9), photo()),
    "a turned TIFF": (file_of(photo().transpose(Image.Transpose.ROTATE_90), "TIFF", tiffinfo={0x0112: 6}), photo()),
    "grey": (file_of(GREY), GREY.convert("RGB")),
    "grey with alpha": (file_of(GREY.convert("LA")), GREY.convert("RGB")),
    "16-bit grey": (file_of(Image.fromarray(np.asarray(GREY).astype("u2") * 257)), GREY.convert("RGB")),
    "1-bit": (file_of(GREY.convert("1")), GREY.convert("1").convert("RGB")),
    "palette": (file_of(photo().quantize(), "GIF", transparency=0), photo().quantize().convert("RGB")),
    "alpha": (file_of(photo().convert("RGBA")), photo()),
    "CMYK": (file_of(photo().convert("CMYK"), "JPEG", quality=100), photo()),
}


@pytest.mark.parametrize("name", AS_PEOPLE_SEND_THEM)
def test_a_picture_gives_the_upright_rgb_pictures_answer(server, name):
    file, upright = AS_PEOPLE_SEND_THEM[name]
    assert_levels(server.predict("levels", file).predictions[0], upright, 3)


def test_every_way_of_sending_a_picture_gives_one_answer(server):
    file = file_of(photo()) + b"\0" * ((1 - len(file_of(photo()))) % 3)
    text, expected = b64(file)["b64"], server.predict("levels", file).predictions
    assert text.endswith("==")
    spellings = [text, text.rstrip("="), f"data:image/png;base64,{text}", base64.encodebytes(file).decode()]
    spellings.append(base64.urlsafe_b64encode(file).decode())
    items = [*({"b64": each} for each in spellings), spellings[2], {"x": {"b64": text}}]
    assert server.predict("levels", items).predictions == expected * 7
    for inputs in ([{"b64": text}], {"x": [{"b64": text}]}, {"b64": text}):
        assert server.predict("levels", {"inputs": inputs}).json()["outputs"] == expected
    upload = httpx.post(
        f"{server.url}/v1/models/levels:predict", files=[("file", file), ("any", file)], trust_env=False
    )
    assert upload.json()["predictions"] == expected * 2
    assert server.predict("levels", expected).predictions == expected  # tensors go straight to the model


def png_claiming(width, height):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return file_of(photo())[:12] + header + struct.pack(">I", zlib.crc32(header)) + file_of(photo())[33:]


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"not a picture", 400, "--data-binary"),
        (file_of(photo(), "EPS"), 400, "not one of JPEG"),
        (file_of(photo(400, 300), "JPEG")[:2000], 400, "picture 0 cannot be decoded"),
        (png_claiming(10_001, 10_000), 413, "10001x10000"),
        (png_claiming(2**30, 2**30), 413, "megapixels"),
        ([b64(png_claiming(9000, 9000))] * 4, 413, "324 megapixels in all"),
        ([b64(file_of(photo())), b64(b"junk")], 400, "picture 1"),
        ([{"b64": "not base64!"}], 400, "is not base64"),
        (["http://127.0.0.1/cat.jpg"], 400, "fetches nothing"),
        ([b64(file_of(photo())), [1, 2]], 400, "item 1: expected a picture"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_broken_or_oversize_picture_is_refused_before_the_queue(server, body, status, words):
    runs = server.stats("levels")["execution_count"]
    assert server.predict("levels", body).refuses(words, status)
    assert server.stats("levels")["execution_count"] == runs


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        (b'--b\r\nContent-Disposition: form-data; name="f"\r\n\r\ncat.jpg\r\n--b--', "; boundary=b", "no file"),
        (b'--b\r\nContent-Disposition: form-data; name="f"; filename="a"\r\n\r\nabc', "; boundary=b", "truncated"),
        (b"junk", "; boundary=b", "malformed"),
        (b"junk", "", "malformed"),
    ],
)
def test_a_bad_upload_is_refused(server, body, kind, words):
    assert server.predict("levels", body, {"Content-Type": f"multipart/form-data{kind}"}).refuses(words)


def test_pictures_of_any_sizes_share_a_batch(server):
    pictures = [photo(20 + 7 * seed, 90 - seed, seed) for seed in range(48)]
    runs = server.stats("levels")["execution_count"]
    with ThreadPoolExecutor(8) as clients:
        groups = [[b64(file_of(each)) for each in pictures[start : start + 6]] for start in range(0, 48, 6)]
        found = [
            row
            for reply in clients.map(lambda group: server.predict("levels", group), groups)
            for row in reply.predictions
        ]
    for levels, picture in zip(found, pictures, strict=True):
        assert_levels(levels, picture)
    assert server.stats("levels")["execution_count"] - runs <= 8


def test_classify_image(server):
    file = file_of(Image.new("RGB", (50, 20), (10, 200, 90)))
    scores = np.exp((np.array([10, 200, 90]) / 255 - MEAN) / STD)
    expected = [
        {"label": COLOURS[index], "score": pytest.approx(scores[index] / scores.sum(), abs=1e-4)} for index in (1, 2, 0)
    ]
    assert server.predict("resnet", file).predictions == [expected]
    assert server.predict("resnet", file, query="?top_k=1").predictions == [expected[:1]]
    upload = httpx.post(
        f"{server.url}/v1/models/resnet:predict", files={"file": file}, data={"top_k": 2}, trust_env=False
    )
    assert upload.json()["predictions"] == [expected[:2]]
    assert server.predict("resnet", file, query="?top_k=many").refuses("top_k")


def test_detect_with_separate_boxes_and_scores(server):
    file = file_of(photo(200, 100))
    cat = {"label": "cat", "score": 0.9, "box": [20, 20, 100, 60]}
    assert server.predict("detector", file).predictions == [
        [cat, {"label": "dog", "score": 0.6, "box": [100, 50, 200, 100]}]
    ]
    assert server.predict("detector", file, query="?score_threshold=0.7").predictions == [[cat]]
    assert server.predict("detector", file, query="?score_threshold=0.1").refuses("below the model's 0.5")


@pytest.mark.parametrize("page", ["classify-image", "detect"])
def test_the_manuals_curl_lines_work(server, tmp_path, page):
    for name in ("cat.jpg", "dog.jpg"):
        photo().save(tmp_path / name)
    lines = curl_lines(f"docs/tasks/{page}.md")
    assert lines
    assert all(json.loads(run_curl(line, server.port, tmp_path))["predictions"][0][0]["label"] for line in lines)


def test_inspect_says_where_preprocessing_came_from(server, repository):
    described = json.loads(run_jitney("inspect", repository, "--json", "--port", server.port, "--device", "cpu").stdout)
    origins = [each["task"]["details"][0].partition(":")[0] for each in described["models"]]
    assert origins == [f"pictures, from {first}ImageNet's usual values" for first in ("", "model.yaml, then ", "")]
    assert all(b"predictions" in run_curl(each["curl"], server.port) for each in described["models"])


def yolo_rows(objectness):
    """Centre and size in a 64x64 input, then three classes. The other 400 boxes hold nothing."""
    found = np.array([[32, 32, 16, 8, 0, 0.5, 0.8], [8, 20, 16, 8, 0.6, 0, 0]])
    found = np.insert(found * [1, 1, 1, 1, 1.25, 1.25, 1.25], 4, 0.8, axis=1) if objectness else found
    return np.pad(found, [(0, 400), (0, 0)])


@pytest.mark.parametrize("labels", [{}, {"labels": COLOURS}])
@pytest.mark.parametrize("output", [yolo_rows(False).T, yolo_rows(True)], ids=["v8", "v5"])
def test_yolo_boxes_come_back_through_the_letterbox(open_model, device, output, labels):
    client = open_model(detector(output0=output), {"task": "detect"}, device=device, **labels)
    (found,) = client.post("/v1/models/m:predict", content=file_of(photo(256, 128))).json()["predictions"]
    names = labels.get("labels", "012")
    assert [(each["label"], round(each["score"], 4), each["box"]) for each in found] == [
        (names[2], 0.8, [96, 48, 160, 80]),
        (names[0], 0.6, [0, 0, 64, 32]),
        (names[1], 0.5, [96, 48, 160, 80]),
    ]


def test_detr_has_logits_centred_boxes_and_no_object_last(open_model):
    model = detector(logits=np.log([[0.1, 0.7, 0.2], [0.05, 0.05, 0.9]]), pred_boxes=np.full((2, 4), 0.5))
    client = open_model(model, about={"id2label": {"0": "cat", "1": "dog"}})
    found = client.post("/v1/models/m:predict", content=file_of(photo(200, 100))).json()["predictions"]
    assert found == [[{"label": "dog", "score": pytest.approx(0.7), "box": [50, 25, 150, 75]}]]


HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}


@pytest.mark.parametrize(
    ("config", "published", "resized", "box", "resample", "mean", "std"),
    [
        ({"image": {"filter": "bilinear"}}, None, (27, 18), (5, 1), BILINEAR, MEAN, STD),
        (None, {"size": 16, "crop_pct": 0.8, "resample": 3, **HALVES}, (30, 20), (7, 2), BICUBIC, 0.5, 0.5),
        (None, {"size": {"height": 16, "width": 16}, "do_normalize": False}, (16, 16), (0, 0), BILINEAR, 0, 1),
        (None, {"size": {"shortest_edge": 16}, "crop_size": 16, **HALVES}, (24, 16), (4, 0), BILINEAR, 0.5, 0.5),
        ({"image": {"std": 0.25}}, {"size": 16, **HALVES}, (16, 16), (0, 0), BILINEAR, 0.5, 0.25),
        ({"image": {"fit": "center"}}, None, (60, 40), (22, 12), BILINEAR, MEAN, STD),
    ],
)
def test_preprocessing_follows_model_yaml_then_the_published_file_then_imagenet(
    open_model, device, config, published, resized, box, resample, mean, std
):
    files = {"preprocessor_config": published} if published else {}
    client = open_model(picture_echo("[N, 3, 16, 16]"), config, device=device, **files)
    (found,) = client.post("/v1/models/m:predict", content=file_of(photo(60, 40))).json()["predictions"]
    expected = photo(60, 40).resize(resized, resample).crop((*box, box[0] + 16, box[1] + 16))
    np.testing.assert_allclose((np.transpose(found, (1, 2, 0)) * std + mean) * 255, expected, atol=2)


@pytest.mark.parametrize("kind", ["uint8", "float16"])
def test_a_model_may_take_bgr_bytes_or_halves_channels_last(open_model, kind):
    client = open_model(picture_echo("[N, 8, 12, 3]", kind), {"image": LEVELS["image"] | {"channels": "BGR"}})
    (found,) = client.post("/v1/models/m:predict", content=file_of(photo())).json()["predictions"]
    assert_levels(np.transpose(found, (2, 0, 1))[::-1], photo())


@pytest.mark.parametrize(
    ("model", "config", "files", "words"),
    [
        (colour_classifier(), {"image": {"size": 20}}, {}, r"\[20, 20\].*do not fit"),
        (colour_classifier(), {"task": "classify-image"}, {"about": {"id2label": {"0": "a"}}}, "1 labels.*3 classes"),
        (detector(output0=np.zeros((300, 6))), {"task": "detect"}, {"labels": ["face"]}, "finished detections"),
        (colour_classifier(), {"image": {"std": 0}}, {}, "image.std"),
        (detector(scores=SCORES, boxes=BOXES), {"task": "detect"}, {"labels": ["a"]}, "1 labels.*3 classes"),
        (detector(scores=SCORES, boxes=BOXES), {"image": {"fit": "crop"}}, {}, "would hide part"),
        (detector(output0=np.zeros((300, 6))), {"task": "detect"}, {}, "finished detections"),
    ],
)
def test_settings_that_do_not_fit_the_model_are_refused(load_engine, model, config, files, words):
    with pytest.raises(LoadError, match=words):
        load_engine(model, config, **files)


def test_metadata_and_answers_that_inflate_are_bounded(open_model):
    comments = PngImagePlugin.PngInfo()
    for number in range(30):
        comments.add_text(str(number), "a" * 10**6, zip=True)
    client = open_model(picture_echo("[N, 3, 224, 224]"), LEVELS)
    for items, words in (([file_of(photo(), pnginfo=comments)] * 9, "metadata"), ([file_of(photo())] * 300, "answers")):
        reply = client.post("/v1/models/m:predict", json={"instances": [*map(b64, items)]})
        assert (reply.status_code, words in reply.json()["error"]) == (413, True)


def test_a_yolo_classifier_gets_its_own_preprocessing_and_no_second_softmax(open_model):
    nodes = (
        "p = GlobalAveragePool(x)  f = Flatten(p)  s = Softmax(f)  q = QuantizeLinear(s, k)  y = DequantizeLinear(q, k)"
    )
    model = graph(f"(float[N, 3, 16, 16] x) => (float[N, 3] y) {{ {nodes} }}", k=1 / 255)
    set_model_props(model, {"task": "classify", "imgsz": "[16, 16]", "names": str(dict(enumerate(COLOURS)))})
    reply = open_model(model).post("/v1/models/m:predict", content=file_of(Image.new("RGB", (9, 9), "blue")))
    assert reply.json()["predictions"][0][0] == {"label": "blue", "score": pytest.approx(np.e / (np.e + 2), abs=0.005)}
