"""MaskedPool's answers, from every kernel."""

import numpy as np
import pytest

from benchmarks.gpu.kernel_masked_pool import make_case
from jitney_ops import reference

every_mode = pytest.mark.parametrize("mode", ["mean", "first", "last"])
every_type = pytest.mark.parametrize("dtype", [np.float32, np.float16])
with_and_without_l2 = pytest.mark.parametrize("normalize", [False, True])

# Either side of a pack, a strip, a block's threads and one pass of the unrolled loop.
SIZES = [(1, 1), (2, 3), (31, 8), (33, 36), (127, 7), (128, 64), (129, 72), (300, 17), (5, 136)]


def random_inputs(rng, shape, dtype):
    """Masks of every density and of values other than 1, with NaN and infinity under their zeros."""
    rows, tokens, _ = shape
    kept = rng.random((rows, tokens)) < rng.choice([0.02, 0.5, 1.0], (rows, 1))
    mask = kept * rng.choice(np.array([1, 2, -1, 1 << 32]), kept.shape)
    padding = rng.choice([np.nan, np.inf, 1e4], shape)
    return np.where(kept[..., None], rng.standard_normal(shape), padding).astype(dtype), mask


@pytest.mark.parametrize(
    ("mode", "normalize", "expected"),
    [("mean", False, [4.5, -2]), ("first", False, [3, 4]), ("last", False, [6, -8]), ("last", True, [0.6, -0.8])],
)
def test_the_reference_on_a_worked_example(mode, normalize, expected):
    hidden = np.array([[[9, 9], [3, 4], [np.nan, 9], [6, -8], [9, 9]]] * 2)
    mask = np.array([[0, 1, 0, 5, 0], [0] * 5])
    assert reference.masked_pool(hidden, mask, mode=mode, normalize=normalize).tolist() == [expected, [0, 0]]


@every_mode
@every_type
@with_and_without_l2
def test_matches_the_reference_whatever_the_padding_holds(run_case, mode, dtype, normalize):
    rng = np.random.default_rng(1)
    for tokens, width in [*SIZES, rng.integers(1, 150, 2).tolist()]:
        case = make_case(*random_inputs(rng, (3, tokens, width), dtype), mode, normalize)
        case.check(run_case(case))


@every_mode
def test_finds_a_lone_token_anywhere(run_case, mode):
    positions = [0, 31, 32, 127, 128, 171, 172, 299]
    hidden = np.random.default_rng(2).standard_normal((len(positions), 300, 4), dtype=np.float32)
    (pooled,) = run_case(make_case(hidden, np.eye(300, dtype=np.int64)[positions], mode))
    np.testing.assert_array_equal(pooled, hidden[range(len(positions)), positions])


@every_mode
@with_and_without_l2
def test_no_tokens_or_only_zeros_give_zeros(run_case, mode, normalize):
    hidden = np.stack([np.full((3, 8), np.nan, np.float32), np.zeros((3, 8), np.float32)])
    (pooled,) = run_case(make_case(hidden, np.array([[0, 0, 0], [1, 1, 1]]), mode, normalize))
    np.testing.assert_array_equal(pooled, np.zeros((2, 8)))


@every_mode
@pytest.mark.parametrize("shape", [(0, 3, 4), (2, 0, 4), (2, 3, 0), (0, 0, 0)])
def test_empty_tensors(run_case, mode, shape):
    (pooled,) = run_case(make_case(np.ones(shape, np.float32), np.ones(shape[:2], np.int64), mode, normalize=True))
    np.testing.assert_array_equal(pooled, np.zeros((shape[0], shape[2]), np.float32), strict=True)


@every_type
def test_a_row_gets_the_same_bits_alone_and_padded_in_a_batch(run_case, dtype):
    hidden = np.random.default_rng(3).standard_normal((4, 200, 40)).astype(dtype)
    mask = np.ones((4, 200), np.int64)
    mask[2, 70:] = 0
    (batched,) = run_case(make_case(hidden, mask, normalize=True))
    (alone,) = run_case(make_case(hidden[2:3, :70].copy(), mask[2:3, :70].copy(), normalize=True))
    np.testing.assert_array_equal(alone[0], batched[2])


@every_mode
def test_a_kept_nan_reaches_its_own_row_only(run_case, mode):
    hidden = np.ones((2, 1, 4), np.float32)
    hidden[0, 0, 1] = np.nan
    (pooled,) = run_case(make_case(hidden, np.ones((2, 1), np.int64), mode, normalize=True))
    np.testing.assert_allclose(pooled, [[np.nan] * 4, [0.5] * 4], rtol=1e-6)


def test_fp16_is_summed_in_fp32(run_case):
    (pooled,) = run_case(make_case(np.full((1, 256, 8), 60000, np.float16), np.ones((1, 256), np.int64)))
    np.testing.assert_array_equal(pooled, np.full((1, 8), 60000))


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_normalises_values_whose_squares_leave_fp32(run_case, scale):
    (pooled,) = run_case(make_case(np.float32([[[3 * scale, 4 * scale]]]), np.array([[1]]), normalize=True))
    np.testing.assert_allclose(pooled, [[0.6, 0.8]], rtol=1e-6)


@every_type
def test_input_that_is_not_aligned_for_vector_loads(run_case, dtype):
    values = np.random.default_rng(4).standard_normal(1 + 2 * 5 * 16).astype(dtype)
    case = make_case(values[1:].reshape(2, 5, 16), np.ones((2, 5), np.int64))
    case.check(run_case(case))
