"""ResizeNormalize's answers, from every kernel."""

import numpy as np
import pytest
from PIL import Image

from benchmarks.gpu.kernel_case import make_model, open_session
from benchmarks.gpu.kernel_resize_normalize import IMAGENET, make_case, pack, with_inputs
from jitney_ops import letterbox_placement, resize_normalize
from jitney_ops.geometry import placement
from jitney_ops.nodes import FITS

every_fit = pytest.mark.parametrize("fit", FITS)
every_filter = pytest.mark.parametrize("filter", ["bilinear", "bicubic"])
LARGEST = np.iinfo(np.int64).max


def noise(rng, height, width):
    """Mostly black and white, which makes the bicubic filter overshoot."""
    return rng.integers(-256, 512, (height, width, 3)).clip(0, 255).astype(np.uint8)


def resize(provider, pixels, pictures, **options):
    """Runs the op without computing a reference."""
    inputs = {"pixels": pixels, "pictures": pictures}
    node = resize_normalize(*inputs, "batch", layout="NHWC", **options)
    return open_session(make_model([node], inputs, {"batch": np.dtype(np.float32)}), provider).run(None, inputs)[0]


@pytest.mark.parametrize(
    ("picture", "fit", "shortest_edge", "expected"),
    [
        ((480, 640), "stretch", 0, (0, 0, 224, 224)),
        ((480, 640), "crop", 256, (-16, -58, 256, 341)),
        ((640, 480), "crop", 0, (-37, 0, 298, 224)),
        ((480, 640), "crop", 99, (62, 46, 99, 132)),
        ((427, 640), "letterbox", 0, (37, 0, 149, 224)),
        ((60000, 1), "letterbox", 0, (0, 111, 224, 1)),
        ((221, 227), "center", 0, (1, -1, 221, 227)),
    ],
)
def test_placement_on_worked_examples(picture, fit, shortest_edge, expected):
    assert placement(*picture, 224, 224, fit, shortest_edge) == expected


@every_fit
@every_filter
def test_matches_the_reference(run_case, fit, filter):
    rng = np.random.default_rng(1)
    sizes = [(1, 1), (2, 3), (35, 33), (150, 7), (9, 140), (90, 50), *rng.integers(1, 80, (2, 2)).tolist()]
    pictures = pack([noise(rng, *size) for size in sizes])
    case = make_case(*pictures, height=35, width=33, fit=fit, filter=filter, fill=114)
    case.check(run_case(case))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("channels", ["RGB", "BGR"])
def test_normalises_in_every_output_format(run_case, dtype, layout, channels):
    rng = np.random.default_rng(2)
    pictures = pack([noise(rng, 20, 30), noise(rng, 40, 9)])
    options = {"fit": "letterbox", "filter": "bicubic", "fill": 50, "layout": layout, "channels": channels}
    case = make_case(*pictures, dtype, height=9, width=12, **options, **IMAGENET)
    case.check(run_case(case))


def test_mean_and_std_follow_the_outputs_channels(run_case):
    picture = np.uint8([[[10, 20, 30]]])
    case = make_case(*pack([picture]), height=1, width=1, channels="BGR", mean=(2, 4, 6), std=(1, 2, 4))
    assert run_case(case)[0].ravel().tolist() == [28, 8, 1]


@pytest.mark.parametrize("shortest_edge", [5, 16, 23])
def test_crops_or_pads_after_scaling_the_shortest_edge(run_case, shortest_edge):
    rng = np.random.default_rng(3)
    pictures = pack([noise(rng, 30, 47), noise(rng, 47, 30)])
    case = make_case(*pictures, height=16, width=13, fit="crop", shortest_edge=shortest_edge, fill=7)
    case.check(run_case(case))


@every_filter
def test_center_copies_pixels_exactly(run_case, filter):
    picture = noise(np.random.default_rng(4), 3, 9)
    case = make_case(*pack([picture]), height=6, width=6, fit="center", filter=filter, fill=1, layout="NHWC")
    np.testing.assert_array_equal(
        run_case(case)[0][0], np.pad(picture[:, 1:7], [(1, 2), (0, 0), (0, 0)], constant_values=1)
    )


@every_filter
@pytest.mark.parametrize("skipped", [0, 1, 2, 3])
def test_pictures_in_any_order_and_alignment_get_the_bits_they_get_alone(run_case, filter, skipped):
    pixels = np.random.default_rng(5).integers(0, 256, 1000 + skipped, np.uint8)[skipped:]
    pictures = np.array([(400, 40, 5), (0, 10, 11), (101, 12, 9), (997, 1, 1)])
    case = make_case(pixels, pictures, height=6, width=7, filter=filter)
    (batch,) = run_case(case)
    case.check([batch])
    (alone,) = run_case(make_case(pixels[101:425].copy(), np.array([(0, 12, 9)]), height=6, width=7, filter=filter))
    np.testing.assert_array_equal(alone[0], batch[2])


@every_fit
def test_pictures_one_pixel_thin(run_case, fit):
    rng = np.random.default_rng(6)
    case = make_case(*pack([noise(rng, 1, 60000), noise(rng, 60000, 1)]), height=3, width=2, fit=fit)
    case.check(run_case(case))


def test_no_pictures(run_case):
    (batch,) = run_case(make_case(np.zeros(0, np.uint8), np.zeros((0, 3), np.int64), height=4, width=5))
    assert batch.shape == (0, 3, 4, 5)


@pytest.mark.parametrize(
    ("picture", "message"),
    [
        ((0, 0, 2), "height and width must be 1 to 2147483647, got 0 x 2"),
        ((0, -1, -1), "height and width must be 1 to 2147483647, got -1 x -1"),
        ((0, 1 << 32, 1 << 32), "height and width must be 1 to 2147483647, got 4294967296 x 4294967296"),
        ((0, 2**31 - 1, 2**31 - 1), "2147483647 x 2147483647 x 3 bytes at offset 0 do not lie within the 12 bytes"),
        ((1, 2, 2), "2 x 2 x 3 bytes at offset 1 do not lie within the 12 bytes of pixels"),
        ((-3, 1, 1), "1 x 1 x 3 bytes at offset -3 do not lie"),
        ((LARGEST, 1, 1), f"1 x 1 x 3 bytes at offset {LARGEST} do not lie"),
    ],
)
def test_a_bad_picture_is_an_error_on_the_cpu_and_all_fill_on_cuda(check_refusal, picture, message):
    pixels = np.arange(12, dtype=np.uint8)
    case = make_case(pixels, np.array([(0, 2, 2)] * 3), height=3, width=3, fit="crop", fill=99)
    case.expected[0][1] = 99
    bad = with_inputs(case, pixels, np.array([(0, 2, 2), picture, (0, 2, 2)]))
    check_refusal(bad, f"ResizeNormalize: picture 1: {message}")


@every_fit
@every_filter
def test_is_within_two_grey_levels_of_pillow(provider, fit, filter):
    rng = np.random.default_rng(7)
    sizes = [(480, 640), (900, 400), (3, 700), (700, 3), *rng.integers(1, 260, (25, 2)).tolist()]
    pictures = [noise(rng, *size) for size in sizes]
    batch = resize(provider, *pack(pictures), height=72, width=96, fit=fit, filter=filter)
    for picture, ours in zip(pictures, batch, strict=True):
        top, left, height, width = placement(*picture.shape[:2], 72, 96, fit)
        theirs = Image.new("RGB", (96, 72))
        theirs.paste(Image.fromarray(picture).resize((width, height), Image.Resampling[filter.upper()]), (left, top))
        assert np.abs(ours - np.asarray(theirs)).max() <= 2, picture.shape


def test_letterbox_placement_is_the_kernels(provider):
    sizes = np.random.default_rng(8).integers(1, 200, (300, 2))
    white = np.full(200 * 200 * 3, 255, np.uint8)
    batch = resize(provider, white, np.insert(sizes, 0, 0, axis=1), height=21, width=30, fit="letterbox")
    for size, output in zip(sizes.tolist(), batch, strict=True):
        rows, columns = np.nonzero(output[..., 0])
        assert letterbox_placement(*size, 21, 30) == (rows.min(), columns.min(), np.ptp(rows) + 1, np.ptp(columns) + 1)


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    "provider",
    [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)],
    indirect=True,
)
@pytest.mark.parametrize("size", [(10_000, 10_000), (1, 10**8), (10**8, 1), (40_000, 2500)])
def test_a_hundred_megapixels_of_any_shape(provider, size):
    pixels = np.tile(np.uint8([255, 131, 7]), 10**8)
    (output,) = resize(provider, pixels, np.array([(0, *size)]), height=224, width=224, filter="bicubic")
    np.testing.assert_allclose(output, np.broadcast_to([255, 131, 7], output.shape), atol=0.1)


def test_the_benchmarks_pillow_computes_the_same():
    case = make_case(*pack([noise(np.random.default_rng(9), 40, 50)]), height=16, width=24, **IMAGENET)
    np.testing.assert_allclose(case.rivals["cpu"].prepare(case)(), case.expected, atol=2 / min(IMAGENET["std"]))
